#include "lib/numerics/Formats.h"
#include "test/support/Model.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace f8c::test {
namespace {

TEST(Formats, WidenEveryCodeExactly) {
  std::vector<std::uint16_t> halves(1 << 16);
  std::vector<std::uint8_t> bytes(1 << 8);
  std::iota(halves.begin(), halves.end(), 0);
  std::iota(bytes.begin(), bytes.end(), 0);
  for (DType type : {DType::BF16, DType::F16, DType::F8E4M3FN, DType::F8E5M2}) {
    Values wide(isFloat8(type) ? bytes.size() : halves.size());
    widen(type, isFloat8(type) ? static_cast<void *>(bytes.data()) : halves.data(), wide.data(),
          wide.size());
    EXPECT_TRUE(sameBits(wide, allValuesOf(type))) << nameOf(type);
  }
}

TEST(Formats, NarrowRoundsToNearestEvenAroundEveryTie) {
  for (DType type : {DType::BF16, DType::F16}) {
    const Values inputs = valuesAroundTies(type);
    std::vector<std::uint16_t> codes(inputs.size());
    narrow(type, inputs.data(), codes.data(), inputs.size());
    Values got, want;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      got.push_back(decodeReference(type, codes[i]));
      want.push_back(roundReference(type, inputs[i]));
    }
    EXPECT_TRUE(sameBits(got, want)) << nameOf(type);
  }
}

TEST(Formats, TheTableAgreesWithTheReference) {
  for (DType type : {DType::BF16, DType::F16, DType::F8E4M3FN, DType::F8E5M2}) {
    const NumberFormat &format = formatOf(type);
    Values values = allValuesOf(type);
    EXPECT_EQ(values.size(), 1U << format.bits()) << format.name;
    EXPECT_EQ(decodeReference(type, format.bias() << format.mantissaBits), 1) << format.name;
    EXPECT_EQ(std::ranges::count(values, INFINITY), format.hasInfinity ? 1 : 0) << format.name;
    std::erase_if(values, [](float value) { return !std::isfinite(value); });
    EXPECT_EQ(std::ranges::max(values), format.largest) << format.name;
  }
}

TEST(Formats, TheReferenceGivesPublishedValues) {
  EXPECT_EQ(decodeReference(DType::F8E4M3FN, 0x7e), 448);
  EXPECT_EQ(decodeReference(DType::F8E5M2, 0x7b), 57344);
  EXPECT_EQ(decodeReference(DType::F16, 0x7bff), 65504);
  EXPECT_EQ(roundReference(DType::F8E4M3FN, 17), 16);
  EXPECT_EQ(roundReference(DType::F8E4M3FN, 19), 20);
  EXPECT_EQ(roundReference(DType::F8E4M3FN, 0x1p-10), 0);
  EXPECT_EQ(roundReference(DType::F16, 65520), INFINITY);
}

} // namespace
} // namespace f8c::test
