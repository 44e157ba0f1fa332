/// `f8.route`, `f8.dispatch` and `f8.combine`, alone and around experts.

#include "f8c/ModelBuilder.h"
#include "test/support/Checkpointing.h"
#include "test/support/Experts.h"
#include "test/support/RandomGraph.h"

#include <numeric>

namespace f8c::test {
namespace {

/// For each sorted row, the position of its choice.
std::vector<std::int64_t> sortedChoices(const Array &choices) {
  std::vector<std::int64_t> sources(choices.values.size());
  std::iota(sources.begin(), sources.end(), 0);
  std::ranges::sort(sources, {},
                    [&](std::int64_t at) { return std::pair(choices.values[at], at); });
  return sources;
}

Values gathered(const Values &matrix, const std::vector<std::int64_t> &sources, std::int64_t each,
                std::int64_t width) {
  Values rows;
  for (const std::int64_t source : sources)
    std::copy_n(&matrix[source / each * width], width, std::back_inserter(rows));
  return rows;
}

Values combined(const Values &rows, const std::vector<std::int64_t> &sources, std::int64_t each,
                std::int64_t width) {
  std::vector<std::int64_t> places(sources.size());
  for (std::int64_t row = 0; const std::int64_t source : sources)
    places[source] = row++;
  Values sums(rows.size() / each);
  for (std::int64_t i = 0; i < std::ssize(sums); ++i) {
    for (std::int64_t choice = 0; choice < each; ++choice)
      sums[i] += rows[(places[(i / width * each) + choice] * width) + (i % width)];
    sums[i] = roundReference(DType::BF16, sums[i]);
  }
  return sums;
}

constexpr std::int64_t manyExperts = 300, choiceCount = 3, rowWidth = 37;

/// Each op alone, over two dynamic dimensions.
std::string movesText() {
  return fmt::format(R"(
    !tokens = tensor<?x?x{2}xbf16>
    !rows = tensor<?x?x{1}x{2}xbf16>
    !choices = tensor<?x?x{1}xi32>
    func.func @moves(%choices: !choices {{f8.name = "choices"}}, %x: !tokens {{f8.name = "x"}},
                     %each: !rows {{f8.name = "each"}}, %rows: !rows {{f8.name = "rows"}})
        -> (!rows {{f8.name = "spread"}}, !rows {{f8.name = "sorted"}}, !tokens {{f8.name = "sum"}}) {{
      %ends, %order = f8.route %choices : (!choices) -> (tensor<{0}xi32>, !choices)
      %spread = f8.dispatch %x, %order : (!tokens, !choices) -> !rows
      %sorted = f8.dispatch %each, %order : (!rows, !choices) -> !rows
      %sum = f8.combine %rows, %order : (!rows, !choices) -> !tokens
      return %spread, %sorted, %sum : !rows, !rows, !tokens
    }})",
                     manyExperts, choiceCount, rowWidth);
}

TEST(Routing, SortsStablyAndAddsInTheOrderOfTheChoices) {
  Model model(movesText());
  for (const auto [side, below] :
       {std::array<std::int64_t, 2>{23, manyExperts}, {23, 1}, {1, 7}, {0, 1}}) {
    Arrays in = expertInputs(model.module, side, side, below), got = model.step(in);
    const std::vector<std::int64_t> sources = sortedChoices(in["choices"]);
    for (const auto &[to, from, each] : {std::tuple{"spread", "x", choiceCount},
                                         {"sorted", "each", 1},
                                         {"rows.grad", "sum.grad", choiceCount}})
      EXPECT_EQ(got[to].values, gathered(in[from].values, sources, each, rowWidth)) << to;
    for (const auto &[to, from, each] : {std::tuple{"sum", "rows", choiceCount},
                                         {"x.grad", "spread.grad", choiceCount},
                                         {"each.grad", "sorted.grad", 1}})
      EXPECT_EQ(got[to].values, combined(in[from].values, sources, each, rowWidth)) << to;
  }
}

TEST(Routing, NamesTheFirstChoiceThatIsOutOfRange) {
  Model moves(movesText()), layer(expertsText({}, "rowwise"));
  Arrays in = expertInputs(moves.module, 23, 1, manyExperts);
  in["choices"].values[1000] = manyExperts;
  in["choices"].values[1500] = -1;
  EXPECT_THAT(
      [&] { moves.step(in); },
      failsWith("expected argument 'choices' to name experts from 0 to 299, but choice 1 of "
                "token 333 is 300"));

  const Arrays sound = expertInputs(layer.module, 50, 1, 6), want = layer.step(sound);
  for (const float choice : {-1.0F, 6.0F, 0x1p32F, -0x1p63F}) {
    in = sound;
    in["choices"].values[99] = choice;
    EXPECT_THAT([&] { layer.step(in); },
                failsWith(fmt::format("from 0 to 4, or 5 for none, but choice 1 of token 49 is {}",
                                      static_cast<std::int64_t>(choice))));
  }
  EXPECT_TRUE(sameBits(layer.step(sound), want));
}

/// The experts of `expertsText`, on rows that the caller has sorted.
std::string sortedText(const std::string &recipe) {
  return fmt::format(R"(
    !x = tensor<?x48xbf16>
    !one = tensor<?x1xbf16>
    !both = tensor<?x64xbf16>
    !h = tensor<?x32xbf16>
    !ends = tensor<5xi64>
    func.func @sorted(%x: !x {{f8.name = "x"}}, %ends: !ends {{f8.name = "ends"}},
                      %weights: !one {{f8.name = "weights"}}) -> (!x {{f8.name = "y"}})
        attributes {{f8.recipe = #f8.recipe<{}>}} {{
      %up = f8.param "up" : tensor<5x64x48xbf16>
      %down = f8.param "down" : tensor<5x48x32xbf16>
      %both = f8.grouped_linear %x, %up, %ends : (!x, tensor<5x64x48xbf16>, !ends) -> !both
      %a, %b = f8.split %both : (!both) -> (!h, !h)
      %open = f8.silu %a : !h
      %gated = arith.mulf %open, %b : !h
      %spread = f8.broadcast %weights, %gated : (!one, !h) -> !h
      %weighted = arith.mulf %gated, %spread : !h
      %y = f8.grouped_linear %weighted, %down, %ends : (!h, tensor<5x48x32xbf16>, !ends) -> !x
      return %y : !x
    }})",
                     recipe);
}

