/// The bytes that a step's kernels move, against the least that any could.
///
/// A floor counts bytes for each element of a token: 2 to read or write bf16, and 2 to write float8
/// in both layouts. A delayed cast measures as it casts. A dynamic one must see every element
/// first, so it either reads the inputs twice, or stores the value and reads that, whichever is
/// less. Block scales and guessed ones need one pass too, and row scales two.

#include "compiler/driver/Explain.h"
#include "lib/support/Config.h"
#include "runtime/report/DryRun.h"
#include "test/support/Blocks.h"
#include "test/support/Experts.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

namespace f8c::test {
namespace {

constexpr std::int64_t d = 4096, h = 14336, tokens = 8192;

/// One on which the recipe's scale mode is native.
std::string targetFor(const std::string &recipe = "") {
  if (!F8C_CUDA)
    return "cpu";
  return recipe == "mxfp8" ? "sm_100" : "sm_90";
}

constexpr auto onePass =
    "tensorwise, input = <power_of_two = true>, weight = <power_of_two = true>, "
    "grad_output = <power_of_two = true>";

struct Traffic {
  double perToken = 0, fixed = 0;
};

Traffic trafficOf(const std::string &text, const std::string &recipe) {
  auto bytesAt = [&](std::int64_t count) {
    double bytes = 0;
    for (const StepReport &step :
         compiler::explain({text}, targetFor(recipe), {.recipe = recipe}, count).steps)
      bytes += step.kind == "kernel" ? static_cast<double>(step.bytes) : 0;
    return bytes;
  };
  const double once = bytesAt(tokens), twice = bytesAt(2 * tokens);
  return {(twice - once) / tokens, (2 * once) - twice};
}

class Floor : public testing::TestWithParam<std::string> {
protected:
  /// Of a stage that reads `inputs` matrices and casts `casts` values of them.
  static std::int64_t casting(std::int64_t inputs, std::int64_t casts = 1) {
    const std::int64_t again = GetParam() == "delayed" ? 0 : std::min(2 * inputs, 4 * casts);
    return (2 * inputs) + again + (2 * casts);
  }
  /// The same if it must also store its value, which a second pass can then read.
  static std::int64_t castingAndStoring(std::int64_t inputs) {
    return (2 * (inputs - 1)) + 2 + casting(1);
  }
  /// Of a stage that reads `inputs` matrices and writes one.
  static std::int64_t storing(std::int64_t inputs) { return (2 * inputs) + 2; }

  /// Partial sums and row statistics come on top of a floor, and must stay small. A count below it
  /// would be a mistake in the floor or in `explain`.
  static void expectFloor(const std::string &text, std::int64_t perToken, std::int64_t weights,
                          double most = 1.01) {
    const Traffic traffic = trafficOf(text, GetParam());
    for (const double ratio : {traffic.perToken / static_cast<double>(perToken),
                               traffic.fixed / static_cast<double>(weights * casting(1))})
      EXPECT_THAT(ratio, testing::AllOf(testing::Ge(1), testing::Le(most)));
    RecordProperty("floor", fmt::format("{} of {}", traffic.perToken, perToken));
  }

