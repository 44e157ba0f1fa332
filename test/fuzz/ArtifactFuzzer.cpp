/// Loads an artifact, and plans with it as a layer would. It never loads the machine code.

#include "f8c/Module.h"
#include "lib/io/Artifact.h"
#include "lib/support/Internal.h"
#include "lib/target/GemmMethod.h"
#include "runtime/schedule/ParetoFrontier.h"
#include "runtime/schedule/Scheduler.h"
#include "test/fuzz/Fuzzer.h"

#include <xxhash.h>

#include <cstring>
#include <random>

namespace f8c::test {
namespace {

using namespace runtime;

/// Puts a header with the right size and checksum before `body`.
std::string seal(std::string_view body) {
  const std::array<std::uint64_t, 2> tail = {body.size(), XXH3_64bits(body.data(), body.size())};
  static const std::string magicAndVersion = encodeArtifact({.name = ""}).substr(0, 8);
  return std::string(magicAndVersion)
      .append(reinterpret_cast<const char *>(tail.data()), sizeof tail)
      .append(body);
}

void askForShapes(const Module &module, std::int64_t tokens) {
  std::vector<Shape> shapes;
  for (const TensorInfo &argument : module.arguments()) {
    Shape &shape = shapes.emplace_back();
    for (const std::int64_t size : argument.shape)
      shape.append(size == Shape::dynamic ? tokens : size);
  }
  const std::vector<Shape> results = module.resultShapes(shapes);
  require(results.size() == module.results().size(), "each result has a shape");
}

/// Goes through a pass as the executor does.
void walk(const DependencyGraph &graph, const Sizes &sizes, const Schedule &schedule,
          const Pass &pass, const Layout &layout) {
  BufferSet needed(graph.bufferCount(), true);
  findNeeded(graph, pass, needed);
  for (const std::uint32_t write : pass.writes) {
    const BufferId id = graph.writes[write].buffer;
    if (const auto [region, offset] = layout.ofBuffers[id]; graph.roleOf(id) == Role::Temporary)
      require(offset + sizes.ofBuffers[id] <= schedule.bytes[region], "a value fits its region");
  }
}

void measure(const Plan &plan, const Dims &dims) {
  for (const Step &step : plan.steps) {
    require(costOf(plan, step, dims).flops >= 0, "no step has negative work");
    if (const auto *dispatch = step.as<Dispatch>()) {
      for (const StepPart &part : dispatch->parts)
        require(countTiles(part, dispatch->rowsOf(part, dims)) > 0, "each part has a tile");
    } else if (const auto *gemm = step.as<Gemm>()) {
      const GemmShape shape = plan.shapeOf(*gemm, dims);
      for (const auto &[grid, rows] :
           {std::pair{shape.lhsScales, shape.m}, {shape.rhsScales, shape.n}})
        require(grid.tiled || grid.stridesFor(rows, shape.k).row >= 0, "scales run forwards");
    }
  }
}

void schedule(const Plan &plan, std::int64_t tokens, bool search) {
  Scheduler scheduler(plan, GemmRules::ofGpu(plan.target));
  const DependencyGraph &graph = scheduler.graph;
  const CallSize size{plan.dimsForTokens(tokens)};
  require(plan.tokensOf(size.dims) >= 0, "tokens are not negative");
  const Sizes sizes = scheduler.sizesFor(size);
  measure(plan, size.dims);
  for (const SaveSet &saved :
       {SaveSet(), scheduler.saveSetOf(Checkpoint::None), scheduler.saveSetOf(Checkpoint::Full)}) {
    const std::shared_ptr<const Schedule> made = scheduler.scheduleFor(saved, size);
    walk(graph, sizes, *made, made->forward, made->forwardLayout);
    walk(graph, sizes, *made, made->backward, made->backwardLayout);
  }
  if (!search)
    return;
  const Scheduler::Candidates found = scheduler.candidatesFor(Checkpoint::None, size, true);
  require(!findParetoFrontier(std::array{Demand{*found}}).empty(),
          "a budget has a point to choose");
}

} // namespace

void fuzz(std::string_view input) {
  attempt([&] { Module::fromBytes(input); });
  const std::string bytes = seal(input);
  const Module module = Module::fromBytes(bytes);

  // A search is slow, so only some inputs get one. The checksum also picks the size.
  const auto choice = static_cast<unsigned char>(bytes[16]);
  const std::int64_t tokens = std::array{0, 1, 1000, 1 << 30}.at(choice % 4);
  attempt([&] { askForShapes(module, tokens); });
  for (const auto *targets : {&artifactOf(module).targets, &artifactOf(module).forReports})
    for (const CompiledPlan &target : *targets)
      attempt([&] { schedule(target.plan, tokens, /*search=*/choice < 8); });
}

} // namespace f8c::test

// NOLINTBEGIN(readability-identifier-naming): libFuzzer names these.
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t *data, std::size_t size, std::size_t maxSize);

/// Most of libFuzzer's own changes break a FlatBuffer's offsets. This one mostly sets an aligned
/// field to a small number, or to one near a power of two.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t *data, std::size_t size,
                                               std::size_t maxSize, unsigned seed) {
  std::minstd_rand random(seed);
  if (size < 8 || random() % 4 == 0)
    return LLVMFuzzerMutate(data, size, maxSize);
  std::uint64_t value = (random() % 20) - 3;
  if (random() % 3 == 0)
    value = (std::uint64_t{1} << (random() % 64)) - (random() % 2);
  const std::size_t width = std::array<std::size_t, 3>{1, 4, 8}.at(random() % 3);
  std::memcpy(data + (random() % (size / width) * width), &value, width);
  return size;
}
// NOLINTEND(readability-identifier-naming)
