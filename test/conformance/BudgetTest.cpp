/// One budget for the layers of a context, whatever they are asked to do.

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
        [&] { Stack(module, depth, rows, {.budget = tiny, .tapes = tapes}).run(); });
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

  Stack planned(module, depth, rows, {.budget = least(2), .tapes = 2});
  EXPECT_TRUE(sameBits(planned.step(1, 2), plain.step(1, 2)));
}

// As in a pipeline, where some tape is always alive.
TEST_F(Budget, HoldsForCallsInAnyOrder) {
  const std::size_t budget = least(2) + ((most() - least()) / 2);
  Stack stack(module, depth, rows, {.budget = budget, .tapes = 2});
  std::array<std::array<std::optional<Tape>, 2>, depth> tapes;
  std::mt19937 random(depth);
  for (int call = 0; call < 60; ++call) {
    const int layer = static_cast<int>(random() % depth), batch = static_cast<int>(random() % 2);
    if (std::optional<Tape> &tape = tapes.at(layer).at(batch)) {
      stack.backward(layer, *tape, batch);
      tape.reset();
    } else {
      tape = stack.forward(layer, batch);
      stack.layers[layer].rebuild(*tape, {stack.value(layer + 1, batch)});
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
  const std::size_t budget = forecastOf(linear, rows).curve().back().bytes, zeros = rows * 24 * 2;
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

TEST_F(Budget, WrongOptionsAreRefused) {
  auto setting = [&](MemoryOptions options) {
    return [this, options] { plain.context.setMemoryOptions(options); };
  };
  EXPECT_THAT(setting({.tapes = 0}),
              failsWith("MemoryOptions::tapes to be from 1 to 4096, but got 0"));
  EXPECT_THAT(setting({.copyBytes = SIZE_MAX}),
              failsWith("MemoryOptions::copyBytes to be at most"));
  EXPECT_THAT(setting({static_cast<Checkpoint>(4)}), failsWith("there is no checkpoint policy 4"));
  Graph graph(plain.context, [&](Stream) { setting({})(); });
  EXPECT_THAT([&] { graph.run(); }, failsWith("in a graph's step"));
}

} // namespace
} // namespace f8c::test
