/// One budget for the layers of a context, whatever they are asked to do.

#include "lib/support/Shape.h"
#include "test/support/Blocks.h"
#include "test/support/Checkpointing.h"

#include <random>

namespace f8c::test {
namespace {

class Budget : public testing::Test {
protected:
  static constexpr int depth = 4;
  static constexpr std::int64_t rows = 48;

  /// With room for the scaling state alone.
  static constexpr std::size_t tiny = 1 << 15;

  std::size_t least(std::int64_t tapes = 1) const {
    return smallestBudgetOf(
        [&] { Stack(module, depth, rows, {.budget = tiny, .tapesPerLayer = tapes}).run(); });
  }
  std::size_t most() const {
    Stack stack(module, depth, rows);
    stack.run();
    return stack.counts->peakBytes;
  }

  const Module module = compileForDevice(blockText(Block::Llama, 37, 144), {.recipe = "delayed"});
  Stack plain{module, depth, rows};
};

TEST_F(Budget, TheErrorNamesTheSmallestThatFits) {
  const std::size_t smallest = least();
  Stack stack(module, depth, rows, {.budget = smallest - 1});
  EXPECT_EQ(smallestBudgetOf([&] { stack.run(); }), smallest);
  EXPECT_EQ(stack.counts->gemms, 0);
  stack.context.setMemoryOptions({.budget = smallest});
  EXPECT_TRUE(sameBits(stack.step(1), plain.step(1)));
  EXPECT_EQ(stack.counts->peakBytes, smallest);
}

TEST_F(Budget, MoreRoomRepeatsFewerGemmsAndASteadyStepAllocatesNothing) {
  const std::size_t low = least(), high = most();
  std::vector<int> gemms;
  for (std::size_t part = 0; part <= 4; ++part) {
    const std::size_t budget = low + ((high - low) * part / 4);
    Stack stack(module, depth, rows, {.budget = budget});
    stack.run();
    const Counts first = *stack.counts;
    stack.run();
    EXPECT_EQ(stack.counts->allocations, first.allocations);
    EXPECT_LE(stack.counts->peakBytes, budget);
    gemms.push_back(first.gemms);
  }
  EXPECT_TRUE(std::ranges::is_sorted(gemms, std::greater())) << testing::PrintToString(gemms);
  EXPECT_GT(gemms.front(), 9 * depth);
  EXPECT_EQ(gemms.back(), 9 * depth);
}

TEST_F(Budget, HoldsAsTheTokensChangeAndInferenceComesBetween) {
  const std::size_t budget = (least() + most()) / 2;
  Stack stack(module, depth, rows, {.budget = budget});
  for (const std::int64_t tokens : {5, 48, 0, 47, 30, 48}) {
    plain.tokens = stack.tokens = tokens;
    EXPECT_TRUE(sameBits(stack.step(tokens), plain.step(tokens))) << tokens;
    stack.layers[0].infer({stack.value(0)}, {stack.value(1)});
  }
  EXPECT_LE(stack.counts->peakBytes, budget);
}

TEST_F(Budget, LearnsThatLayersHaveSizesOfTheirOwn) {
  const std::size_t budget = least();
  Stack stack(module, depth, rows, {.budget = budget});
  auto step = [&] {
    std::vector<Tape> tapes;
    for (int layer = 0; layer < depth; ++layer) {
      stack.tokens = rows >> layer;
      tapes.push_back(stack.forward(layer));
    }
    for (int layer = depth; layer-- > 0;) {
      stack.tokens = rows >> layer;
      stack.backward(layer, tapes[layer]);
    }
    stack.context.endStep();
  };
  for (int i = 0; i < 3; ++i)
    step();
  const int allocations = stack.counts->allocations;
  step();
  EXPECT_EQ(stack.counts->allocations, allocations);
  EXPECT_LE(stack.counts->peakBytes, budget);
}

TEST_F(Budget, TapesThatWereNotPlannedForAreRefusedWithAdvice) {
  const std::size_t budget = most();
  Stack stack(module, depth, rows, {.budget = budget});
  EXPECT_THAT([&] { stack.run(2); }, failsWith("set MemoryOptions::tapes"));
  EXPECT_LE(stack.counts->peakBytes, budget);

  Stack planned(module, depth, rows, {.budget = least(2), .tapesPerLayer = 2});
  EXPECT_TRUE(sameBits(planned.step(1, 2), plain.step(1, 2)));
}

// As in a pipeline, where some tape is always alive.
TEST_F(Budget, HoldsForCallsInAnyOrder) {
  const std::size_t budget = least(2) + ((most() - least()) / 2);
  Stack stack(module, depth, rows, {.budget = budget, .tapesPerLayer = 2});
  std::array<std::array<std::optional<Tape>, 2>, depth> tapes;
  std::mt19937 random(depth); // NOLINT(bugprone-random-generator-seed): tests repeat.
  for (int call = 0; call < 60; ++call) {
    const int layer = static_cast<int>(random() % depth), batch = static_cast<int>(random() % 2);
    if (std::optional<Tape> &tape = tapes.at(layer).at(batch)) {
      stack.backward(layer, *tape, batch);
      tape.reset();
    } else {
      tape = stack.layers[layer].forward({stack.value(layer, batch)}, {plain.value(1)});
      stack.layers[layer].rebuild(*tape, {plain.value(1)});
    }
  }
  EXPECT_LE(stack.counts->peakBytes, budget);
}

TEST_F(Budget, CopiesOfViewsCount) {
  const Module linear = compileForDevice(linearText(24, 24, "delayed"));
  auto withoutGradient = [&](const MemoryOptions &options) {
    Stack stack(linear, 1, rows, options);
    stack.layers[0].backward(stack.forward(0), {TensorView()}, {});
    return stack.counts->peakBytes;
  };
  const std::size_t budget = dryRunOf(linear, rows).frontier().back().bytes, zeros = rows * 24 * 2;
  EXPECT_THAT([&] { withoutGradient({.budget = budget}); },
              failsWith(fmt::format("set MemoryOptions::copyBytes to {}", zeros)));
  EXPECT_EQ(smallestBudgetOf([&] { withoutGradient({.budget = budget, .copyBytes = zeros}); }),
            budget + zeros);
  EXPECT_EQ(withoutGradient({.budget = budget + zeros, .copyBytes = zeros}), budget + zeros);
}

TEST_F(Budget, ReservationsShareItAndFollowItsChanges) {
  Stack stack(module, depth, rows);
  for (Layer &layer : stack.layers)
    layer.reserve({.tokens = rows});
  const std::size_t high = stack.counts->bytes;
  const std::size_t low =
      smallestBudgetOf([&] { stack.context.setMemoryOptions({.budget = tiny}); });
  EXPECT_EQ(stack.counts->bytes, high) << "what was refused has changed nothing";
  EXPECT_LT(low, high);
  for (const std::size_t budget : {high, low, (low + high) / 2}) {
    stack.context.setMemoryOptions({.budget = budget});
    const int allocations = stack.counts->allocations;
    for (const std::int64_t tokens : {rows, rows / 3}) {
      plain.tokens = stack.tokens = tokens;
      EXPECT_TRUE(sameBits(stack.step(tokens), plain.step(tokens)));
      stack.layers[0].infer({stack.value(0)}, {stack.value(1)});
    }
    EXPECT_EQ(stack.counts->allocations, allocations);
    EXPECT_LE(stack.context.memoryUse().peakBytes, budget);
  }
}

TEST_F(Budget, AReservationIsALimitAndOneForInferenceTakesNoTape) {
  const std::size_t budget = least();
  Stack stack(module, depth, rows, {.budget = budget});
  stack.layers[0].reserve({.tokens = 8, .tapes = 0});
  stack.layers[1].reserve({.tokens = 8});
  EXPECT_THAT(
      [&] { stack.forward(1); },
      failsWith("it has reserved 8 tokens, which under a memory budget is a limit, but got 48"));
  stack.tokens = 8;
  EXPECT_THAT([&] { stack.forward(0); }, failsWith("it has reserved no tape"));
  EXPECT_GT(smallestBudgetOf([&] { stack.layers[1].reserve({.tokens = 1 << 14}); }), budget);
  const int allocations = stack.counts->allocations;
  Tape tape = stack.forward(1);
  stack.backward(1, tape);
  EXPECT_EQ(stack.counts->allocations, allocations);
}

TEST_F(Budget, HoldsInAGraph) {
  const std::size_t budget = (least() + most()) / 2;
  Stack stack(module, depth, rows, {.budget = budget});
  EXPECT_TRUE(sameBits(stack.step(9), plain.step(9)));
  Graph graph(stack.context, [&](Stream stream) { stack.run(1, stream); });
  for (unsigned seed = 0; seed < 6; ++seed) {
    if (seed == 4)
      stack.context.setMemoryOptions({.checkpoint = Checkpoint::Selective, .budget = budget});
    stack.load(seed);
    graph.run();
    EXPECT_TRUE(sameBits(stack.outcome(), plain.step(seed))) << seed;
  }
  EXPECT_LE(stack.counts->peakBytes, budget);
}

TEST_F(Budget, ATapeBeyondAReservationIsRefusedAndHarmsNothing) {
  Stack stack(module, depth, rows);
  for (Layer &layer : stack.layers)
    layer.reserve({.tokens = rows});
  const std::size_t reserved = stack.counts->bytes;
  EXPECT_TRUE(sameBits(stack.step(1, 2), plain.step(1, 2)));
  stack.context.setMemoryOptions({.budget = reserved});
  const int allocations = stack.counts->allocations;
  {
    Tape tape = stack.forward(0);
    EXPECT_THROW(stack.forward(0, 1), BudgetError);
    EXPECT_THAT([&] { stack.layers[0].backward(std::move(tape), {TensorView()}, {}); },
                failsWith("copyBytes"));
  }
  stack.run();
  EXPECT_EQ(stack.counts->allocations, allocations);
  EXPECT_EQ(stack.counts->bytes, reserved);
}

TEST_F(Budget, CannotBeLoweredBelowWhatLiveTapesNeed) {
  Stack stack(module, depth, rows);
  stack.load(1);
  std::array<Tape, depth> tapes;
  for (int layer = 0; layer < depth; ++layer)
    tapes.at(layer) = stack.forward(layer);
  const std::size_t needed = smallestBudgetOf(
      [&, budget = least()] { stack.context.setMemoryOptions({.budget = budget}); });
  EXPECT_FALSE(stack.context.memoryOptions().budget);
  stack.context.setMemoryOptions({.budget = needed});
  for (int layer = depth; layer-- > 0;)
    stack.backward(layer, tapes.at(layer));
  stack.context.endStep();
  EXPECT_TRUE(sameBits(stack.outcome(), plain.step(1)));
  EXPECT_LE(stack.context.memoryUse().peakBytes, needed);
}

TEST_F(Budget, ToldTheMostTokensItPlansAndAllocatesOnce) {
  const std::size_t budget = least(2) + ((most() - least()) / 2);
  Stack stack(module, depth, rows, {.budget = budget, .tapesPerLayer = 2, .tokens = rows});
  stack.tokens = 3;
  stack.run(2);
  const int allocations = stack.counts->allocations;
  for (const std::int64_t tokens : {48, 17, 47}) {
    stack.tokens = tokens;
    stack.run(2);
  }
  EXPECT_EQ(stack.counts->allocations, allocations);
}

TEST_F(Budget, ASmallTapeLeavesRoomForTheLargestSoFar) {
  Stack stack(module, depth, rows, {.budget = most(), .tapesPerLayer = 2});
  stack.run(2);
  const int allocations = stack.counts->allocations;
  std::vector<Tape> tapes;
  for (const std::int64_t tokens : {rows / 8, rows})
    for (int layer = 0; layer < depth; ++layer) {
      stack.tokens = tokens;
      tapes.push_back(stack.forward(layer, /*batch=*/tokens == rows ? 1 : 0));
    }
  EXPECT_EQ(stack.counts->allocations, allocations);
}

TEST_F(Budget, LayersThatSitOutTheFirstStepGetNoShare) {
  Stack alone(module, 1, rows);
  alone.run();
  Stack stack(module, depth, rows, {.budget = alone.counts->peakBytes + tiny});
  // The first step leaves room for the others' tapes, and so repeats both projections.
  for (const int gemms : {11, 9}) {
    stack.counts->gemms = 0;
    Tape tape = stack.forward(0);
    stack.backward(0, tape);
    stack.context.endStep();
    EXPECT_EQ(stack.counts->gemms, gemms);
  }
  EXPECT_GE(stack.context.memoryUse().bytes, alone.counts->peakBytes);
}

TEST_F(Budget, CopiesOfChangingSizesDoNotPileUp) {
  Stack copying(module, 1, rows, {.budget = SIZE_MAX}),
      direct(module, 1, rows, {.budget = SIZE_MAX});
  for (std::int64_t tokens = rows; tokens > 8; tokens -= 8) {
    copying.tokens = direct.tokens = tokens;
    copying.layers[0].backward(copying.forward(0), {TensorView()}, {});
    direct.layers[0].backward(direct.forward(0), {direct.gradient(1)}, {});
    EXPECT_EQ(copying.counts->bytes - direct.counts->bytes, aligned(rows * 37 * 2)) << tokens;
  }
}

TEST_F(Budget, AGraphMakesWayForOtherCallsAndCapturesWhatItLastRan) {
  const std::size_t budget = most();
  Stack stack(module, depth, rows, {.budget = budget});
  Graph graph(stack.context, [&](Stream stream) { stack.run(1, stream); });
  auto expectRuns = [&](int count) {
    for (int i = 0; i < count; ++i) {
      stack.load(i);
      graph.run();
      EXPECT_TRUE(sameBits(stack.outcome(), plain.step(i)));
    }
  };
  {
    stack.load(0);
    plain.load(0);
    const Tape held = stack.forward(0), other = plain.forward(0);
    expectRuns(2);
  }
  expectRuns(2);
  stack.layers[0].infer({stack.value(0)}, {stack.value(1)});
  expectRuns(3);
  EXPECT_TRUE(sameBits(stack.step(5), plain.step(5)));
  expectRuns(3);
  EXPECT_LE(stack.counts->peakBytes, budget);
  const std::size_t smallest = least();
  stack.context.setMemoryOptions({.budget = smallest});
  stack.run();
  EXPECT_LE(stack.context.memoryUse().peakBytes, smallest);
}

TEST_F(Budget, ALayerThatDoesNotFitSaysSo) {
  EXPECT_THAT([&] { Stack(module, depth, rows, {.budget = 1024}); },
              failsWith("a memory budget of 1.0 KiB has no room for 256 bytes more"));
}

TEST_F(Budget, WrongOptionsAreRefused) {
  auto setting = [&](MemoryOptions options) {
    return [this, options] { plain.context.setMemoryOptions(options); };
  };
  EXPECT_THAT(setting({.tapesPerLayer = 0}),
              failsWith("MemoryOptions::tapesPerLayer to be from 1 to 4096, but got 0"));
  EXPECT_THAT(setting({.copyBytes = SIZE_MAX}),
              failsWith("MemoryOptions::copyBytes to be at most"));
  EXPECT_THAT(setting({static_cast<Checkpoint>(4)}), failsWith("there is no checkpoint policy 4"));
  Graph graph(plain.context, [&](Stream) { setting({})(); });
  EXPECT_THAT([&] { graph.run(); }, failsWith("in a graph's step"));
}

} // namespace
} // namespace f8c::test