class RoutedPreset : public testing::TestWithParam<std::string> {};

TEST_P(RoutedPreset, EqualsItsExpertsOnSortedRows) {
  Model routed(expertsText({}, GetParam())), sorted(sortedText(GetParam()));
  // With 6, some choices name no expert. With 3, two experts are empty.
  for (const std::int64_t below : {5, 6, 3, 1}) {
    constexpr std::int64_t tokens = 170, each = 2;
    Arrays in = expertInputs(routed.module, tokens, below, below), got = routed.step(in);
    const std::vector<std::int64_t> sources = sortedChoices(in["choices"]);
    std::vector<std::int64_t> counts(5);
    for (float expert = 0; std::int64_t &count : counts)
      count = std::ranges::count(in["choices"].values, expert++);
    auto sort = [&](const char *name, std::int64_t repeats, std::int64_t width) {
      return Array{{tokens * each, width}, gathered(in[name].values, sources, repeats, width)};
    };
    Arrays want = sorted.step({{"x", sort("x", each, 48)},
                               {"ends", endsOf(counts)},
                               {"weights", sort("weights", 1, 1)},
                               {"up", in["up"]},
                               {"down", in["down"]},
                               {"y.grad", sort("y.grad", each, 48)}});
    for (const char *name : {"y", "x.grad"})
      EXPECT_EQ(got[name].values, combined(want[name].values, sources, each, 48)) << name;
    EXPECT_EQ(got["weights.grad"].values, combined(want["weights.grad"].values, sources, 1, 1));
    for (const char *name : {"up.grad", "down.grad"})
      EXPECT_TRUE(sameBits(got[name].values, want[name].values)) << name;
  }
}

