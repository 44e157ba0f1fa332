/// f8c among a caller's streams, threads and contexts.

#include "test/support/CudaCaller.h"
#include "test/support/Trainer.h"

#include <future>
#include <thread>

namespace f8c::test {
namespace {

class Streams : public CudaCaller {
protected:
  Streams() {
    for (Trainer *each : {&plain, &trainer}) {
      each->load(0);
      each->step();
      each->load(1);
    }
  }

  Trainer plain, trainer;
  const Handle<CUstream> first = newStream(), second = newStream();
};

TEST_F(Streams, AllWorkGoesOnTheCallersStream) {
  plain.step();
  const Values expected = plain.weights[0].dw.read();
  trainer.step(first.get());
  EXPECT_TRUE(sameBits(trainer.weights[0].dw.read(first.get()), expected));
  EXPECT_TRUE(sameBits(stateOf(trainer.context, first.get()), stateOf(plain.context)));
}

TEST_F(Streams, TwoLayersWorkOnTwoStreamsAtOnce) {
  auto run = [](Trainer &on, CUstream left, CUstream right) {
    for (int i = 0; i < 8; ++i) {
      on.backward(0, 0, on.forward(0, 0, left), left);
      on.backward(1, 1, on.forward(1, 1, right), right);
    }
    return on.outcome();
  };
  // The second micro-batch adds to its gradients, so every round counts.
  EXPECT_TRUE(sameBits(run(trainer, first.get(), second.get()), run(plain, nullptr, nullptr)));
}

TEST_F(Streams, SoDoTwoThreadsOnTheirOwnDefaultStreams) {
  SKIP_UNLESS_STAND_IN();
  std::promise<void> hasRun, mayEnd;
  std::thread other([&] {
    (void)trainer.forward(0, 0, CU_STREAM_PER_THREAD);
    hasRun.set_value();
    mayEnd.get_future().wait();
  });
  hasRun.get_future().wait();
  const int before = trainer.counts->allocations;
  trainer.layers[1].infer({trainer.batches[1].values[0]}, {trainer.batches[1].values[1]},
                          {CU_STREAM_PER_THREAD});
  EXPECT_EQ(trainer.counts->allocations, before + 1) << "each has its own scratch memory";
  mayEnd.set_value();
  other.join();
}

TEST_F(Streams, AGraphRunsOnAnyStreamBesidePlainCalls) {
  Graph graph(trainer.context, [&](Stream stream) {
    trainer.backward(1, 1, trainer.forward(1, 1, stream), stream);
  });
  for (int i = 0; i < 12; ++i) {
    const auto [one, other] =
        i % 3 == 0 ? std::pair(second.get(), first.get()) : std::pair(first.get(), second.get());
    graph.run({one});
    trainer.backward(0, 0, trainer.forward(0, 0, other), other);
    plain.backward(1, 1, plain.forward(1, 1, nullptr), nullptr);
    plain.backward(0, 0, plain.forward(0, 0, nullptr), nullptr);
    ASSERT_TRUE(sameBits(trainer.outcome(), plain.outcome())) << "run " << i;
  }
}

TEST_F(Streams, ATapeIsNotReusedWhileAnotherStreamMayReadIt) {
  auto run = [](Trainer &on, CUstream left, CUstream right) {
    Tape tape = on.forward(0, 0, left);
    order(left, right);
    on.backward(0, 0, std::move(tape), right);
    tape = on.forward(1, 1, left);
    EXPECT_CUDA(cuStreamSynchronize(left));
    return on.outcome();
  };
  EXPECT_TRUE(sameBits(run(trainer, first.get(), second.get()), run(plain, nullptr, nullptr)));
}

TEST_F(Streams, ForwardAndBackwardOnDifferentStreamsReachASteadyState) {
  auto run = [&] {
    Tape tape = trainer.forward(0, 0, first.get());
    order(first.get(), second.get());
    trainer.backward(0, 0, std::move(tape), second.get());
    order(second.get(), first.get());
  };
  run();
  const int before = trainer.counts->allocations;
  run();
  EXPECT_EQ(trainer.counts->allocations, before);
}

TEST_F(Streams, MemoryDoesNotGrowWithTheStreamsThatHaveBeenUsed) {
  const std::size_t before = trainer.context.memoryUse().bytes;
  // They all stay alive, so that no two have one handle.
  std::vector<Handle<CUstream>> streams;
  for (int i = 0; i < 8; ++i) {
    EXPECT_CUDA(cuCtxSynchronize());
    trainer.step(streams.emplace_back(newStream()).get());
    plain.step();
  }
  EXPECT_EQ(trainer.context.memoryUse().bytes, before);
  EXPECT_TRUE(sameBits(trainer.outcome(), plain.outcome()));
}

TEST_F(Streams, NorWithLayersThatComeAndGoWithTheirStreams) {
  const Trainer::Activations &batch = trainer.batches[0];
  Context context(testDevice());
  std::vector<Handle<CUstream>> streams;
  std::vector<std::size_t> bytes;
  for (int i = 0; i < 8; ++i) {
    CUstream stream = streams.emplace_back(newStream()).get();
    Layer layer(context, "brief", trainer.module, trainer.parametersOf(0));
    if (i % 2 == 0)
      layer.reserve({.tokens = Trainer::rows, .stream = stream});
    // The absent gradient takes memory for its zeros.
    layer.backward(layer.forward({batch.values[0]}, {batch.values[1]}, {stream}), {TensorView()},
                   {}, {stream});
    EXPECT_CUDA(cuStreamSynchronize(stream));
    bytes.push_back(context.memoryUse().bytes);
  }
  EXPECT_EQ(bytes.back(), bytes[1]);
}

TEST_F(Streams, OneThatIsStillWorkingKeepsItsMemory) {
  SKIP_UNLESS_STAND_IN();
  EXPECT_CUDA(cuCtxSynchronize());
  (void)trainer.forward(0, 0, first.get());
  const std::size_t before = trainer.context.memoryUse().bytes;
  (void)trainer.forward(1, 1, second.get());
  EXPECT_GT(trainer.context.memoryUse().bytes, before + (4 << 20));
}

TEST_F(Streams, OneThatHasAReservationKeepsWhatACaptureNeeds) {
  const Trainer::Activations &batch = trainer.batches[0];
  auto run = [&](int layer, CUstream stream) {
    trainer.layers[layer].backward(trainer.forward(layer, 0, stream), {TensorView()},
                                   {batch.gradients[0]}, {stream});
  };
  trainer.layers[0].reserve({.tokens = Trainer::rows, .stream = first.get()});
  run(0, first.get());
  EXPECT_CUDA(cuCtxSynchronize());
  run(1, second.get());
  capture(first.get(), [&] { run(0, first.get()); });
}

TEST_F(Streams, ALayerMayBeDestroyedWithItsWorkUnfinished) {
  plain.step();
  trainer.step(first.get());
  trainer.layers.clear();
  EXPECT_TRUE(sameBits(trainer.weights[0].dw.read(first.get()), plain.weights[0].dw.read()));
}

TEST_F(Streams, AThreadNeedsNoContextAndIsLeftWithNone) {
  std::thread([&] {
    trainer.step(first.get());
    CUcontext current = primary;
    EXPECT_CUDA(cuCtxGetCurrent(&current));
    EXPECT_EQ(current, nullptr);
  }).join();
  plain.step();
  EXPECT_TRUE(sameBits(trainer.outcome(), plain.outcome()));
}

TEST_F(Streams, AGraphsStepSeesTheThreadsOwnContextWhenCapturedToo) {
  std::vector<CUcontext> seen;
  Graph graph(trainer.context, [&](Stream stream) {
    EXPECT_CUDA(cuCtxGetCurrent(&seen.emplace_back(primary)));
    trainer.step(stream);
  });
  std::thread([&] {
    for (int i = 0; i < 4; ++i)
      graph.run();
  }).join();
  EXPECT_THAT(seen, testing::ElementsAre(nullptr, nullptr, nullptr));
}

TEST_F(Streams, ABudgetLeavesRoomForTheScratchOfEach) {
  Trainer trainer;
  const std::array streams = {newStream(), newStream()};
  auto step = [&] {
    std::array tapes = {trainer.forward(0, 0, streams[0].get()),
                        trainer.forward(1, 1, streams[1].get())};
    for (const int layer : {0, 1})
      trainer.backward(layer, layer, std::move(tapes.at(layer)), streams.at(layer).get());
  };
  step();
  const std::size_t budget = trainer.context.memoryUse().bytes - 1;
  trainer.context.setMemoryOptions({.budget = budget});
  step();
  step();
  const int allocations = trainer.counts->allocations;
  step();
  EXPECT_EQ(trainer.counts->allocations, allocations);
  EXPECT_LE(trainer.context.memoryUse().peakBytes, budget);
}

} // namespace
} // namespace f8c::test
