#include "test/support/Blocks.h"
#include "test/support/Model.h"
#include "test/support/RandomGraph.h"

#include <cmath>

namespace f8c::test {
namespace {

class RandomGraph : public testing::TestWithParam<unsigned> {};

TEST_P(RandomGraph, GivesTheSameBitsFusedAndUnfused) {
  const std::string text = randomGraph(GetParam());
  SCOPED_TRACE(text);
  Model fused(text), unfused(text, {.fuse = false});
  // The spread falls and rises, so that delayed scales are both too small and too large.
  unsigned seed = 0;
  for (const auto &[rows, spread] : {std::pair{131, 1.0F}, {1, 0.25F}, {0, 1.0F}, {260, 1.5F}}) {
    const Arrays inputs = randomInputs(fused.module, rows, ++seed, spread);
    const Arrays inferred = fused.infer(inputs);
    Arrays trained = fused.step(inputs);
    ASSERT_TRUE(sameBits(trained, unfused.step(inputs))) << rows << " rows";
    ASSERT_TRUE(sameBits(fused.state(), unfused.state())) << rows << " rows";
    std::erase_if(trained, [](const auto &entry) { return entry.first.ends_with(".grad"); });
    ASSERT_TRUE(sameBits(inferred, trained)) << rows << " rows";
  }

  // Leaving out gradients changes no other, and leaves the same casts idle in both.
  const Arrays inputs = randomInputs(fused.module, 40, 0, 2);
  Model all(fused.module), some(fused.module);
  for (const auto &[name, array] : inputs)
    if (++seed % 3 != 0)
      some.unwanted.insert(name);
  Arrays expected = all.step(inputs);
  for (const std::string &name : some.unwanted)
    expected.erase(name + ".grad");
  EXPECT_TRUE(sameBits(some.step(inputs), expected));
  fused.unwanted = unfused.unwanted = some.unwanted;
  EXPECT_TRUE(sameBits(fused.step(inputs), unfused.step(inputs)));
  EXPECT_TRUE(sameBits(fused.state(), unfused.state()));
}

INSTANTIATE_TEST_SUITE_P(Fusion, RandomGraph, testing::Range(0U, randomGraphCount()));

// A GPU multiplies and measures bf16 in pairs, which NVIDIA's assembler has got wrong.
TEST(Fusion, TheAmaxOfAProductIsFoundInEveryLaneWithEitherSign) {
  Model model(R"(
    !x = tensor<?x32xbf16>
    !q = tensor<?x32xf8E4M3FN>
    func.func @f(%x: !x {f8.name = "x"}, %y: !x {f8.name = "y"})
        -> (!q {f8.name = "q"}, tensor<f32> {f8.name = "scale"}) {
      %product = arith.mulf %x, %y : !x
      %q, %scale = f8.quantize %product {cast = #f8.cast<dtype = f8E4M3FN>}
          : (!x) -> (!q, tensor<f32>)
      return %q, %scale : !q, tensor<f32>
    })");
  for (int at = 0; at < 4 * 32; ++at)
    for (const float peak : {56.0F, -56.0F}) {
      Arrays inputs = {{"x", filledArray({4, 32}, 1)}, {"y", filledArray({4, 32}, 2)}};
      inputs["x"].values[at] = peak;
      ASSERT_EQ(model.infer(inputs).at("scale").values[0], 4) << peak << " at " << at;
    }
}

// Four blocks are enough for a running total to be stored, and for weights to share launches.
TEST(Fusion, StackedBlocksGiveTheSameBitsFusedAndUnfused) {
  for (const auto &[block, recipe, depth] : {std::tuple{Block::Llama, "delayed", 4},
                                             {Block::Gpt2, "tensorwise", 2},
                                             {Block::PackedGeglu, "delayed", 1}}) {
    const std::string text = blockText(block, 37, 144, depth);
    Model fused(text, {.recipe = recipe}), unfused(text, {.recipe = recipe, .fuse = false});
    for (const unsigned seed : {1, 2}) {
      const Arrays inputs = randomInputs(fused.module, 135, seed), got = fused.step(inputs);
      EXPECT_TRUE(std::isnormal(amaxReference(got.at("x.grad").values))) << text;
      EXPECT_TRUE(sameBits(got, unfused.step(inputs))) << text;
      EXPECT_TRUE(sameBits(fused.state(), unfused.state())) << text;
    }
  }
}

} // namespace
} // namespace f8c::test
