/// What a step leaves out once it is steady, and what f8c leaves behind.

#include "test/support/CudaCaller.h"
#include "test/support/Trainer.h"

// The linker defines them around this program's own code.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" char __executable_start[], etext[];

namespace {

/// By this program, which holds the runtime, and not by the libraries that it loads.
thread_local int hostAllocations = 0;

} // namespace

[[gnu::noinline]] void *operator new(std::size_t bytes) {
  const void *caller = __builtin_return_address(0);
  hostAllocations += caller >= __executable_start && caller < etext ? 1 : 0;
  if (void *memory = std::malloc(std::max<std::size_t>(bytes, 1)))
    return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void *memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void *memory, std::size_t) noexcept { std::free(memory); }

namespace f8c::test {
namespace {

using SteadyStep = CudaCaller;

std::map<std::string, int> countCalls(const std::vector<const char *> &names) {
  std::map<std::string, int> counts;
  for (const char *name : names)
    counts[name] = callCounter()(name);
  return counts;
}

TEST_F(SteadyStep, AllocatesNothingOnTheHost) {
  Trainer trainer;
  trainer.load(0);
  auto expectSteady = [&] {
    const int atStart = hostAllocations;
    trainer.step();
    const int warm = hostAllocations;
    trainer.step();
    EXPECT_EQ(hostAllocations, warm);
    EXPECT_GT(warm, atStart);
  };
  expectSteady();
  trainer.context.setMemoryOptions({.budget = trainer.context.memoryUse().bytes - 1});
  expectSteady();
}

TEST_F(SteadyStep, NeitherAllocatesNorPlansNorWaitsNorCopies) {
  SKIP_UNLESS_STAND_IN();
  const std::vector names = {"cuMemAlloc_v2",        "cuMemFree_v2",
                             "cuStreamSynchronize",  "cuCtxSynchronize",
                             "cuModuleLoadData",     "cuMemcpyHtoDAsync_v2",
                             "cuMemcpyDtoHAsync_v2", "cublasLtMatmulAlgoGetHeuristic"};
  Trainer trainer;
  trainer.step();
  trainer.outcome();
  const std::map<std::string, int> warm = countCalls(names);
  trainer.step();
  EXPECT_EQ(countCalls(names), warm);
  EXPECT_THAT(warm, testing::Each(testing::Pair(testing::_, testing::Gt(0))));
}

TEST_F(SteadyStep, IsOneLaunchInAGraph) {
  SKIP_UNLESS_STAND_IN();
  Trainer trainer;
  Graph graph(trainer.context, [&](Stream stream) { trainer.step(stream); });
  for (int i = 0; i < 3; ++i)
    graph.run();
  const std::vector names = {"cuGraphLaunch", "cuLaunchKernel", "cublasLtMatmul"};
  std::map<std::string, int> expected = countCalls(names);
  ++expected["cuGraphLaunch"];
  graph.run();
  EXPECT_EQ(countCalls(names), expected);
}

TEST_F(SteadyStep, EverythingIsGivenBackAtTheEnd) {
  SKIP_UNLESS_STAND_IN();
  auto held = [] {
    std::vector<int> counts;
    for (const auto &[take, give] : {std::pair{"cuMemAlloc_v2", "cuMemFree_v2"},
                                     {"cuModuleLoadData", "cuModuleUnload"},
                                     {"cuDevicePrimaryCtxRetain", "cuDevicePrimaryCtxRelease_v2"},
                                     {"cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2"},
                                     {"cuStreamCreate", "cuStreamDestroy_v2"},
                                     {"cuGraphInstantiateWithFlags", "cuGraphExecDestroy"},
                                     {"cublasLtCreate", "cublasLtDestroy"}})
      counts.push_back(callCounter()(take) - callCounter()(give));
    return counts;
  };
  testDevice();
  const std::vector<int> before = held();
  {
    const Device another = Device::cuda();
    Trainer trainer;
    Graph graph(trainer.context, [&](Stream stream) { trainer.step(stream); });
    for (int i = 0; i < 3; ++i)
      graph.run();
    const std::vector<int> withOneGraph = held();
    graph = Graph(trainer.context, [&](Stream stream) { trainer.step(stream); });
    EXPECT_LT(held().front(), withOneGraph.front() - 2) << "its scratch memory and two tapes";
  }
  EXPECT_EQ(held(), before);
}

} // namespace
} // namespace f8c::test
