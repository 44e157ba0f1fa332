/// Times a model's training step on the CPU, in alternation with its GEMMs run bare: in oneDNN, on
/// operands that are already wide and in whichever layout and type is fastest, with an f32 result.

#include "f8c/f8c.h"
#include "lib/Formats.h"
#include "runtime/Executor.h"
#include "tools/f8c/Step.h"
#include "tools/f8c/Timer.h"

#include <CLI/CLI.hpp>
#include <oneapi/dnnl/dnnl.hpp>

#include <deque>

namespace f8c::cli {
namespace {

using Tag = dnnl::memory::format_tag;
using Sizes = std::array<std::int64_t, 3>;

class BareGemm {
public:
  /// `Tag::any` lets oneDNN have an operand packed in advance. Throws if it has no such GEMM.
  BareGemm(const Device &device, Sizes sizes, DType type, Tag lhs, Tag rhs) {
    const auto [m, n, k] = sizes;
    const auto element =
        type == DType::F32 ? dnnl::memory::data_type::f32 : dnnl::memory::data_type::bf16;
    const dnnl::matmul::primitive_desc description(
        {{{m, k}, element, lhs},
         {{k, n}, element, rhs},
         {{m, n}, dnnl::memory::data_type::f32, Tag::ab}},
        engine);
    primitive = dnnl::matmul(description);
    for (const auto &[argument, layout] : {std::pair{DNNL_ARG_SRC, description.src_desc()},
                                           {DNNL_ARG_WEIGHTS, description.weights_desc()},
                                           {DNNL_ARG_DST, description.dst_desc()}}) {
      const auto count = static_cast<std::int64_t>(layout.get_size() / sizeOf(type));
      tensors.push_back(randomTensor(device, std::to_string(argument), type, {count}));
      arguments[argument] = {layout, engine, tensors.back().view().data};
    }
  }

  void run() {
    primitive.execute(stream, arguments);
    stream.wait();
  }

private:
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
  dnnl::matmul primitive;
  std::vector<Tensor> tensors;
  std::unordered_map<int, dnnl::memory> arguments;
};

/// Candidates take turns, and each is judged by its best time, so that noise hides none.
BareGemm findFastest(const Device &device, Sizes sizes) {
  constexpr int rounds = 4;
  std::deque<BareGemm> candidates;
  std::deque<Timer> timers;
  for (const DType type : {DType::F32, DType::BF16})
    for (const Tag lhs : {Tag::ab, Tag::ba})
      for (const Tag rhs : {Tag::ab, Tag::ba, Tag::any})
        try {
          BareGemm &candidate = candidates.emplace_back(device, sizes, type, lhs, rhs);
          timers.emplace_back(device, [&candidate] { candidate.run(); });
        } catch (const dnnl::error &error) {
          if (error.status != dnnl_unimplemented)
            throw;
        }
  for (int round = 0; round < rounds; ++round)
    for (Timer &timer : timers)
      timer.sample();
  const auto best =
      std::ranges::min_element(timers, {}, [](Timer &timer) { return timer.quantile(0); });
  return candidates[best - timers.begin()];
}

void compare(const std::string &model, std::int64_t tokens, int samples) {
  const Device device = Device::cpu();
  const Module module = compile(model, device);
  const format::PlanT &plan = *module.artifact().targets.front()->plan;
  std::map<Sizes, BareGemm> fastest;
  std::vector<BareGemm *> gemms;
  for (const auto &step : plan.steps) {
    if (!step->work.AsGemm())
      continue;
    const GemmShape shape = gemmShapeOf(plan, *step, dimsForTokens(plan, tokens));
    const Sizes sizes = {shape.m, shape.n, shape.k};
    if (!fastest.contains(sizes))
      fastest.emplace(sizes, findFastest(device, sizes));
    gemms.push_back(&fastest.at(sizes));
  }

  fmt::print("{} with {} tokens and {} GEMMs on {}: medians of {} samples\n", module.name(), tokens,
             gemms.size(), device.description(), samples);
  fmt::print("{:18}  {:>9}  {:>10}  {:>5}  {:>12}\n", "recipe", "step (ms)", "GEMMs (ms)", "ratio",
             "quartiles");
  RandomSource source(module, tokens);
  for (const std::string recipe :
       {"tensorwise", "delayed", "rowwise", "rowwise_with_gw_hp", "blockwise", "mxfp8"}) {
    Context context(device);
    Step step(context, compile(model, device, {.recipe = recipe}), source);
    Timer steps(device, [&] { step.run(); });
    Timer bare(device, [&] { std::ranges::for_each(gemms, &BareGemm::run); });
    std::vector<double> ratios(samples);
    std::ranges::generate(ratios, [&] { return steps.sample() / bare.sample(); });
    std::ranges::sort(ratios);
    fmt::print("{:18}  {:9.1f}  {:10.1f}  {:5.2f}  {:.2f} to {:.2f}\n", recipe,
               steps.quantile(0.5) * 1e3, bare.quantile(0.5) * 1e3, ratios[samples / 2],
               ratios[samples / 4], ratios[samples * 3 / 4]);
  }
}

} // namespace
} // namespace f8c::cli

int main(int argc, char **argv) try {
  CLI::App app("Times a training step on the CPU beside its bare GEMMs");
  std::string model;
  std::int64_t tokens = 1024;
  int samples = 21;
  app.add_option("model", model, "The model")->required();
  app.add_option("--tokens", tokens)->check(CLI::PositiveNumber)->capture_default_str();
  app.add_option("--samples", samples)->check(CLI::PositiveNumber)->capture_default_str();
  CLI11_PARSE(app, argc, argv);
  f8c::cli::compare(model, tokens, samples);
} catch (const std::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
