/// Linear layers with row and block scales, through whichever scale mode the device has.

#include "runtime/hal/Backend.h"
#include "test/support/Blocks.h"
#include "test/support/LinearReference.h"
#include "test/support/RandomGraph.h"

#include <cmath>
#include <sstream>

namespace f8c::test {
namespace {

/// Each of the six uses, along the dimension that its GEMM contracts; none for high precision.
struct Recipe {
  const char *name, *text;
  std::array<std::optional<BlockCast>, 6> uses;
  bool roundsOnAGpu = false;
};

std::ostream &operator<<(std::ostream &out, const Recipe &recipe) { return out << recipe.name; }

constexpr BlockCast tensor{0, 0}, row{1, 0}, vector{1, 128}, square{128, 128}, mx{1, 32};
constexpr BlockCast anyVector{1, 128, false}, anySquare{128, 128, false};

constexpr std::array recipes = {
    Recipe{"rowwise", "rowwise", {row, row, row, row, row, row}},
    Recipe{"rowwise_with_gw_hp", "rowwise_with_gw_hp", {row, row, row, {}, tensor, {}}},
    Recipe{"blockwise", "blockwise", {vector, square, vector, vector, square, vector}},
    Recipe{"mxfp8", "mxfp8", {mx, mx, mx, mx, mx, mx}}};

Arrays unevenInputs(std::int64_t m, std::int64_t k, std::int64_t n, DType type = DType::BF16) {
  return {{"x", unevenArray({m, k}, 1, type)},
          {"w", unevenArray({n, k}, 2, type)},
          {"b", randomArray({n}, 3, 0.01F, type)},
          {"y.grad", unevenArray({m, n}, 4, type)}};
}

/// Only sm_90 has them, from cuBLASLt 12.9 on.
bool hasBlockScalesOfF32() {
  int major = 0, minor = 0;
  char dot = 0;
  for (const auto &[library, version] : runtime::findCudaLibraries())
    if (library == "cuBLASLt")
      std::istringstream(version) >> major >> dot >> minor;
  return testDevice().target() == "sm_90" && std::pair(major, minor) >= std::pair(12, 9);
}

void expectRecipe(Model &model, const Recipe &recipe, Arrays in) {
  auto seen = [&](std::size_t use) {
    const Array &value = in[std::array{"x", "w", "y.grad"}.at(use % 3)];
    const std::optional<BlockCast> &cast = recipe.uses.at(use);
    return cast ? castReference(value, use < 3 ? *cast : cast->transposed()).seen : uncast(value);
  };
  // A GPU rounds to bf16 first unless it can apply a block's scale that is no power of two.
  const bool rounds = recipe.roundsOnAGpu && testsAGpu() && !hasBlockScalesOfF32();
  expectStep(model, in,
             {seen(0), seen(1), seen(2), seen(3), seen(4), seen(5), rounds ? 0x1p-8 : 0});
}

class Preset : public testing::TestWithParam<Recipe> {};

// Each model's first call dirties its scratch memory, and so the padding of its data and scales.
TEST_P(Preset, NoSizeNeedBeAMultipleOfAnything) {
  for (const auto &[k, n] : {std::pair{1, 1}, {160, 160}, {131, 530}}) {
    Model model(linearText(k, n, GetParam().text));
    Arrays poison = linearInputs(270, k, n);
    for (auto &[name, array] : poison)
      std::ranges::fill(array.values, NAN);
    model.step(poison);
    for (const int m : {1, 17, k == 160 ? 256 : 130})
      expectRecipe(model, GetParam(), unevenInputs(m, k, n));
  }
}

TEST_P(Preset, AWeightMayBeStoredTransposed) {
  Model model(withTransposedWeights(linearText(131, 530, GetParam().text)));
  model.transposed = {"w", "w.grad"};
  expectRecipe(model, GetParam(), unevenInputs(130, 131, 530));
}

TEST_P(Preset, RowsWiderThanATile) {
  Model model(linearText(4200, 3, GetParam().text));
  expectRecipe(model, GetParam(), unevenInputs(35, 4200, 3));
}

TEST_P(Preset, AnEmptyBatchGivesZeroGradients) {
  Arrays out = Model(linearText(160, 160, GetParam().text)).step(linearInputs(0, 160, 160));
  EXPECT_EQ(out["y"].shape, Shape({0, 160}));
  EXPECT_EQ(out["w.grad"].values, Values(std::size_t{160} * 160, 0));
}

TEST_P(Preset, ANanReachesTheOutputFromEveryPosition) {
  Model model(linearText(160, 160, GetParam().text));
  Arrays in = linearInputs(160, 160, 160);
  in["x"] = filledArray({160, 160}, 1);
  for (std::size_t row = 0; row < 160; ++row)
    in["x"].values[row * 161] = NAN;
  EXPECT_THAT(model.infer(in)["y"].values, testing::Each(testing::IsNan()));
}

TEST_P(Preset, BlocksOfZerosGiveZerosAndAnInfinityGivesNan) {
  Model model(linearText(160, 160, GetParam().text));
  Arrays in = unevenInputs(160, 160, 160);
  std::fill_n(in["x"].values.begin(), 130 * 160, 0);
  std::fill_n(in["w"].values.begin(), 130 * 160, 0);
  expectRecipe(model, GetParam(), in);

  in["y.grad"].values.back() = INFINITY;
  Arrays out = model.step(in);
  EXPECT_TRUE(std::isnan(out["x.grad"].values.back()));
  EXPECT_FALSE(std::isfinite(out["w.grad"].values.back()));
  EXPECT_TRUE(std::isnormal(out["x.grad"].values.front()));
}

// Where the library takes block scales, a ragged token count goes through a product in the
// workspace.
TEST_P(Preset, NoTokenCountWithinAReservationAllocates) {
  const auto counts = std::make_shared<Counts>();
  Model model(compileForDevice(linearText(160, 160, GetParam().text)), watchedDevice(counts));
  model.tensorDevice = watchedDevice();
  model.infer(linearInputs(0, 160, 160));
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the call above made it.
  model.layer->reserve({.tokens = 64});
  const int before = counts->allocations;
  for (const int m : {64, 63, 1})
    expectRecipe(model, GetParam(), unevenInputs(m, 160, 160));
  EXPECT_EQ(counts->allocations, before);
}

TEST_P(Preset, GradientsAddUpInsideTheGemm) {
  const Device device = watchedDevice();
  Model model(
      linearText(160, 160, GetParam().text + std::string(", gemm_grad_weight = <dtype = f32>")));
  Arrays in = unevenInputs(40, 160, 160), once = model.step(in);
  auto upload = [&](const char *name) { return toDevice(device, DType::BF16, in[name]); };
  const Tensor x = upload("x"), w = upload("w"), b = upload("b"), dy = upload("y.grad"),
               y = upload("y.grad");
  const Tensor dw = toDevice(device, DType::F32, once["w.grad"]);
  Context context(device);
  Layer layer(context, "layer", model.module, {{"w", w, {dw, true}}, {"b", b}});
  layer.backward(layer.forward({x}, {y}), {dy}, {});
  for (float &value : once["w.grad"].values)
    value *= 2;
  EXPECT_EQ(dw.read(), once["w.grad"].values);
}

// The pieces of the packed gradient begin on a block's edge under one preset and inside one under
// another.
TEST_P(Preset, FusesWithNormsActivationsAndSplits) {
  for (const auto &[block, d, h] :
       {std::tuple{Block::Llama, 600, 48}, {Block::PackedGeglu, 40, 160}}) {
    const std::string text =
        blockText(block, d, GetParam().name == std::string("blockwise") && h > 128 ? 256 : h);
    Model fused(text, {.recipe = GetParam().text}),
        unfused(text, {.recipe = GetParam().text, .fuse = false});
    const Arrays inputs = randomInputs(fused.module, 135, 1), got = fused.step(inputs);
    EXPECT_TRUE(std::isnormal(amaxReference(got.at("x.grad").values)));
    EXPECT_TRUE(sameBits(got, unfused.step(inputs))) << text;
  }
}

INSTANTIATE_TEST_SUITE_P(Recipes, Preset, testing::ValuesIn(recipes),
                         [](const auto &info) { return info.param.name; });

TEST(Recipes, EachGemmMayHaveAGranularityOfItsOwn) {
  const Recipe recipe{
      "",
      R"(mxfp8, input = <granularity = tensor, power_of_two = true>, weight = <granularity = row>,
      weight_for_grad_input = <granularity = mx32>, grad_output = <dtype = f8E5M2>,
      input_for_grad_weight = <granularity = block1x128>,
      grad_output_for_grad_weight = <granularity = block128x128, power_of_two = true, margin = 3>)",
      {tensor, BlockCast{1, 0, false}, BlockCast{1, 32, true, DType::F8E5M2}, vector, mx,
       BlockCast{128, 128, true, DType::F8E5M2, 3}}};
  Model model(linearText(150, 140, recipe.text, DType::F16));
  expectRecipe(model, recipe, unevenInputs(135, 150, 140, DType::F16));
}

TEST(Recipes, AHugeRowTimesATinyRowStaysFinite) {
  Model model(linearText(160, 160, "rowwise"));
  // On sm_90 the weight's scale multiplies the sum first; docs/numerics.md states the limit.
  const float hugeWeight = testDevice().target() == "sm_90" ? 0x1p90F : 0x1p125F;
  for (const auto &[x, w] : {std::pair{0x1p125F, 0x1p-30F}, {0x1p-30F, hugeWeight}}) {
    const Arrays in = {{"x", filledArray({2, 160}, x)},
                       {"w", filledArray({160, 160}, w)},
                       {"b", filledArray({160}, 0)}};
    EXPECT_THAT(model.infer(in).at("y").values, testing::Each(160 * (x * w)));
  }
}

TEST(Recipes, BlockScalesNeedNotBePowersOfTwo) {
  const Recipe recipe{"",
                      "blockwise, input = <power_of_two = false>, weight = <power_of_two = false>",
                      {anyVector, anySquare, vector, anyVector, anySquare, vector},
                      true};
  Model model(linearText(150, 140, recipe.text, DType::F32));
  expectRecipe(model, recipe, unevenInputs(135, 150, 140, DType::F32));
}

} // namespace
} // namespace f8c::test
