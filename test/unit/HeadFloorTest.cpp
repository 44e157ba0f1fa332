/// The bytes, memory and FLOPs of RoPE and of the loss, at the sizes of Llama 3 and Qwen3.
/// FloorTest.cpp says how a floor is counted.

#include "compiler/driver/Explain.h"
#include "lib/support/Config.h"
#include "runtime/report/StepAnalysis.h"
#include "test/support/Rope.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

namespace f8c::test {
namespace {

constexpr std::int64_t tokens = 8192;

runtime::StepAnalysis analyze(const std::string &text, const std::string &recipe,
                              std::int64_t count, Checkpoint policy = Checkpoint::None) {
  const std::string gpu = recipe == "mxfp8" ? "sm_100" : "sm_90";
  const compiler::Explanation explained =
      compiler::explain({text}, F8C_CUDA ? gpu : "cpu", {.recipe = recipe}, count);
  return {explained.plan, explained.dims, {.memory = {.checkpoint = policy}}};
}

double totalOf(const runtime::StepAnalysis &analysis, std::string_view kind,
               std::int64_t StepReport::*figure) {
  double total = 0;
  for (const StepReport &step : analysis.steps)
    total += step.kind == kind ? static_cast<double>(step.*figure) : 0;
  return total;
}

double bytesForEachToken(const std::string &text, const std::string &recipe) {
  auto bytesAt = [&](std::int64_t count) {
    return totalOf(analyze(text, recipe, count), "kernel", &StepReport::bytes);
  };
  return (bytesAt(2 * tokens) - bytesAt(tokens)) / tokens;
}

TEST(Floors, RopeAndHeadNormsRideOnOnePassAndOnTheCastOfTheGradient) {
  constexpr std::int64_t heads = 32, size = 128;
  for (const std::string recipe : {"delayed", "tensorwise", "rowwise", "blockwise", "mxfp8"})
    for (const bool isInterleaved : {false, true})
      for (const bool hasNorm : {false, true}) {
        const std::int64_t passes = recipe == "tensorwise" || recipe == "rowwise" ? 2 : 1;
        // The cast of x; RoPE; and the cast of the gradient, for which a norm reads its input.
        const std::int64_t ofGradient = passes * (hasNorm ? 4 : 2);
        const std::int64_t floor = (((2 * passes) + 2 + 4 + ofGradient + 2) * heads * size) +
                                   ((1 + passes) * 2 * 2 * size);
        const std::string text = ropeText({heads, size, isInterleaved, hasNorm}, recipe);
        const double ratio = bytesForEachToken(text, recipe) / static_cast<double>(floor);
        EXPECT_THAT(ratio, testing::AllOf(testing::Ge(1), testing::Le(F8C_CUDA ? 1.03 : 1.05)))
            << recipe << "\n"
            << text;
      }
}

// Forward reads the heads once more, and backward reads them and their gradient once more.
TEST(Floors, ANormOfAnotherSizeAddsOnlyAPassForItsSums) {
  for (const std::int64_t size : {96, 256}) {
    constexpr std::int64_t heads = 16;
    const std::int64_t floor = ((4 + 4 + 6 + 2 + 4) * heads * size) + (3 * 2 * 2 * size);
    const std::string text = ropeText({heads, size}, "delayed");
    EXPECT_THAT(bytesForEachToken(text, "delayed") / static_cast<double>(floor),
                testing::AllOf(testing::Ge(1), testing::Le(1.03)))
        << size;
  }
}

TEST(Floors, ATokenAddsLittleToTheLossAndItsStepHasThreeGemms) {
  const std::string text = R"(
    !x = tensor<?x4096xbf16>
    !w = tensor<128256x4096xbf16>
    func.func @head(%x: !x, %labels: tensor<?xi64>) -> tensor<f32> {
      %w = f8.param "w" : !w
      %loss = f8.linear_cross_entropy %x, %w, %labels : (!x, !w, tensor<?xi64>) -> tensor<f32>
      return %loss : tensor<f32>
    })";
  for (const std::string recipe :
       {"none", "delayed", "tensorwise", "rowwise", "blockwise", "mxfp8"})
    for (const Checkpoint policy : {Checkpoint::None, Checkpoint::Full}) {
      constexpr std::int64_t more = 3 * tokens;
      const runtime::StepAnalysis few = analyze(text, recipe, tokens + 16, policy),
                                  many = analyze(text, recipe, tokens + 16 + more, policy);
      // The tape has the gradient of x, and no more than a few numbers for each token.
      EXPECT_THAT((many.frontier.front().peakBytes - few.frontier.front().peakBytes) / more,
                  testing::AllOf(testing::Ge(2 * 4096), testing::Le((2 * 4096) + 16)))
          << recipe;
      EXPECT_EQ(totalOf(few, "gemm", &StepReport::flops), 3.0 * 2 * (tokens + 16) * 4096 * 128256)
          << recipe;
    }
}

} // namespace
} // namespace f8c::test