/// Experts among much else: a norm before them and one on their rows, a bias, weights applied after
/// it, a value that is repeated along the rows, a computed weight, a dense layer on the sorted
/// rows, and rows that leave as a result. `tokens` is "?" or a number.
std::string crowdedText(const std::string &recipe, const std::string &tokens) {
  return fmt::format(R"(
    !x = tensor<{1}x160xbf16>
    !choices = tensor<{1}x2xi64>
    !order = tensor<{1}x2xi32>
    !ends = tensor<3xi32>
    !one = tensor<{1}x2x1xbf16>
    !rows = tensor<{1}x2x160xbf16>
    !h = tensor<{1}x2x40xbf16>
    !up = tensor<3x40x160xbf16>
    !down = tensor<3x40x160xf32>
    func.func @crowded(%x: !x, %choices: !choices {{f8.name = "choices"}}, %weights: !one)
        -> (!x, !h, !h) attributes {{f8.recipe = #f8.recipe<{0}>}} {{
      %gain = f8.param "gain" : tensor<160xbf16>
      %inner = f8.param "inner" : tensor<40xbf16>
      %shift = f8.param "shift" : tensor<2x40xbf16>
      %gate = f8.param "gate" : !up
      %up = f8.param "up" : !up
      %down = f8.param "down" : !down
      %bias = f8.param "bias" : tensor<3x160xf32>
      %dense = f8.param "dense" : tensor<40x40xbf16>
      %n = f8.rms_norm %x, %gain {{eps = 1.0e-5}} : (!x, tensor<160xbf16>) -> !x
      %ends, %order = f8.route %choices {{allow_none}} : (!choices) -> (!ends, !order)
      %rows = f8.dispatch %n, %order : (!x, !order) -> !rows
      %summed = arith.addf %gate, %up : !up
      %a = f8.grouped_linear %rows, %gate, %ends : (!rows, !up, !ends) -> !h
      %b = f8.grouped_linear %rows, %summed, %ends : (!rows, !up, !ends) -> !h
      %shifts = f8.broadcast %shift, %a : (tensor<2x40xbf16>, !h) -> !h
      %shifted = arith.addf %a, %shifts : !h
      %gated = arith.mulf %shifted, %b : !h
      %h = f8.rms_norm %gated, %inner {{eps = 1.0e-5}} : (!h, tensor<40xbf16>) -> !h
      %side = f8.linear %h, %dense : (!h, tensor<40x40xbf16>) -> !h
      %out = f8.grouped_linear %h, %down, %ends, %bias {{transposed}}
          : (!h, !down, !ends, tensor<3x160xf32>) -> !rows
      %sorted = f8.dispatch %weights, %order : (!one, !order) -> !one
      %spread = f8.broadcast %sorted, %out : (!one, !rows) -> !rows
      %weighted = arith.mulf %out, %spread : !rows
      %sum = f8.combine %weighted, %order : (!rows, !order) -> !x
      %y = arith.addf %sum, %x : !x
      return %y, %side, %gated : !x, !h, !h
    }})",
                     recipe, tokens);
}

TEST_P(RoutedPreset, FusedEqualsUnfusedAndRecomputed) {
  constexpr std::int64_t tokens = 150;
  const std::string text = crowdedText(GetParam(), "?");
  Model unfused(text, {.fuse = false});
  const Module fused = compileForDevice(text);
  std::vector<Arrays> inputs, want;
  for (const std::int64_t below : {4, 1, 3})
    want.push_back(unfused.step(inputs.emplace_back(expertInputs(fused, tokens, below, below))));
  for (const auto &[name, array] : want.back())
    EXPECT_TRUE(std::isfinite(amaxReference(array.values)) && amaxReference(array.values) > 0)
        << name;

  auto expectSame = [&](const Module &module, const MemoryOptions &memory,
                        bool keepsCasts = false) {
    Model model(module, Context(watchedDevice(), {.memory = memory, .keepCasts = keepsCasts}));
    for (std::size_t step = 0; step < inputs.size(); ++step)
      EXPECT_TRUE(sameBits(model.step(inputs[step]), want[step])) << "step " << step;
  };
  for (const Checkpoint policy : policies)
    expectSame(fused, {.checkpoint = policy});
  expectSame(fused, {}, /*keepsCasts=*/true);
  Model starved(fused, Context(watchedDevice(), {.memory = {.budget = 1 << 16}}));
  expectSame(fused, {.budget = smallestBudgetOf([&] { starved.step(inputs[0]); })});
  if (!testsAGpu())
    expectSame(compileForDevice(crowdedText(GetParam(), std::to_string(tokens))), {});
}

// One kernel combines the rows and casts `h`. Backward runs it again for that cast alone.
TEST(Routing, AKernelThatRunsForAnotherWriteGathersWithinBounds) {
  constexpr std::int64_t width = 64;
  ModelBuilder b("shared");
  const ModelValue x = b.argument("x", DType::BF16, {Shape::dynamic, width}),
                   choices = b.argument("choices", DType::I64, {Shape::dynamic, 2}),
                   h = b.argument("h", DType::BF16, {Shape::dynamic, width});
  const auto [ends, order] = b.route(choices, 4);
  const ModelValue stack = b.parameter("stack", DType::BF16, {4, width, width});
  b.result("y", b.add(b.combine(b.groupedLinear(b.dispatch(x, order), stack, ends), order), h));
  b.result("z", b.linear(h, b.parameter("w", DType::BF16, {width, width})));
  Model kept(b.text().text),
      recomputed(kept.module,
                 Context(watchedDevice(), {.memory = {.checkpoint = Checkpoint::Full}}));
  const Arrays inputs = expertInputs(kept.module, 200, 1, 4);
  EXPECT_TRUE(sameBits(recomputed.step(inputs), kept.step(inputs)));
}

INSTANTIATE_TEST_SUITE_P(Experts, RoutedPreset,
                         testing::Values("delayed", "tensorwise", "rowwise", "rowwise_with_gw_hp",
                                         "blockwise", "mxfp8", "none"),
                         [](const auto &info) { return info.param; });

} // namespace
} // namespace f8c::test
