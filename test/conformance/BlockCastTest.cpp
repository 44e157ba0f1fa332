/// `f8.quantize` with a scale for each row or block, bit for bit.

#include "test/support/Model.h"

#include <fmt/ranges.h>

#include <cmath>

namespace f8c::test {
namespace {

constexpr std::array<std::tuple<const char *, std::int64_t, std::int64_t>, 4> granularities = {
    {{"row", 1, 0}, {"block1x128", 1, 128}, {"block128x128", 128, 128}, {"mx32", 1, 32}}};

/// Casts one input in every granularity. Each result is named after it.
class EveryGranularity {
public:
  EveryGranularity(std::int64_t columns, DType from, const BlockCast &keys)
      : keys(keys), model(textOf(columns, from)) {}

  Arrays expectExact(const Array &x) {
    Arrays out = model.infer({{"x", x}});
    for (const auto &[name, rows, columns] : granularities) {
      const BlockCastResult want =
          castReference(x, {rows, columns, keys.powerOfTwo, keys.type, keys.margin});
      const Array &scales = out[name + std::string(".scale")];
      EXPECT_EQ(scales.shape, want.scales.shape) << name;
      EXPECT_TRUE(sameBits(scales.values, want.scales.values))
          << name << ", " << x.shape[0] << " rows";
      EXPECT_TRUE(sameBits(out[name].values, want.cast.values))
          << name << ", " << x.shape[0] << " rows";
    }
    return out;
  }

private:
  std::string textOf(std::int64_t columns, DType from) const {
    std::vector<std::string> results, body, values, types;
    for (const auto &[name, rows, wide] : granularities) {
      const std::string grid =
          fmt::format("tensor<?x{}xf32>", wide == 0 ? 1 : (columns + wide - 1) / wide);
      results.push_back(
          fmt::format(R"(!q {{f8.name = "{0}"}}, {1} {{f8.name = "{0}.scale"}})", name, grid));
      body.push_back(
          fmt::format("%{0}:2 = f8.quantize %x {{cast = #f8.cast<granularity = {0}, dtype = {1}, "
                      "power_of_two = {2}, margin = {3}>}} : (!x) -> (!q, {4})",
                      name, nameOf(keys.type), keys.powerOfTwo, keys.margin, grid));
      values.push_back(fmt::format("%{0}#0, %{0}#1", name));
      types.push_back("!q, " + grid);
    }
    return fmt::format(R"(
      !x = tensor<?x{0}x{1}>
      !q = tensor<?x{0}x{2}>
      func.func @f(%x: !x {{f8.name = "x"}}) -> ({3}) {{
        {4}
        return {5} : {6}
      }})",
                       columns, nameOf(from), nameOf(keys.type), fmt::join(results, ", "),
                       fmt::join(body, "\n"), fmt::join(values, ", "), fmt::join(types, ", "));
  }

