#include "lib/io/Dequantize.h"
#include "test/support/Model.h"

#include <fmt/ranges.h>

#include <cstring>
#include <numeric>

namespace f8c::test {
namespace {

using Sizes = std::vector<std::int64_t>;

std::int64_t productOf(const Sizes &sizes) {
  return std::reduce(sizes.begin(), sizes.end(), std::int64_t{1}, std::multiplies());
}

/// A checkpoint with the float8 weight "fc.weight", all of whose elements are 2.
class Float8Checkpoint {
public:
  explicit Float8Checkpoint(const Sizes &sizes = {2, 3}, const std::string &name = "fc.weight") {
    addBytes(name, "F8_E4M3", sizes, std::string(productOf(sizes), '\x40'));
  }

  Float8Checkpoint &addBytes(const std::string &name, const std::string &dtype, const Sizes &sizes,
                             const std::string &bytes) {
    header += fmt::format(R"({}"{}": {{"dtype": "{}", "shape": [{}], "data_offsets": [{}, {}]}})",
                          header.empty() ? "" : ",", name, dtype, fmt::join(sizes, ","),
                          data.size(), data.size() + bytes.size());
    data += bytes;
    return *this;
  }

  /// The values are `first`, `first + 1` and so on.
  Float8Checkpoint &add(const std::string &name, const Sizes &sizes = {}, float first = 3) {
    std::vector<float> values(productOf(sizes));
    std::iota(values.begin(), values.end(), first);
    return addBytes(name, "F32", sizes,
                    {reinterpret_cast<const char *>(values.data()), values.size() * sizeof(float)});
  }

  LoadedTensor load(const std::set<std::string> &modelInputs = {}) const {
    const std::string text = "{" + header + "}";
    const std::uint64_t length = text.size();
    const MemoryFile file(std::string(reinterpret_cast<const char *>(&length), sizeof length) +
                          text + data);
    SafetensorsSet set({std::filesystem::path(file.path())});
    return loadDequantized(set, "fc.weight", DType::F32, modelInputs);
  }

  std::vector<float> values(const std::set<std::string> &modelInputs = {}) const {
    const LoadedTensor loaded = load(modelInputs);
    std::vector<float> floats(loaded.bytes.size() / sizeof(float));
    std::memcpy(floats.data(), loaded.bytes.data(), loaded.bytes.size());
    return floats;
  }

