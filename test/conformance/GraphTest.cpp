#include "test/support/Trainer.h"

#include <cmath>

namespace f8c::test {
namespace {

class OwnGraph : public testing::Test {
protected:
  /// Runs `count` steps on new data and weights, and returns how many of them were replays.
  int expectSameSteps(int count) {
    const int callsBefore = calls;
    for (int i = 0; i < count; ++i, ++number) {
      plain.load(number);
      plain.step();
      trainer.load(number);
      graph.run();
      EXPECT_TRUE(sameBits(trainer.outcome(), plain.outcome())) << "step " << number;
    }
    return count - (calls - callsBefore);
  }

  Trainer plain, trainer;
  int calls = 0;
  unsigned number = 0;
  Graph graph{trainer.context, [this](Stream stream) {
                ++calls;
                trainer.step(stream);
              }};
};

TEST_F(OwnGraph, ReplaysEqualPlainSteps) {
  EXPECT_EQ(expectSameSteps(6), testsAGpu() ? 3 : 0);
  Arrays outcome = trainer.outcome();
  EXPECT_TRUE(std::isnormal(amaxReference(outcome["parameter gradient 0.0"].values)));
  EXPECT_EQ(std::ranges::count(outcome["layer1/w.grad_output"].values, 0), 16 - 6);
}

TEST_F(OwnGraph, FollowsARebinding) {
  expectSameSteps(4);
  trainer.layers[0].bind(trainer.parametersOf(0)[0]);
  EXPECT_EQ(expectSameSteps(1), testsAGpu() ? 1 : 0) << "the same binding changes nothing";

  trainer.weights[0].w = Tensor(trainer.device, DType::BF16, {Trainer::width, Trainer::width});
  trainer.layers[0].bind(trainer.parametersOf(0)[0]);
  EXPECT_EQ(expectSameSteps(4), testsAGpu() ? 1 : 0);
}

TEST_F(OwnGraph, ResumesFromLoadedState) {
  expectSameSteps(2);
  const std::filesystem::path path = scratchFolder() / "state";
  plain.context.saveState(path);
  expectSameSteps(2);
  plain.context.loadState(path);
  trainer.context.loadState(path);
  EXPECT_EQ(expectSameSteps(2), testsAGpu() ? 2 : 0);
}

TEST_F(OwnGraph, AReplayThatEndsTheStepEndsOtherTapes) {
  expectSameSteps(4);
  Tape tape = trainer.forward(0, 0, nullptr);
  graph.run();
  EXPECT_THAT([&] { trainer.backward(0, 0, std::move(tape), nullptr); },
              failsWith("from before endStep"));
}

TEST_F(OwnGraph, LeavesTheTapesOfPlainCallsAlone) {
  auto second = [](Trainer &on, Stream stream) {
    on.backward(1, 1, on.forward(1, 1, stream), stream);
  };
  Graph inner(trainer.context, [&](Stream stream) { second(trainer, stream); });
  auto outcomeOf = [&](Trainer &on, const std::function<void()> &between) {
    on.load(0);
    on.step();
    for (int i = 0; i < 4; ++i) {
      Tape tape = on.forward(1, 0, nullptr);
      between();
      on.backward(1, 0, std::move(tape), nullptr);
    }
    return on.outcome();
  };
  EXPECT_TRUE(sameBits(outcomeOf(trainer, [&] { inner.run(); }),
                       outcomeOf(plain, [&] { second(plain, nullptr); })));
}

TEST_F(OwnGraph, NoTapePassesInOrOut) {
  trainer.load(0);
  Tape tape;
  Graph making(trainer.context, [&](Stream stream) { tape = trainer.forward(0, 0, stream); });
  EXPECT_THAT([&] { making.run(); }, failsWith("must be used or destroyed within that step"));

  tape = trainer.forward(0, 0, nullptr);
  Graph taking(trainer.context,
               [&](Stream stream) { trainer.backward(0, 0, std::move(tape), stream); });
  EXPECT_THAT([&] { taking.run(); }, failsWith("the tape was made outside the graph's step"));
}

TEST_F(OwnGraph, DoesNotNest) {
  Graph outer(trainer.context, [&](Stream) { graph.run(); });
  EXPECT_THAT([&] { outer.run(); }, failsWith("a graph's step cannot run a graph"));
  expectSameSteps(1);
}

} // namespace
} // namespace f8c::test
