#include "runtime/hal/Backend.h"
#include "test/support/Model.h"

#include <cmath>

namespace f8c::test {
namespace {

constexpr DType e4m3 = DType::F8E4M3FN, e5m2 = DType::F8E5M2;

/// Not a multiple of any vector's width, so that whole vectors and tails both run.
constexpr std::int64_t oddColumns = 203;

/// Holds a dynamic cast of `x` to the reference, and returns its outputs.
Arrays expectDynamicCast(const Array &x, DType from, DType to = e4m3, int margin = 0,
                         bool powerOfTwo = false) {
  const std::string keys = fmt::format("margin = {}, power_of_two = {}", margin, powerOfTwo);
  Arrays out = Model(quantizeText(x.shape[1], from, to, keys)).infer({{"x", x}});
  const float scale = scaleReference(to, amaxReference(x.values), margin, powerOfTwo);
  EXPECT_TRUE(sameBits(out["scale"].values, {scale})) << keys;
  EXPECT_TRUE(sameBits(out["q"].values, castReference(to, x.values, scale))) << keys;
  return out;
}

double relativeError(const Array &x, Arrays cast) {
  double error = 0, size = 0;
  for (std::size_t i = 0; i < x.values.size(); ++i) {
    error += std::pow((cast["q"].values[i] / double{cast["scale"].values[0]}) - x.values[i], 2);
    size += std::pow(x.values[i], 2);
  }
  return std::sqrt(error / size);
}

class EveryValue : public testing::TestWithParam<std::tuple<DType, DType>> {
protected:
  const DType from = std::get<0>(GetParam()), to = std::get<1>(GetParam());
  /// f32 has too many values, so it takes those where rounding to float8 can go wrong.
  const Values all = from == DType::F32 ? valuesAroundTies(to) : allValuesOf(from);
};

TEST_P(EveryValue, CastsWithAStaticScale) {
  const Array x = asMatrix(all, oddColumns);
  for (float scale : {1.0F, 448.0F / 3, 1e-3F, 3e38F, 1e-40F}) {
    const std::string keys = fmt::format("scaling = static, scale = {:.9e}", scale);
    Arrays out = Model(quantizeText(oddColumns, from, to, keys)).infer({{"x", x}});
    EXPECT_TRUE(sameBits(out["scale"].values, {scale}));
    EXPECT_TRUE(sameBits(out["q"].values, castReference(to, x.values, scale))) << keys;
  }
}

TEST_P(EveryValue, CastsWithADynamicScale) {
  for (float amax : {3.4e38F, 3.0F}) {
    Values within = all;
    std::erase_if(within, [&](float value) { return !(std::abs(value) <= amax); });
    expectDynamicCast(asMatrix(within, oddColumns), from, to);
    expectDynamicCast(asMatrix(within, oddColumns), from, to, /*margin=*/2, /*powerOfTwo=*/true);
  }
}

// With the identity as dy, the weight's gradient is the transposed cast of x, element for element.
TEST_P(EveryValue, CastsTransposed) {
  Values finite = all;
  std::erase_if(finite, [](float value) { return !std::isfinite(value); });
  const Array x = asMatrix(finite, oddColumns);
  const std::int64_t rows = x.shape[0];
  const std::string recipe =
      fmt::format("tensorwise, input = <dtype = {}, scaling = static>, gemm_grad_weight = <dtype = "
                  "f32>, grad_output = <dtype = f8E4M3FN, scaling = static>",
                  nameOf(to));
  Arrays inputs = linearInputs(rows, oddColumns, rows);
  inputs["x"] = x;
  inputs["y.grad"] = identityMatrix(rows);
  EXPECT_EQ(Model(linearText(oddColumns, rows, recipe, from)).step(inputs)["w.grad"].values,
            castReference(to, x.values, 1));
}

INSTANTIATE_TEST_SUITE_P(Cast, EveryValue,
                         testing::Combine(testing::Values(DType::BF16, DType::F16, DType::F32),
                                          testing::Values(e4m3, e5m2)),
                         [](const auto &info) {
                           return fmt::format("{}_{}", nameOf(std::get<0>(info.param)),
                                              nameOf(std::get<1>(info.param)));
                         });

TEST(Cast, EveryFloat8ValueWidensExactly) {
  for (DType type : {e4m3, e5m2}) {
    Model model(fmt::format(R"(
      func.func @f(%x: tensor<4x64xf32>) -> tensor<4x64xf32> {{
        %q, %s = f8.quantize %x {{cast = #f8.cast<dtype = {0}, scaling = static>}}
            : (tensor<4x64xf32>) -> (tensor<4x64x{0}>, tensor<f32>)
        %y = arith.extf %q : tensor<4x64x{0}> to tensor<4x64xf32>
        return %y : tensor<4x64xf32>
      }})",
                            nameOf(type)));
    const Array x = asMatrix(allValuesOf(type), 64);
    EXPECT_TRUE(
        sameBits(model.infer({{"arg0", x}})["result0"].values, castReference(type, x.values, 1)));
  }
}

TEST(Cast, NanHasOneEncoding) {
  const Device device = watchedDevice();
  Context context(device);
  Layer layer(context, "cast",
              compileForDevice(quantizeText(4, DType::F32, e5m2, "scaling = static")), {});
  const Tensor q(device, e5m2, {1, 4}), scale(device, DType::F32, {});
  layer.infer({toDevice(device, DType::F32, {{1, 4}, {NAN, -NAN, INFINITY, -INFINITY}})},
              {q, scale});
  EXPECT_THAT(q.readBytes(), testing::Each(std::byte{0x7f}));
}

TEST(Scales, ZeroAmaxGivesZerosAndAFiniteScale) {
  Arrays out = expectDynamicCast(filledArray({3, 40}, 0), DType::BF16);
  EXPECT_THAT(out["q"].values, testing::Each(0));
  EXPECT_TRUE(std::isnormal(out["scale"].values[0]));

  Array zeroRow = randomArray({3, 40}, 1);
  std::fill_n(zeroRow.values.begin(), 40, 0);
  EXPECT_EQ(expectDynamicCast(zeroRow, DType::BF16)["q"].values[0], 0);
}

TEST(Scales, TinyAmaxKeepsTheScaleAndItsInverseFinite) {
  for (DType type : {DType::F32, DType::BF16}) {
    const float scale =
        expectDynamicCast(randomArray({3, 40}, 1, 3e-38F, type), type, e5m2)["scale"].values[0];
    EXPECT_TRUE(std::isnormal(scale) && std::isnormal(1 / scale));
  }
}

TEST(Scales, TheFloorSparesSmallGradients) {
  const Array large = randomArray({8, 40}, 1, 0.25F), small = randomArray({8, 40}, 1, 0x1p-32F);
  ASSERT_LT(amaxReference(small.values), 1e-9F);
  EXPECT_EQ(relativeError(small, expectDynamicCast(small, DType::BF16, e5m2)),
            relativeError(large, expectDynamicCast(large, DType::BF16, e5m2)));
}

TEST(Scales, HalfInputsMayHaveScalesBeyondHalf) {
  const Array x = randomArray({8, 40}, 1, 3e-4F, DType::F16);
  Arrays out = expectDynamicCast(x, DType::F16);
  EXPECT_GT(out["scale"].values[0], 65504);
  EXPECT_LT(relativeError(x, out), 0x1p-4); // Half of e4m3's step.
}

TEST(Scales, TheQuotientIsNotRoundedToTheInputType) {
  EXPECT_EQ(expectDynamicCast({{1, 3}, {3, -1.0078125F, 0.75F}}, DType::BF16)["scale"].values[0],
            448.0F / 3);
}

TEST(Scales, APowerOfTwoHalvesAsSoonAsTheAmaxPassesItsLimit) {
  Model model(quantizeText(1, DType::F32, e4m3, "power_of_two = true"));
  auto scaleFor = [&](float amax) {
    return model.infer({{"x", {{1, 1}, {amax}}}}).at("scale").values[0];
  };
  for (const float scale : {0x1p-118F, 0x1p-7F, 1.0F, 0x1p40F}) {
    EXPECT_EQ(scaleFor(std::nextafter(448 / scale, 0.0F)), scale);
    EXPECT_EQ(scaleFor(448 / scale), scale);
    EXPECT_EQ(scaleFor(std::nextafter(448 / scale, INFINITY)), scale / 2);
  }
}

TEST(NonFinite, NanReachesTheScaleFromEveryPosition) {
  for (DType type : {DType::BF16, DType::F16, DType::F32})
    for (const Shape &shape : {Shape{1, 32}, Shape{2, 75}}) {
      Model model(quantizeText(shape[1], type, e4m3));
      for (std::int64_t i = 0; i < shape.elements(); ++i) {
        Array x = filledArray(shape, 1);
        x.values[i] = i % 2 == 0 ? NAN : -NAN;
        Arrays out = model.infer({{"x", x}});
        EXPECT_THAT(out["scale"].values, testing::Each(testing::IsNan())) << i;
        EXPECT_THAT(out["q"].values, testing::Each(testing::IsNan())) << i;
      }
    }
}

TEST(NonFinite, InfinityGivesANanScale) {
  EXPECT_THAT(expectDynamicCast({{1, 2}, {1, -INFINITY}}, DType::BF16)["scale"].values[0],
              testing::IsNan());
}

TEST(NonFinite, FiniteOverflowSaturatesAndTheStateShowsIt) {
  const Arrays large = {{"x", {{1, 2}, {1000, -1000}}}};
  EXPECT_THAT(
      Model(quantizeText(2, DType::BF16, e4m3, "scaling = static")).infer(large)["q"].values,
      testing::ElementsAre(448, -448));

  Model delayed(quantizeText(2, DType::BF16, e4m3, "scaling = delayed, history = 2"));
  delayed.step({{"x", {{1, 2}, {448, 0}}}});
  EXPECT_THAT(delayed.step(large)["q"].values, testing::ElementsAre(448, -448));
  // An amax above the one that set the scale tells of clipping.
  EXPECT_THAT(delayed.state()["layer/quantize.0"].values, testing::ElementsAre(1000, 448));
}

TEST(Shapes, AnEmptyTensorStillGetsAScale) {
  expectDynamicCast(filledArray({0, 40}, 0), DType::BF16);
}

TEST(Shapes, OffsetsPastTwoToThe31) {
  constexpr std::int64_t rows = 65552, columns = 32768, last = (rows - 1) * columns;
  const Device device = testDevice();
  const Tensor x(device, DType::BF16, {rows, columns}), q(device, e4m3, {rows, columns});
  const Tensor scale(device, DType::F32, {});
  const Array lastRow = randomArray({columns}, 1);
  const std::vector<std::byte> bytes = toDevice(device, DType::BF16, lastRow).readBytes();
  backendOf(device).zero(x.view().data, last * 2, nullptr);
  backendOf(device).upload(static_cast<char *>(x.view().data) + (last * 2), bytes.data(),
                           bytes.size(), nullptr);

  Context context(device);
  Layer(context, "cast", compileForDevice(quantizeText(columns, DType::BF16, e4m3)), {})
      .infer({x}, {q, scale});
  const float expected = scaleReference(e4m3, amaxReference(lastRow.values));
  EXPECT_EQ(scale.read()[0], expected);
  const Tensor tail(device, e4m3, {columns});
  backendOf(device).copy(
      {tail.view().data, e4m3, {columns}, device.id(), {1}},
      {static_cast<char *>(q.view().data) + last, e4m3, {columns}, device.id(), {1}}, nullptr);
  EXPECT_TRUE(sameBits(tail.read(), castReference(e4m3, lastRow.values, expected)));
}

} // namespace
} // namespace f8c::test