  auto loading() const {
    return [self = *this] { self.load(); };
  }

private:
  std::string header, data;
};

TEST(Dequantize, EachSpellingOfAScaleMultiplies) {
  const std::vector<float> expected(6, 6);
  for (const char *name : {"fc.weight_scale", "fc.weight_scale_inv", "fc.weight.scale_inv",
                           "fc.scale_inv", "fc.scale_weight", "fc.qscale_weight"}) {
    Float8Checkpoint checkpoint;
    checkpoint.add(name).add("fc.input_scale", {}, 5).add("fc2.weight_scale", {}, 7);
    EXPECT_EQ(checkpoint.values(), expected) << name;
    EXPECT_EQ(checkpoint.load().warning, "");
  }
  EXPECT_EQ(Float8Checkpoint().add("fc.scale", {1, 1}).values(), expected);
  EXPECT_EQ(Float8Checkpoint({2, 3}, "fc._weight_qdata").add("fc._weight_scale", {1, 1}).values(),
            expected);
}

TEST(Dequantize, EachElementGetsTheScaleOfItsBlock) {
  constexpr std::int64_t rows = 130, columns = 260;
  struct Case {
    Sizes grid;
    std::int64_t height, width;
  };
  for (const auto &[grid, height, width] : std::vector<Case>{{{1}, rows, columns},
                                                             {{rows}, 1, columns},
                                                             {{rows, 1}, 1, columns},
                                                             {{columns}, rows, 1},
                                                             {{1, columns}, rows, 1},
                                                             {{2, 3}, 128, 128},
                                                             {{rows, 3}, 1, 128},
                                                             {{rows, 9}, 1, 32}}) {
    std::vector<float> expected;
    for (std::int64_t row = 0; row < rows; ++row)
      for (std::int64_t column = 0; column < columns; ++column) {
        const std::int64_t block =
            (row / height * ((columns + width - 1) / width)) + (column / width);
        expected.push_back(static_cast<float>(2 * (3 + block)));
      }
    EXPECT_EQ(Float8Checkpoint({rows, columns}).add("fc.weight_scale", grid).values(), expected)
        << height << " x " << width;
  }
}

TEST(Dequantize, ATensorOfAnyRankIsScaled) {
  auto scaled = [](const Sizes &sizes, const Sizes &grid) {
    return Float8Checkpoint(sizes).add("fc.weight_scale", grid).values();
  };
  EXPECT_THAT(scaled({}, {}), testing::ElementsAre(6));
  EXPECT_THAT(scaled({2}, {1}), testing::ElementsAre(6, 6));
  EXPECT_THAT(scaled({2, 2}, {2}), testing::ElementsAre(6, 6, 8, 8));
  EXPECT_THAT(scaled({2, 2, 1}, {2}), testing::ElementsAre(6, 6, 8, 8));
  EXPECT_THAT(scaled({2, 2, 2}, {2, 1, 2}), testing::ElementsAre(6, 8, 6, 8, 10, 12, 10, 12));
}

TEST(Dequantize, E8M0ScalesAreExponents) {
  for (const char *dtype : {"F8_E8M0", "U8"}) {
    auto with = [&](const char *bytes) {
      return Float8Checkpoint({2, 1}).addBytes("fc.weight_scale", dtype, {2, 1}, bytes);
    };
    EXPECT_THAT(with("\x7d\x82").values(), testing::ElementsAre(0.5, 16));
    EXPECT_THAT(with("\x7d\xff").loading(), failsWith("positive finite values, but got nan"));
    EXPECT_THAT(with("\x7d").loading(), failsWith("expected 2 bytes, but got 1"));
  }
}

TEST(Dequantize, WhatCannotBeAppliedIsRefused) {
  auto with = [](const std::string &name, const Sizes &sizes = {}, float first = 3) {
    return Float8Checkpoint({256, 128}).add(name, sizes, first);
  };
  for (const Sizes &grid : {Sizes{1, 2}, {7}, {0}, {2, 1, 1}, {32, 16}})
    EXPECT_THAT(with("fc.weight_scale", grid).loading(), failsWith("does not fit [256, 128]"));
  EXPECT_THAT(with("fc.weight_scale", {}, -1).loading(), failsWith("positive finite"));
  EXPECT_THAT(with("fc.weight_scale").add("fc.weight_scale_inv").loading(),
              failsWith("could be its scale"));
  for (const char *name : {"fc.scale", "fc.weight.scale", "fc.weight_scales", "fc.w_scale"})
    EXPECT_THAT(with(name).loading(), failsWith("seems to be a scale of it")) << name;
  EXPECT_THAT(with("fc.weight_scale").add("fc.weight_scale_2").loading(),
              failsWith("'fc.weight_scale_2' seems to be a scale"));
  EXPECT_THAT(with("fc.weight_scale").add("fc.weight_zero_point").loading(),
              failsWith("zero point"));
  EXPECT_EQ(with("fc.weight_scale").add("fc.weight_zero_point", {}, 0).values().back(), 6);
}

TEST(Dequantize, AWeightThatStaysUnscaledGetsAWarning) {
  Float8Checkpoint checkpoint;
  checkpoint.add("fc.input_scale").add("fc.bias").add("fc.bias_scale");
  EXPECT_THAT(checkpoint.values(), testing::Each(2));
  EXPECT_THAT(checkpoint.load().warning, testing::HasSubstr("float8 with no scale"));
  checkpoint.add("fc.weight_scale");
  EXPECT_THAT(checkpoint.values({"fc.weight_scale"}), testing::Each(2));
  EXPECT_THAT(checkpoint.load({"fc.weight_scale"}).warning, testing::HasSubstr("the model takes"));
}

} // namespace
} // namespace f8c::test