  /// SwiGLU from the gate and the up projection; and their two gradients, from those and its own.
  static std::int64_t gated() { return casting(2) + casting(3, 2); }
};

TEST_P(Floor, Llama) {
  // The norm's backward pass reads the gradients of both projections, x and dy.
  const std::int64_t floor =
      ((casting(1) + storing(2) + casting(1) + storing(4)) * d) + (gated() * h);
  EXPECT_EQ(floor, GetParam() == "delayed" ? 327'680 : 487'424);
  expectFloor(blockText(Block::Llama, d, h), floor, 3 * d * h);
}

TEST_P(Floor, Gpt2) {
  const std::int64_t narrow = casting(1) + storing(2) + casting(1) + storing(3);
  expectFloor(blockText(Block::Gpt2, d, h), (narrow * d) + ((casting(1) + casting(2)) * h),
              2 * d * h, 1.03);
}

TEST_P(Floor, PackedGeglu) {
  // The gradient of the GEMM's result needs only dy. The sums for the gain and the route also read
  // that result, once.
  const std::int64_t narrow = casting(1) + storing(1) + casting(1) + 2;
  expectFloor(blockText(Block::PackedGeglu, d, h), (narrow * d) + (gated() * h), 3 * d * h);
}

TEST_P(Floor, SquaredRelu) {
  expectFloor(blockText(Block::SquaredRelu, d, h),
              (2 * casting(1) * d) + ((casting(1) + casting(2)) * h), 2 * d * h);
}

TEST_P(Floor, NormAtEachEnd) {
  // The last norm's backward pass reads dy, x and the GEMM's result. It casts its gradient, and
  // keeps it for the first norm's, which reads that, x, and the gradients of both projections.
  const std::int64_t narrow = casting(1) + storing(2) + castingAndStoring(3) + storing(4);
  expectFloor(blockText(Block::NormAtEachEnd, d, h), (narrow * d) + (gated() * h), 3 * d * h);
}

TEST_P(Floor, ThirtyTwoBlocks) {
  // Between two blocks, the residual joins the next norm, and a norm's gradient the next cast of
  // dy.
  const std::int64_t ends = casting(1) + storing(2) + casting(1) + storing(4);
  const std::int64_t between = castingAndStoring(2) + castingAndStoring(4);
  expectFloor(blockText(Block::Llama, d, h, 32), ((ends + (31 * between)) * d) + (32 * gated() * h),
              96 * d * h);
}

TEST_P(Floor, ASplitAfterAnActivationStoresNeitherItNorItsGradient) {
  expectFloor(R"(
    !x = tensor<?x1024xbf16>
    !both = tensor<?x2048xbf16>
    func.func @f(%x: !x) -> !x {
      %w = f8.param "w" : tensor<2048x1024xbf16>
      %both = f8.linear %x, %w : (!x, tensor<2048x1024xbf16>) -> !both
      %act = f8.silu %both : !both
      %a, %b = f8.split %act : (!both) -> (!x, !x)
      %y = arith.mulf %a, %b : !x
      return %y : !x
    })",
              (casting(1) + storing(2) + casting(3, 2)) * 1024, std::int64_t{2048} * 1024);
}

TEST_P(Floor, AScaleBeforeNestedSplitsStoresNoGradient) {
  // Backward reads dy and the GEMM's result, and casts a gradient as wide as that.
  expectFloor(R"(
    !x = tensor<?x1024xbf16>
    !two = tensor<?x2048xbf16>
    !all = tensor<?x3072xbf16>
    func.func @f(%x: !x) -> !x {
      %w = f8.param "w" : tensor<3072x1024xbf16>
      %s = f8.param "s" : tensor<3072xbf16>
      %all = f8.linear %x, %w : (!x, tensor<3072x1024xbf16>) -> !all
      %scales = f8.broadcast %s, %all : (tensor<3072xbf16>, !all) -> !all
      %scaled = arith.mulf %all, %scales : !all
      %a, %rest = f8.split %scaled : (!all) -> (!x, !two)
      %b, %c = f8.split %rest : (!two) -> (!x, !x)
      %ab = arith.mulf %a, %b : !x
      %y = arith.mulf %ab, %c : !x
      return %y : !x
    })",
              (casting(1) + storing(3) + casting(4, 3)) * 1024, std::int64_t{3072} * 1024, 1.03);
}

