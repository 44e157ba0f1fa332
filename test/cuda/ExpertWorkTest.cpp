/// What a step with experts asks of the driver and of cuBLASLt.

#include "test/support/CudaCaller.h"
#include "test/support/DeviceWork.h"
#include "test/support/Experts.h"
#include "test/support/RandomGraph.h"

namespace f8c::test {
namespace {

using ExpertWork = CudaCaller;

int countCalls(const char *name, const std::function<void()> &work) {
  const int before = callCounter()(name);
  work();
  return callCounter()(name) - before;
}

/// A grouped layer of 16 experts, whose tensors stay.
struct SixteenExperts {
  static constexpr std::int64_t experts = 16, rows = 1024, width = 32;
  Tensor filled(const Shape &shape) const {
    return toDevice(device, DType::BF16, randomArray(shape, 1));
  }
  Tape forward(const TensorView &given, Stream stream = nullptr) {
    return layer.forward({x, given}, {y}, {.stream = stream});
  }
  void backward(Tape tape) { layer.backward(std::move(tape), {x}, {dx, {}}); }
  /// Gives each expert from 33 to 63 rows.
  void reroute(unsigned seed) {
    std::mt19937 engine(seed);
    for (std::int32_t total = 0; std::int32_t &end : onHost)
      end = total += static_cast<std::int32_t>(33 + (engine() % 31));
    ends.writeBytes(std::as_bytes(std::span(onHost)));
  }

  const Device device = testDevice();
  const Tensor x = filled({rows, width}), y = filled({rows, width}), dx = filled({rows, width}),
               w = filled({experts, width, width}), dw = filled({experts, width, width}),
               b = filled({experts, width}), ends{device, DType::I32, {experts}};
  std::array<std::int32_t, experts> onHost = {};
  Context context{device};
  Layer layer{context,
              "layer",
              compileForDevice(groupedText(experts, width, width, "tensorwise")),
              {{"w", w, dw.view()}, {"b", b}}};
};

TEST_F(ExpertWork, OnlyForwardWaitsAndOnlyForEndsOnTheDevice) {
  SKIP_UNLESS_STAND_IN();
  SixteenExperts own;
  own.reroute(0);
  own.backward(own.forward(own.ends));
  auto waitsIn = [](const std::function<void()> &work) {
    int waits = 0;
    std::function<void()> counted = work;
    for (const char *name : {"cuEventSynchronize", "cuStreamSynchronize", "cuCtxSynchronize",
                             "cuMemcpyDtoHAsync_v2", "cuMemcpyHtoDAsync_v2"})
      counted = [&waits, name, inner = counted] { waits += countCalls(name, inner); };
    counted();
    return waits;
  };
  const TensorView onHost{own.onHost.data(), DType::I32, {SixteenExperts::experts}};
  for (const Checkpoint policy : {Checkpoint::None, Checkpoint::Full}) {
    own.context.setMemoryOptions({.checkpoint = policy});
    own.backward(own.forward(own.ends));
    Tape tape;
    EXPECT_EQ(waitsIn([&] { tape = own.forward(own.ends); }), 1);
    EXPECT_EQ(waitsIn([&] { own.backward(std::move(tape)); }), 0);
    EXPECT_EQ(waitsIn([&] { own.backward(own.forward(onHost)); }), 0);
  }
}

TEST_F(ExpertWork, NearbySizesShareTheLibrarysPlans) {
  SKIP_UNLESS_STAND_IN();
  SixteenExperts own;
  own.reroute(0);
  own.backward(own.forward(own.ends));
  for (unsigned seed = 1;
       const char *name : {"cublasLtMatmulAlgoGetHeuristic", "cuMemAlloc_v2", "cuMemAllocAsync",
                           "cuMemHostAlloc", "cuEventCreate"}) {
    own.reroute(seed++);
    EXPECT_EQ(countCalls(name, [&] { own.backward(own.forward(own.ends)); }), 0) << name;
  }
}

TEST_F(ExpertWork, ACallersCaptureIsRefused) {
  SixteenExperts own;
  own.reroute(0);
  const Handle<CUstream> stream = newStream();
  capture(stream.get(), [&] {
    EXPECT_THAT([&] { own.forward(own.ends, stream.get()); },
                failsWith("a call with experts cannot be captured"));
  });
}

TEST_F(ExpertWork, LaunchesAreAsExplainedAndDoNotGrowWithTheExperts) {
  SKIP_UNLESS_STAND_IN();
  constexpr std::int64_t tokens = 99;
  std::set<long> launches;
  for (const std::int64_t experts : {2, 12}) {
    Model model(expertsText({.experts = experts}, "blockwise"));
    const Arrays in = expertInputs(model.module, tokens, 1, experts);
    model.step(in);
    DeviceWork work = workReachingStandIns([&] { model.step(in); });
    EXPECT_EQ(work, workExplained(model.module, model.context.device(), {tokens}, {}));
    EXPECT_EQ(work["gemm"], 6 * experts);
    launches.insert(work["kernel"]);
  }
  // Where cuBLASLt cannot apply the scales, each GEMM has passes of its own.
  if (backendOf(testDevice()).target().capability != 89 && testDevice().fallbackCount() == 0) {
    EXPECT_EQ(launches.size(), 1);
  }
}

} // namespace
} // namespace f8c::test
