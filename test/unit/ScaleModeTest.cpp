#include "compiler/driver/Explain.h"
#include "lib/support/Config.h"
#include "test/support/Model.h"

namespace f8c::test {
namespace {

using enum ScaleMode;

/// Of the forward GEMM of a plan for `target`, on `device`.
ScaleMode modeOf(const std::string &recipe, const std::string &target, const std::string &device,
                 std::size_t version = SIZE_MAX) {
  const compiler::Explanation explanation =
      compiler::explain({linearText(256, 256, recipe)}, target, {}, 256);
  const Plan &plan = explanation.plan;
  const auto gemm =
      std::ranges::find_if(plan.steps, [](const Step &step) { return step.as<Gemm>() != nullptr; });
  return GemmRoute::best(plan.shapeOf(*gemm->as<Gemm>(), explanation.dims),
                         TargetInfo::parse(device).value_or(TargetInfo()), version)
      .method.mode;
}

class ScaleModes : public testing::Test {
  void SetUp() override {
    if (!F8C_CUDA)
      GTEST_SKIP() << "it needs the CUDA target";
  }
};

TEST_F(ScaleModes, AreNativeWhereTheArchitectureHasThem) {
  for (const auto &[recipe, modes] : std::map<std::string, std::array<ScaleMode, 4>>{
           {"none", {None, None, None, None}},
           {"tensorwise", {Scalar, Scalar, Scalar, Scalar}},
           {"rowwise", {ScaleProduct, OuterVector, Mx, Mx}},
           {"rowwise, weight = <granularity = tensor>", {ScaleProduct, OuterVector, Mx, Mx}},
           {"rowwise, weight = <power_of_two = false>",
            {ScaleProduct, OuterVector, ScaleProduct, ScaleProduct}},
           {"rowwise, weight = <granularity = tensor, scaling = static, scale = 3.0>",
            {ScaleProduct, OuterVector, ScaleProduct, ScaleProduct}},
           {"blockwise", {WidenOperands, Blocks128, Mx, Mx}},
           {"blockwise, weight = <power_of_two = false>",
            {WidenOperands, Blocks128, WidenOperands, WidenOperands}},
           {"mxfp8", {WidenOperands, WidenOperands, Mx, Mx}}}) {
    std::size_t index = 0;
    for (const char *target : {"sm_89", "sm_90", "sm_100", "sm_120"})
      EXPECT_EQ(modeOf(recipe, target, target), modes.at(index++)) << recipe << " on " << target;
  }
}

TEST_F(ScaleModes, ThePassesOfAFallbackAreExplained) {
  using Steps = std::vector<std::pair<std::string, std::int64_t>>;
  // The steps of 256 x 512 weights, from those before the first GEMM to the one after it.
  auto around = [](const std::string &recipe, const std::string &target, int tokens, int before) {
    const std::vector<StepReport> all =
        compiler::explain({linearText(512, 256, recipe)}, target, {}, tokens).steps;
    const auto gemm = std::ranges::find(all, "gemm", &StepReport::kind);
    Steps steps;
    for (const StepReport &step : std::span(gemm - before, gemm + 2))
      steps.emplace_back(step.name, step.bytes);
    return steps;
  };
  constexpr std::int64_t x = 128L * 512, w = 256L * 512, y = 128L * 256, bias = 2L * 256;
  EXPECT_EQ(around("rowwise", "sm_89", 128, 0),
            (Steps{{"gemm_output", x + w + (4 * y)},
                   {"finish_gemm", (6 * y) + bias + (4L * (128 + 256))}}));
  EXPECT_THAT(around("mxfp8", "sm_90", 128, 2),
              testing::IsSupersetOf(Steps{{"widen_blocks", (3 * x) + (x / 32)},
                                          {"widen_blocks", (3 * w) + (w / 32)},
                                          {"gemm_output", (2 * (x + w + y)) + bias}}));
  EXPECT_THAT(around("rowwise", "sm_100", 128, 1),
              testing::IsSupersetOf(Steps{{"tile_scales", (4L * (128 + 256)) + ((x + w) / 32)},
                                          {"gemm_output", ((x + w) * 33 / 32) + (2 * y) + bias}}));
  EXPECT_NE(around("blockwise", "sm_90", 128, 0).back().first, "finish_gemm");
  EXPECT_EQ(around("blockwise", "sm_90", 127, 0).back().first, "finish_gemm");
}

TEST_F(ScaleModes, FallBackUnderAnOlderLibraryOrOnAnotherGpu) {
  EXPECT_EQ(modeOf("rowwise", "sm_90", "sm_90", 120805), ScaleProduct);
  EXPECT_EQ(modeOf("rowwise", "sm_90", "sm_90", 120900), OuterVector);
  EXPECT_EQ(modeOf("blockwise", "sm_90", "sm_90", 120805), WidenOperands);
  EXPECT_EQ(modeOf("mxfp8", "sm_100", "sm_100", 120700), WidenOperands);
  EXPECT_EQ(modeOf("mxfp8", "sm_100", "sm_100", 120800), Mx);

  EXPECT_EQ(modeOf("rowwise", "sm_90", "sm_100"), ScaleProduct);
  EXPECT_EQ(modeOf("blockwise", "sm_90", "sm_100"), WidenOperands);
  EXPECT_EQ(modeOf("blockwise", "sm_100", "sm_90"), WidenOperands);
  EXPECT_EQ(modeOf("blockwise", "sm_89", "sm_90"), Blocks128);
  EXPECT_EQ(modeOf("mxfp8", "sm_90", "sm_120"), Mx);
}

} // namespace
} // namespace f8c::test