TEST(Explain, ATableIsSpreadInPlaceAndAGateIsComputedOnce) {
  const compiler::Explanation explanation = compiler::explain({R"(
    !t = tensor<2x16x4x8xf32>
    func.func @f(%x: !t {f8.frozen}, %table: tensor<16x1x8xf32> {f8.frozen}) -> !t {
      %p = f8.param "p" {frozen} : tensor<8xf32>
      %gate = math.tanh %p : tensor<8xf32>
      %gates = f8.broadcast %gate, %x : (tensor<8xf32>, !t) -> !t
      %tables = f8.broadcast %table, %x : (tensor<16x1x8xf32>, !t) -> !t
      %y = math.fma %x, %gates, %tables : !t
      return %y : !t
    })"},
                                                              targetFor(), {}, 1);
  ASSERT_EQ(explanation.steps.size(), 2);
  EXPECT_EQ(explanation.steps[1].bytes, 4 * (1024 + 8 + 128 + 1024));
  EXPECT_EQ(explanation.steps[1].flops, 2 * 1024);
}

TEST_P(Floor, DepthAddsNoKernels) {
  for (const Block block : {Block::Llama, Block::Gpt2, Block::PackedGeglu, Block::NormAtEachEnd}) {
    auto kernelsAt = [&](int depth) {
      return compiler::explain({blockText(block, d, h, depth)}, targetFor(GetParam()),
                               {.recipe = GetParam()}, 1)
          .plan.kernels.size();
    };
    EXPECT_LE(kernelsAt(32), kernelsAt(8)) << static_cast<int>(block);
    EXPECT_LE(kernelsAt(32), 2 * kernelsAt(1)) << static_cast<int>(block);
  }
}

TEST_P(Floor, ABlocksWeightsShareTwoLaunches) {
  const std::string text = blockText(Block::Llama, d, h, 2);
  const compiler::Explanation explanation =
      compiler::explain({text}, targetFor(GetParam()), {.recipe = GetParam()}, 0);
  EXPECT_EQ(std::ranges::count_if(explanation.steps,
                                  [](const StepReport &step) {
                                    return step.kind == "kernel" && step.name.ends_with("_x3");
                                  }),
            2 * 2);
}

TEST_P(Floor, BackwardKeepsFloat8WhereThatIsAllItReads) {
  auto savedAt = [&](std::int64_t count) {
    const compiler::Explanation explanation = compiler::explain(
        {blockText(Block::Llama, d, h)}, targetFor(GetParam()), {.recipe = GetParam()}, count);
    runtime::DryRun dryRun(explanation.plan, explanation.dims);
    return dryRun.savedBytesAt(dryRun.choose());
  };
  // x and its row's sum, both projections, and two transposed casts.
  EXPECT_EQ(savedAt(32) - savedAt(16), 16 * ((2 * d) + 4 + (4 * h) + d + h));
}

class OtherRecipes : public testing::TestWithParam<std::tuple<std::string, std::string, double>> {};

// Of the excess, only the grids of scales are a must: at most 1/16 of a byte on a GPU for each
// element that is cast both ways. Under `blockwise`, a norm on a GPU may read its input once more.
TEST_P(OtherRecipes, MoveLittleMoreThanTheTensorScalesWithAsManyPasses) {
  const auto &[recipe, like, most] = GetParam();
  for (const auto &[block, depth] :
       {std::pair{Block::Llama, 1}, {Block::Llama, 8}, {Block::Gpt2, 1}, {Block::PackedGeglu, 1}}) {
    const std::string text = blockText(block, d, h, depth);
    const Traffic got = trafficOf(text, recipe), plain = trafficOf(text, like);
    for (const double ratio : {got.perToken / plain.perToken, got.fixed / plain.fixed})
      EXPECT_THAT(ratio, testing::AllOf(testing::Ge(0.999), testing::Le(F8C_CUDA ? most : 1.07)))
          << static_cast<int>(block);
  }
}

INSTANTIATE_TEST_SUITE_P(Floor, OtherRecipes,
                         testing::Values(std::tuple{onePass, "delayed", 1.0001},
                                         std::tuple{"mxfp8", "delayed", 1.02},
                                         std::tuple{"blockwise", "delayed", 1.07},
                                         std::tuple{"rowwise", "tensorwise", 1.01}));

