#include "compiler/driver/Compile.h"
#include "lib/io/Artifact.h"
#include "lib/support/Internal.h"
#include "test/support/Blocks.h"
#include "test/support/Model.h"
#include "test/support/RandomGraph.h"

namespace f8c::test {
namespace {

struct TilingCase {
  std::string text;
  std::string recipe = {};
  std::int64_t rows = 135;
  /// Each is in the source of some tiling for a GPU with clusters, and not in that of some other.
  std::vector<std::string> forms = {};
};

void expectEveryTilingAlike(const TilingCase &test) {
  const std::string target = testDevice().target();
  Model usual(test.text, {.recipe = test.recipe});
  const Arrays inputs = randomInputs(usual.module, test.rows, 1), expected = usual.step(inputs);
  std::set<std::string> codes = {usual.module.toBytes()};
  std::vector<std::string> sources = {artifactOf(usual.module).targets.at(0).source};
  for (int tiling = 1; tiling < compiler::countTilings(target); ++tiling) {
    Model other(compiler::compileTiled({test.text}, {target}, {.recipe = test.recipe},
                                       [&](const std::string &) { return tiling; }));
    if (codes.insert(other.module.toBytes()).second) {
      EXPECT_TRUE(sameBits(other.step(inputs), expected)) << "tiling " << tiling;
    }
    sources.push_back(artifactOf(other.module).targets.at(0).source);
  }
  if (test.forms.empty()) {
    EXPECT_GT(codes.size(), 1);
  }
  if (!testsAGpu() || target == "sm_89")
    return;
  for (const std::string &form : test.forms) {
    const auto count = std::ranges::count_if(
        sources, [&](const std::string &source) { return source.find(form) != std::string::npos; });
    EXPECT_TRUE(count > 0 && count < std::ssize(sources)) << form << " is in " << count;
  }
}

TEST(Tiling, ChangesNoBitOfNormsAndSums) {
  expectEveryTilingAlike({blockText(Block::Gpt2, 40, 1100)});
}

TEST(Tiling, ChangesNoBitOfCastsByRowOrBlock) {
  for (const char *recipe : {"rowwise", "blockwise", "mxfp8"}) {
    SCOPED_TRACE(recipe);
    expectEveryTilingAlike({linearText(1100, 40, recipe)});
  }
}

// In f32, so that no rounding hides another order of additions. The blocks of a band have one tile
// each and then several, and the last norm's rows are wide enough for a cluster to share too.
TEST(Tiling, ChangesNoBitOfRowSumsThatAClusterShares) {
  const std::string text = R"(
    !a = tensor<?x1104xf32>
    !b = tensor<?x11920xf32>
    func.func @norms(%a: !a, %b: !b) -> (!a, !b) {
      %gain_a = f8.param "gain_a" : tensor<1104xf32>
      %gain_b = f8.param "gain_b" : tensor<11920xf32>
      %n = f8.layer_norm %a, %gain_a {eps = 1.0e-5} : (!a, tensor<1104xf32>) -> !a
      %m = f8.rms_norm %b, %gain_b {eps = 1.0e-5} : (!b, tensor<11920xf32>) -> !b
      return %n, %m : !a, !b
    })";
  expectEveryTilingAlike({.text = text,
                          .rows = 37,
                          .forms = {"Band, 32, Cluster<3>", "Band, 32, Cluster<8>",
                                    "Rows, 256, Cluster<3>", "Span::Strip, 1>"}});
}

// The weights would take clusters of 3 and of 8 blocks, and share a launch. The input's last
// cluster goes on to rows of padding.
TEST(Tiling, ChangesNoBitOfRowAmaxesThatAClusterShares) {
  const std::string text = R"(
    !a = tensor<?x1104xbf16>
    !b = tensor<?x11920xbf16>
    !y = tensor<?x16xbf16>
    func.func @casts(%a: !a, %b: !b) -> (!y, !y) {
      %v = f8.param "v" : tensor<16x1104xbf16>
      %w = f8.param "w" : tensor<16x11920xbf16>
      %y = f8.linear %a, %v : (!a, tensor<16x1104xbf16>) -> !y
      %z = f8.linear %b, %w : (!b, tensor<16x11920xbf16>) -> !y
      return %y, %z : !y, !y
    })";
  expectEveryTilingAlike({.text = text,
                          .recipe = "rowwise_with_gw_hp",
                          .rows = 6,
                          .forms = {"11920, Span::Band, 32, Cluster<2>", "Rows, 256, Cluster<3>"}});
}

// Two strips, with a whole group of tiles and some rows below it.
TEST(Tiling, ChangesNoBitOfATransposeInGroupedOrder) {
  expectEveryTilingAlike({.text = linearText(144, 16), .rows = 2200, .forms = {"inGroups<2>"}});
}

} // namespace
} // namespace f8c::test
