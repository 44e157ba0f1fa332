/// f8c's calls in graphs that the caller captures.

#include "f8c/Function.h"
#include "test/support/Checkpointing.h"
#include "test/support/CudaCaller.h"
#include "test/support/Trainer.h"

namespace f8c::test {
namespace {

class Capture : public CudaCaller {
protected:
  void reserve(std::int64_t tapes = 1) {
    for (Layer &layer : trainer.layers)
      layer.reserve({.tokens = Trainer::rows, .tapes = tapes, .stream = stream});
  }

  void add(const std::function<void()> &work) { graphs.push_back(capture(stream, work)); }

  /// Holds three replays of the graphs, in the given order, to three plain steps.
  void expectSameSteps(const std::vector<int> &sequence = {0}) {
    for (int i = 0; i < 3; ++i, ++number) {
      plain.load(number);
      plain.step();
      trainer.load(number);
      for (const int index : sequence)
        EXPECT_CUDA(cuGraphLaunch(graphs.at(index).get(), stream));
      EXPECT_TRUE(sameBits(trainer.outcome(), plain.outcome())) << "step " << number;
    }
  }

  /// Each tape is given up on the host before the next is made, yet in a replay all four are alive.
  void expectEachCallCanBeCaptured() {
    for (int layer = 0; layer < 2; ++layer)
      for (int batch = 0; batch < 2; ++batch) {
        Tape tape;
        add([&] { tape = trainer.forward(layer, batch, stream); });
        add([&] { trainer.backward(layer, batch, std::move(tape), stream); });
      }
    add([&] { trainer.context.endStep({stream}); });
    expectSameSteps({0, 2, 4, 6, 5, 7, 1, 3, 8});
  }

  /// Expects `work` to be refused in a way that leaves the capture whole.
  void expectRefused(const std::function<void()> &work, const std::string &text) {
    capture(stream, [&] { EXPECT_THAT(work, failsWith(text)); });
  }