TEST(Explain, ALoneTensorIsCastBothWaysInOneReadOrTwo) {
  const std::string text = R"(
    func.func @f(%x: tensor<?x4096xbf16> {f8.frozen}) -> tensor<?x128xbf16> {
      %w = f8.param "w" : tensor<128x4096xbf16>
      %y = f8.linear %x, %w : (tensor<?x4096xbf16>, tensor<128x4096xbf16>) -> tensor<?x128xbf16>
      return %y : tensor<?x128xbf16>
    })";
  // A row's amax is written and read, and its inverse scale written. Without a transpose, it is
  // measured in place.
  for (const auto &[recipe, bytes] :
       std::map<std::string, std::int64_t>{{"blockwise", (4 * d) + (d / 128 * 4 * 2)},
                                           {"mxfp8", (4 * d) + (d / 32 * (F8C_CUDA ? 1 : 4) * 2)},
                                           {"rowwise", (6 * d) + 12},
                                           {"rowwise_with_gw_hp", (3 * d) + 4},
                                           {onePass, 4 * d}}) {
    auto forwardAt = [&](std::int64_t count) {
      std::int64_t total = 0;
      for (const StepReport &step :
           compiler::explain({text}, targetFor(recipe), {.recipe = recipe}, count).steps)
        total += step.kind == "kernel" && step.phase == "forward" ? step.bytes : 0;
      return total;
    };
    EXPECT_EQ(forwardAt(2 * tokens) - forwardAt(tokens), tokens * bytes) << recipe;
  }
}

// Qwen3-30B-A3B's layer. A gathered row counts each time that it is read, here as in `explain`.
TEST(Floors, Experts) {
  constexpr ExpertSizes sizes{.experts = 128, .choices = 8, .width = 2048, .hidden = 768};
  for (const std::string recipe : {"delayed", "tensorwise", "rowwise", "blockwise", "mxfp8"}) {
    auto casting = [&](std::int64_t inputs, std::int64_t casts = 1) {
      const bool needsTwoPasses = recipe == "tensorwise" || recipe == "rowwise";
      return (2 * inputs) + (needsTwoPasses ? std::min(2 * inputs, 4 * casts) : 0) + (2 * casts);
    };
    // Each pass casts a token's row for each choice, and adds one row for each into the token's.
    const std::int64_t perChoice =
        (2 * (casting(1) + 2) * sizes.width) + ((casting(2) + casting(3, 2)) * sizes.hidden);
    const std::int64_t floor = (tokens * ((sizes.choices * perChoice) + (2 * 2 * sizes.width))) +
                               (sizes.experts * 3 * sizes.width * sizes.hidden * casting(1));

    auto totalsFor = [&](std::int64_t experts) {
      ExpertSizes own = sizes;
      own.experts = experts;
      std::pair<std::int64_t, std::int64_t> total;
      for (const StepReport &step :
           compiler::explain({expertsText(own, recipe)}, targetFor(recipe), {}, tokens).steps)
        if (step.kind == "kernel")
          total = {total.first + step.bytes, total.second + step.calls};
      return total;
    };
    const auto [bytes, launches] = totalsFor(sizes.experts);
    const double ratio = static_cast<double>(bytes) / static_cast<double>(floor);
    EXPECT_THAT(ratio, testing::AllOf(testing::Ge(1), testing::Le(1.10))) << recipe;
    EXPECT_EQ(launches, totalsFor(8).second) << recipe;
    RecordProperty(recipe,
                   fmt::format("{:.3f} times {} bytes, in {} launches", ratio, floor, launches));
  }
}

INSTANTIATE_TEST_SUITE_P(Recipes, Floor, testing::Values("delayed", "tensorwise"),
                         [](const auto &info) { return info.param; });

} // namespace
} // namespace f8c::test