  BlockCast keys;
  Model model;
};

TEST(BlockCast, TheLastBlockMayBeShort) {
  for (const std::int64_t columns : {1, 301, 8360}) {
    EveryGranularity casts(columns, DType::BF16, {});
    for (const std::int64_t rows : {0, 1, columns < 1000 ? 257 : 35})
      casts.expectExact(unevenArray({rows, columns}, rows));
  }
}

TEST(BlockCast, EveryTypeMarginAndRounding) {
  EveryGranularity(
      301, DType::F32,
      {.rows = 0, .columns = 0, .powerOfTwo = false, .type = DType::F8E5M2, .margin = 2})
      .expectExact(unevenArray({140, 301}, 1, DType::F32));
  EveryGranularity(301, DType::F16, {.rows = 0, .columns = 0, .powerOfTwo = false})
      .expectExact(unevenArray({140, 301}, 2, DType::F16));
}

TEST(BlockCast, EveryBf16IsTheAmaxOfABlock) {
  EveryGranularity(1, DType::BF16, {}).expectExact(asMatrix(allValuesOf(DType::BF16), 1));
}

// Each block starts with its amax, so that the rest fall on every code and tie below it.
TEST(BlockCast, EveryBf16BelowAnAmaxRoundsOnce) {
  for (const DType type : {DType::F8E4M3FN, DType::F8E5M2}) {
    Values values;
    for (const float amax : {0x1p-110F, 3.5F, 0x1.fep127F})
      for (const float value : allValuesOf(DType::BF16))
        if (std::abs(value) <= amax && (value == 0 || std::abs(value) > amax * 0x1p-36)) {
          if (values.size() % 301 % 32 == 0)
            values.push_back(amax);
          values.push_back(value);
        }
    EveryGranularity(301, DType::BF16, {.rows = 0, .columns = 0, .type = type})
        .expectExact(asMatrix(values, 301));
  }
}

TEST(BlockCast, MxRoundsItsExponentUpEvenAmongSubnormals) {
  Array x = filledArray({0, 301}, 0);
  for (const float ratio : {0x1p-128F, 0x1p-127F, 0x1p-126F, 1.0F, 0x1p119F})
    for (const float amax : {std::nextafter(57344 * ratio, 0.0F), 57344 * ratio, 57345 * ratio})
      x.values.insert(x.values.end(), 301, std::min(amax, 3e38F));
  EveryGranularity(
      301, DType::F32,
      {.rows = 0, .columns = 0, .powerOfTwo = false, .type = DType::F8E5M2, .margin = 2})
      .expectExact(asMatrix(x.values, 301));
}

TEST(BlockCast, ZerosAndNonFiniteValuesStayInTheirOwnBlocks) {
  EveryGranularity casts(301, DType::BF16, {});
  Array x = unevenArray({270, 301}, 0);
  std::fill_n(x.values.begin() + (std::int64_t{128} * 301), 128 * 301, 0);
  // Each lane, thread and edge of a tile gets a NaN in some row.
  for (std::int64_t row = 0; row < 128; ++row)
    x.values[(row * 301) + (row * 7 % 128)] = NAN;
  x.values.back() = -INFINITY;
  Arrays out = casts.expectExact(x);
  EXPECT_TRUE(std::isnormal(out["row.scale"].values[200]));
  EXPECT_EQ(out["mx32.scale"].values[std::size_t{200} * 10], 0x1p127F);
  EXPECT_THAT(out["block128x128.scale"].values,
              testing::ElementsAre(testing::IsNan(), testing::Gt(0), testing::Gt(0), testing::Gt(0),
                                   testing::Gt(0), testing::Gt(0), testing::Gt(0), testing::Gt(0),
                                   testing::IsNan()));
}

TEST(BlockCast, AGridOfSquaresIsATensorLikeAnyOther) {
  Model model(R"(
    !x = tensor<?x130xbf16>
    !q = tensor<?x130xf8E4M3FN>
    !grid = tensor<?x2xf32>
    #squares = #f8.cast<granularity = block128x128, power_of_two = true>
    func.func @f(%x: !x {f8.name = "x"}, %a: !grid {f8.name = "a"}) -> (!grid {f8.name = "y"}) {
      %q:2 = f8.quantize %x {cast = #squares} : (!x) -> (!q, !grid)
      %again:2 = f8.quantize %x {cast = #squares} : (!x) -> (!q, !grid)
      %twice = arith.addf %q#1, %again#1 : !grid
      %y = arith.mulf %twice, %a : !grid
      return %y : !grid
    })");
  const Array x = unevenArray({300, 130}, 0);
  Arrays out =
      model.step({{"x", x}, {"a", filledArray({3, 2}, 0.5)}, {"y.grad", filledArray({3, 2}, 0.5)}});
  EXPECT_TRUE(sameBits(out["y"].values, castReference(x, {128, 128}).scales.values));
  EXPECT_TRUE(sameBits(out["a.grad"].values, out["y"].values));
  EXPECT_THAT([&] { model.infer({{"x", x}, {"a", filledArray({300, 2}, 1)}}); },
              failsWith("the scales of 300 rows to have 3 rows, but got 300"));
}

} // namespace
} // namespace f8c::test
