/// Under mpirun, times a step of several layers with sharded weights, in alternation with the same
/// step on whole weights, for which each rank exchanges nothing.

#include "bench/Stack.h"
#include "f8c/Mpi.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>

namespace {

using namespace f8c;
using bench::Stack;

void compare(const std::string &model, const std::string &recipe, int depth, std::int64_t tokens,
             int samples) {
  const Device device = deviceOf(MPI_COMM_WORLD);
  const Group group = groupOf(MPI_COMM_WORLD, device);
  const Module module = compile(model, device, {.recipe = recipe});
  std::array stacks = {
      Stack(Context(device), nullptr, module, depth, tokens),
      Stack(Context(device, group), &group, module, depth, tokens),
      Stack(Context(device, group, {.reduceType = DType::BF16}), &group, module, depth, tokens)};
  std::array<std::vector<double>, 3> times, ratios;
  for (int sample = -2; sample < samples; ++sample)
    for (std::size_t i = 0; i < stacks.size(); ++i) {
      const double start = MPI_Wtime();
      stacks.at(i).step(tokens);
      MPI_Barrier(MPI_COMM_WORLD);
      if (sample < 0)
        continue;
      times.at(i).push_back(MPI_Wtime() - start);
      ratios.at(i).push_back(times.at(i).back() / times.front().back());
    }
  constexpr std::array names = {"whole weights", "sharded, f32 sums", "sharded, bf16 sums"};
  for (std::size_t i = 0; i < stacks.size() && group.rank() == 0; ++i) {
    std::ranges::sort(times.at(i));
    std::vector<double> &own = ratios.at(i);
    std::ranges::sort(own);
    fmt::print("{:18}  {:7.1f} ms  {:.2f} ({:.2f} to {:.2f})\n", names.at(i),
               times.at(i)[samples / 2] * 1e3, own[samples / 2], own[samples / 4],
               own[samples * 3 / 4]);
  }
}

} // namespace

int main(int argc, char **argv) try {
  std::string model, recipe;
  int depth = 4, samples = 15;
  std::int64_t tokens = 1024;
  CLI::App app("Times a step with sharded weights beside one with whole weights");
  app.add_option("model", model)->required();
  app.add_option("--recipe", recipe);
  app.add_option("--layers", depth)->check(CLI::PositiveNumber);
  app.add_option("--tokens", tokens, "On each rank")->check(CLI::PositiveNumber);
  app.add_option("--samples", samples)->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &level);
  compare(model, recipe, depth, tokens, samples);
  return MPI_Finalize();
} catch (const std::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
