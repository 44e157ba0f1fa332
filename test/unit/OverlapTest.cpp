#include "runtime/alias/ViewIndex.h"

#include <gmock/gmock.h>

#include <random>
#include <set>

namespace f8c::runtime {
namespace {

/// Every byte of a view, once for each element that has it.
std::multiset<const std::byte *> bytesOf(const TensorView &view) {
  std::multiset<const std::byte *> bytes;
  const auto size = static_cast<std::int64_t>(sizeOf(view.dtype));
  for (std::int64_t element = 0; element < view.shape.elements(); ++element) {
    std::int64_t offset = 0, rest = element;
    for (std::size_t axis = 0; axis < view.shape.rank(); rest /= view.shape[axis++])
      offset += rest % view.shape[axis] * view.strides[axis] * size;
    for (std::int64_t byte = 0; byte < size; ++byte)
      bytes.insert(static_cast<const std::byte *>(view.data) + offset + byte);
  }
  return bytes;
}

class Overlap : public testing::Test {
protected:
  TensorView randomView() {
    auto between = [&](int low, int high) {
      return std::uniform_int_distribution(low, high)(random);
    };
    TensorView view{.dtype = static_cast<DType>(between(0, 3))};
    view.data = &memory.at(1024 + (between(0, 24) * sizeOf(view.dtype)));
    for (int axis = between(0, 3); axis > 0; --axis) {
      view.shape.append(between(0, 20) == 0 ? 0 : between(1, 4));
      view.strides.append(between(-12, 12));
    }
    return view;
  }

  std::array<std::byte, 2048> memory{};
  std::mt19937 random{22}; // NOLINT(bugprone-random-generator-seed): tests repeat.
};

TEST_F(Overlap, AgreesWithAListOfAllBytes) {
  int overlapping = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    const TensorView a = randomView(), b = randomView();
    const auto ofA = bytesOf(a), ofB = bytesOf(b);
    const bool expected = std::ranges::any_of(ofA, [&](auto *byte) { return ofB.contains(byte); });
    ASSERT_EQ(overlap(a, b), expected) << trial;
    ASSERT_EQ(overlapsItself(a), std::ranges::adjacent_find(ofA) != ofA.end()) << trial;
    overlapping += expected ? 1 : 0;
  }
  EXPECT_THAT(overlapping, testing::AllOf(testing::Gt(500), testing::Lt(4500)));
}

TEST_F(Overlap, TellsTheColumnsOfAHugeMatrixApart) {
  const TensorView whole{.data = memory.data(), .dtype = DType::BF16, .shape = {64, 1 << 20, 6144}};
  EXPECT_FALSE(overlap(slice(whole, 2, 0, 4096), slice(whole, 2, 4096, 1024)));
  EXPECT_TRUE(overlap(slice(whole, 2, 0, 4097), slice(whole, 2, 4096, 1024)));
  EXPECT_FALSE(overlapsItself(slice(whole, 2, 1, 4096)));
  TensorView onGpu = whole;
  onGpu.device.kind = DeviceKind::Cuda;
  EXPECT_FALSE(overlap(whole, onGpu));
}

TEST_F(Overlap, AnIndexFindsWhatAScanDoes) {
  ViewIndex<std::size_t> index;
  std::vector<TensorView> views;
  for (std::size_t tag = 0; tag < 200; ++tag) {
    const auto entry = index.add(views.emplace_back(randomView()), tag);
    if (tag % 3 == 0) {
      index.remove(entry);
      views.back() = {};
    }
    const TensorView sought = randomView();
    std::set<std::size_t> found, expected;
    index.forEachOverlapping(sought, [&](std::size_t each) { found.insert(each); });
    for (std::size_t each = 0; each < views.size(); ++each)
      if (overlap(views[each], sought))
        expected.insert(each);
    ASSERT_EQ(found, expected) << tag;
  }
}

} // namespace
} // namespace f8c::runtime
