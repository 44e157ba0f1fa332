#include "compiler/Compile.h"
#include "lib/Artifact.h"
#include "test/support/Blocks.h"
#include "test/support/Model.h"
#include "test/support/RandomGraph.h"

namespace f8c::test {
namespace {

void expectEveryTilingAlike(const std::string &text) {
  const std::string target = testDevice().target();
  Model usual(text);
  const Arrays inputs = randomInputs(usual.module, 135, 1), expected = usual.step(inputs);
  std::set<std::string> codes = {usual.module.toBytes()};
  for (int tiling = 1; tiling < countTilings(target); ++tiling) {
    Model other(compileTiled({text}, {target}, {}, [&](const std::string &) { return tiling; }));
    EXPECT_TRUE(sameBits(other.step(inputs), expected)) << "tiling " << tiling;
    codes.insert(other.module.toBytes());
  }
  EXPECT_GT(codes.size(), 1);
}

TEST(Tiling, ChangesNoBitOfNormsAndSums) {
  expectEveryTilingAlike(blockText(Block::Gpt2, 40, 1100));
}

TEST(Tiling, ChangesNoBitOfCastsByRowOrBlock) {
  for (const char *recipe : {"rowwise", "blockwise", "mxfp8"}) {
    SCOPED_TRACE(recipe);
    expectEveryTilingAlike(linearText(1100, 40, recipe));
  }
}

} // namespace
} // namespace f8c::test