  Trainer plain, trainer;
  const Handle<CUstream> owner = newStream();
  CUstream stream = owner.get();
  std::vector<Handle<CUgraphExec>> graphs;
  unsigned number = 0;
};

// The scales have another order than the GEMM's, so one of the runtime's own kernels runs.
TEST_F(Capture, TheFirstCallOfAFloat8WeightCanBeCaptured) {
  constexpr std::int64_t side = 2;
  ModelBuilder model("stored");
  const ModelValue w =
      model.dequantize(model.parameter("w", DType::F8E4M3FN, {side, side}, {.frozen = true}),
                       model.parameter("scale", DType::F32, {}, {.frozen = true}));
  model.result("y", model.linear(model.argument("x", DType::BF16, {Shape::dynamic, side}), w,
                                 {.recipe = "blockwise"}));
  const Device device = Device::cuda();
  const Tensor x = toDevice(device, DType::BF16, {{1, side}, {1, 2}}),
               codes = toDevice(device, DType::F8E4M3FN, {{side, side}, {1, 2, 3, 4}}),
               scale = toDevice(device, DType::F32, {{}, {3}}), y(device, DType::BF16, {1, side});
  Context context(device);
  Layer layer(context, "layer", compileForDevice(model.text().text),
              {{"w", codes}, {"scale", scale}});
  layer.reserve({.tokens = 1, .stream = stream});
  add([&] { layer.infer({x}, {y}, {stream}); });
  EXPECT_CUDA(cuGraphLaunch(graphs.front().get(), stream));
  EXPECT_EQ(y.read(stream), Values({15, 33}));
}

TEST_F(Capture, ALayerIsNeverTakenToBeIdleOnceItsBackwardCallIsInAGraph) {
  reserve();
  const Tensor flag(trainer.device, DType::F32, {});
  trainer.load(0);
  trainer.microBatches(stream);
  add([&] { trainer.backward(1, 0, trainer.forward(1, 0, stream), stream); });
  for (const float value : {1.0F, INFINITY}) {
    trainer.context.endStep({stream});
    trainer.batches[0].gradients.back().write(Values(Trainer::rows * Trainer::width, value),
                                              stream);
    EXPECT_CUDA(cuGraphLaunch(graphs.front().get(), stream));
    trainer.backward(0, 1, trainer.forward(0, 1, stream), stream);
    trainer.context.findOverflow(flag, {stream});
    EXPECT_EQ(flag.read(stream).front(), value == 1 ? 0 : 1);
  }
}

TEST_F(Capture, APlainCallMustNotOverwriteAGradientThatAGraphWrites) {
  Layer tied(trainer.context, "tied", trainer.module, trainer.parametersOf(1));
  reserve();
  add([&] { trainer.backward(1, 0, trainer.forward(1, 0, stream), stream); });
  trainer.context.endStep({stream});
  const Trainer::Activations &batch = trainer.batches[1];
  Tape tape = tied.forward({batch.values[0]}, {batch.values[1]}, {stream});
  EXPECT_THAT([&] { tied.backward(std::move(tape), {batch.gradients[1]}, {}, {.stream = stream}); },
              failsWith("whose replays f8c cannot see"));
  EXPECT_NO_THROW(tied.backward(std::move(tape), {batch.gradients[1]}, {},
                                {.stream = stream, .accumulate = true}));
}

TEST_F(Capture, TrustsNoCastsFromBeforeAndLeavesNoneThatAReplayOutdates) {
  Trainer keeping({.keepCasts = true});
  for (Layer &layer : keeping.layers)
    layer.reserve({.tokens = Trainer::rows, .stream = stream});
  auto forwardOnBoth = [&] {
    for (Trainer *each : {&plain, &keeping}) {
      each->load(number);
      static_cast<void>(each->forward(0, 0, stream));
    }
    EXPECT_TRUE(sameBits(keeping.outcome(), plain.outcome())) << number;
    ++number;
  };
  forwardOnBoth();
  add([&] { keeping.step(stream); });
  for (int i = 0; i < 3; ++i) {
    plain.load(number);
    keeping.load(number++);
    plain.step();
    EXPECT_CUDA(cuGraphLaunch(graphs.front().get(), stream));
    EXPECT_TRUE(sameBits(keeping.outcome(), plain.outcome())) << number;
    forwardOnBoth();
  }
}

TEST_F(Capture, FindOverflowNeedsOneRunFirst) {
  const Tensor flag(trainer.device, DType::F32, {});
  auto find = [&] { trainer.context.findOverflow(flag, {stream}); };
  // The kernels are loaded once for each device, and other tests share the trainer's.
  Context fresh(Device::cuda());
  expectRefused([&] { fresh.findOverflow(flag, {stream}); },
                "call findOverflow once before the capture");
  find();
  const Tensor norm(trainer.device, DType::F32, {});
  expectRefused([&] { trainer.context.findOverflow(flag, {.stream = stream, .norm = norm}); },
                "call findOverflow with a norm once before the capture");
  add(find);
  trainer.load(0);
  trainer.step(stream);
  EXPECT_CUDA(cuGraphLaunch(graphs.front().get(), stream));
  EXPECT_EQ(flag.read(stream).front(), 0);
}

TEST_F(Capture, AWholeStepWithNoRunBeforeIt) {
  reserve();
  add([&] { trainer.step(stream); });
  expectSameSteps();
}

TEST_F(Capture, RecomputationInTheSmallestBudget) {
  reserve();
  const std::size_t budget =
      smallestBudgetOf([&] { trainer.context.setMemoryOptions({.budget = 1}); });
  trainer.context.setMemoryOptions({.budget = budget});
  add([&] { trainer.step(stream); });
  expectSameSteps();
  EXPECT_LE(trainer.context.memoryUse().peakBytes, budget);
}

TEST_F(Capture, AResultThatIsDroppedAndRebuilt) {
  trainer.context.setMemoryOptions({Checkpoint::Amax});
  reserve();
  add([&] {
    for (int batch = 0; batch < 2; ++batch) {
      const TensorView between = trainer.batches[batch].values[1];
      Tape first = trainer.forward(0, batch, stream), second = trainer.forward(1, batch, stream);
      second.dropArgument(0);
      trainer.layers[0].infer({trainer.batches[batch].gradients[2]}, {between}, {stream});
      trainer.layers[0].rebuild(first, {between}, {stream});
      second.supplyArgument(0, between);
      trainer.backward(1, batch, std::move(second), stream);
      trainer.backward(0, batch, std::move(first), stream);
    }
    trainer.context.endStep({stream});
  });
  expectSameSteps();
}

TEST_F(Capture, AGraphKeepsItsScheduleWhenThePolicyChanges) {
  reserve();
  add([&] { trainer.step(stream); });
  trainer.context.setMemoryOptions({Checkpoint::Full});
  add([&] { trainer.step(stream); });
  trainer.context.setMemoryOptions({Checkpoint::Selective});
  expectSameSteps({0});
  expectSameSteps({1});
}

TEST_F(Capture, FewerTokensThanWereReserved) {
  reserve();
  plain.tokens = trainer.tokens = 7;
  add([&] { trainer.step(stream); });
  expectSameSteps();
}

TEST_F(Capture, EachCallByItselfAndReplayedInAnotherOrder) {
  reserve(/*tapes=*/2);
  expectEachCallCanBeCaptured();
}

TEST_F(Capture, TapesStayApartAfterLargerCallsAndReservations) {
  reserve(/*tapes=*/2);
  trainer.layers[0].reserve({.tokens = 100, .tapes = 1, .stream = stream});
  trainer.load(0);
  plain.load(0);
  const Tensor x = toDevice(trainer.device, DType::BF16, randomArray({100, Trainer::width}, 1));
  const Tensor y(trainer.device, DType::BF16, x.view().shape);
  for (Trainer *each : {&plain, &trainer})
    (void)each->layers[1].forward({x}, {y}, {stream});
  expectEachCallCanBeCaptured();
}

TEST_F(Capture, NoTwoGraphsShareATape) {
  reserve(/*tapes=*/2);
  Tape tape;
  add([&] { tape = trainer.forward(0, 0, stream); });
  add([&] {
    trainer.backward(0, 0, std::move(tape), stream);
    trainer.backward(0, 1, trainer.forward(0, 1, stream), stream);
  });
  expectRefused([&] { (void)trainer.forward(0, 0, stream); }, "with tapes for each graph");

  graphs.clear();
  reserve(/*tapes=*/2);
  expectEachCallCanBeCaptured();
}

TEST_F(Capture, AGraphTakesNoMoreTapesThanItHasAliveAtOnce) {
  reserve(/*tapes=*/2);
  for (int i = 0; i < 2; ++i)
    add([&] { trainer.step(stream); });
  expectSameSteps({0});
  expectSameSteps({1});
}

TEST_F(Capture, APlainTapeThatIsStillAliveIsNotMadeUpForBySharing) {
  reserve(/*tapes=*/2);
  const Tape plainTape = trainer.forward(0, 0, stream);
  add([&] { (void)trainer.forward(0, 0, stream); });
  expectRefused([&] { (void)trainer.forward(0, 1, stream); }, "no reserved tape");
}

TEST_F(Capture, ARefusedCallUsesUpNoTape) {
  reserve(/*tapes=*/2);
  const Handle<CUstream> other = newStream();
  capture(other.get(), [&] {
    EXPECT_THAT([&] { (void)trainer.forward(0, 0, other.get()); }, failsWith("too little scratch"));
  });
  expectEachCallCanBeCaptured();
}

TEST_F(Capture, AReservationForInferenceKeepsOneForTraining) {
  const Handle<CUstream> other = newStream();
  std::int64_t tokens = 1 << 14;
  reserve();
  for (CUstream where : {stream, other.get()}) {
    tokens *= 4;
    for (Layer &layer : trainer.layers)
      layer.reserve({.tokens = tokens, .tapes = 0, .stream = where});
    graphs.clear();
    add([&] { trainer.step(stream); });
    expectSameSteps();
  }
}

TEST_F(Capture, ALaterReservationLeavesEarlierGraphsTheirMemory) {
  reserve();
  add([&] { trainer.step(stream); });
  for (Layer &layer : trainer.layers)
    layer.reserve({.tokens = 100000, .stream = stream});
  expectSameSteps();
}

TEST_F(Capture, AReservationThatFailsLeavesTheEarlierOnes) {
  reserve();
  const Tensor w(trainer.device, DType::BF16, {16, 65536}), b(trainer.device, DType::BF16, {16});
  Layer wide(trainer.context, "wide", compileForDevice(linearText(65536, 16)),
             {{"w", w}, {"b", b}});
  for (const std::int64_t tapes : {0, 1})
    EXPECT_THAT(([&] { wide.reserve({.tokens = 1 << 23, .tapes = tapes, .stream = stream}); }),
                failsWith("layer 'wide': out of memory: cannot allocate 512."));
  add([&] { trainer.step(stream); });
  expectSameSteps();
}

TEST_F(Capture, LaterPlainCallsMoveAndOverwriteNothing) {
  reserve();
  Tape tape;
  add([&] { tape = trainer.forward(1, 0, stream); });
  add([&] { trainer.backward(1, 0, std::move(tape), stream); });
  for (Trainer *each : {&plain, &trainer}) {
    each->load(0);
    each->step(stream);
  }
  plain.backward(1, 0, plain.forward(1, 0, stream), stream);

  EXPECT_CUDA(cuGraphLaunch(graphs[0].get(), stream));
  const Tensor x = toDevice(trainer.device, DType::BF16, randomArray({9000, Trainer::width}, 1));
  const Tensor y(trainer.device, DType::BF16, x.view().shape);
  for (Trainer *each : {&plain, &trainer}) {
    (void)each->forward(1, 1, stream);
    (void)each->layers[1].forward({x}, {y}, {stream});
    each->layers[1].infer({x}, {y}, {stream});
  }
  EXPECT_CUDA(cuGraphLaunch(graphs[1].get(), stream));
  EXPECT_TRUE(sameBits(trainer.outcome(), plain.outcome()));
}

TEST_F(Capture, EndStepFollowsLayersAsTheyComeAndGo) {
  Context context(trainer.device);
  add([&] { context.endStep({stream}); });
  trainer.load(0);
  const std::vector<Tensor> &values = trainer.batches[0].values;
  std::vector<Layer> late;
  for (const char *name : {"late", "later"})
    (void)late.emplace_back(context, name, trainer.module, trainer.parametersOf(0))
        .forward({values[0]}, {values[1]}, {stream});
  late.erase(late.begin());

  EXPECT_CUDA(cuGraphLaunch(graphs[0].get(), stream));
  EXPECT_EQ(stateOf(context, stream)["later/w.input"].values.at(0),
            amaxReference(values[0].read()));
}

TEST_F(Capture, WhatWouldAllocateOrWaitIsRefusedAndSpoilsNothing) {
  const std::vector<Tensor> &values = trainer.batches[0].values;
  Layer &layer = trainer.layers[0];
  expectRefused([&] { (void)trainer.forward(0, 0, stream); },
                "no reserved tape of its size is free");
  expectRefused([&] { layer.infer({values[0]}, {values[1]}, {stream}); },
                "layer 'layer0': a captured call cannot allocate, and its stream has too little");
  expectRefused([&] { reserve(); }, "cannot reserve during a capture");
  expectRefused([&] { trainer.context.saveState(scratchFolder() / "state", {stream}); },
                "cannot save scaling state during a capture");

  reserve();
  expectRefused(
      [&] { (void)std::array{trainer.forward(0, 0, stream), trainer.forward(0, 1, stream)}; },
      "no reserved tape of its size is free");
  reserve();
  add([&] { trainer.step(stream); });
  expectSameSteps();
}

TEST_F(Capture, ACapturedBackwardNeedsACapturedForward) {
  reserve();
  Tape tape = trainer.forward(0, 0, stream);
  expectRefused([&] { trainer.backward(0, 0, std::move(tape), stream); },
                "needs the tape of a captured forward call");
}

TEST_F(Capture, AStridedViewNeedsOneRunFirst) {
  reserve();
  trainer.load(0);
  const Tensor &x = trainer.batches[0].values[0], &y = trainer.batches[0].values[1];
  TensorView turned = x;
  turned.strides = {1, Trainer::rows};
  auto infer = [&] { trainer.layers[0].infer({turned}, {y}, {stream}); };
  expectRefused(infer, "run it once on the same stream first");
  infer();
  add(infer);

  trainer.load(1);
  EXPECT_CUDA(cuGraphLaunch(graphs[0].get(), stream));
  const Values replayed = y.read(stream);
  infer();
  EXPECT_TRUE(sameBits(replayed, y.read(stream)));
}

TEST_F(Capture, TakesInAGraphOfF8csOwn) {
  reserve();
  Graph graph(trainer.context, [&](Stream given) { trainer.step(given); });
  add([&] { graph.run({stream}); });
  expectSameSteps();
}

// Python's garbage collector may destroy one at any time.
TEST_F(Capture, AFunctionStateMayDieMeanwhileAndIsFreedLater) {
  const auto counts = std::make_shared<Counts>();
  const Device device = watchedDevice(counts);
  const Function function(device, compileForDevice(linearText(16, 16, "delayed")));
  const Tensor x = toDevice(testDevice(), DType::BF16, randomArray({16, 16}, 1)),
               b = toDevice(testDevice(), DType::BF16, randomArray({16}, 2)),
               y(testDevice(), DType::BF16, {16, 16}),
               flag = toDevice(testDevice(), DType::F32, filledArray({}, 0));
  auto usedState = [&] {
    FunctionState state;
    function.infer({x}, {x, b}, {y}, {.state = &state});
    state.endStep({.discardIf = flag});
    return state;
  };
  std::optional<FunctionState> destroyed = usedState();
  const std::size_t bytesWithOneState = counts->bytes;
  FunctionState replaced = usedState();

  reserve();
  add([&] {
    destroyed.reset();
    replaced = FunctionState();
    trainer.step(stream);
  });
  expectSameSteps();
  replaced = usedState();
  EXPECT_EQ(counts->bytes, bytesWithOneState);
}

TEST_F(Capture, AFreeThatSpoilsACaptureIsNamedAndNotLost) {
  SKIP_UNLESS_STAND_IN();
  std::vector<Tensor> spares;
  spares.emplace_back(trainer.device, DType::F32, Shape{4});
  spares.emplace_back(trainer.device, DType::F32, Shape{4});
  const int before = callCounter()("cuMemFree_v2");
  EXPECT_CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  spares.pop_back();
  EXPECT_THAT([&] { trainer.step(stream); }, failsWith("an earlier error has spoilt the capture"));
  CUgraph graph = nullptr;
  EXPECT_EQ(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  spares.pop_back();
  EXPECT_EQ(callCounter()("cuMemFree_v2"), before + 2);
}

} // namespace
} // namespace f8c::test
