/// A device's copy between strided views, against a loop over the elements.

#include "lib/support/Internal.h"
#include "lib/support/Shape.h"
#include "runtime/hal/Backend.h"
#include "test/support/Model.h"

#include <fmt/ranges.h>

#include <numeric>
#include <random>

namespace f8c::test {
namespace {

/// Where a view's elements lie in a buffer that just holds them, after `margin` others.
struct Placement {
  Shape strides;
  std::int64_t margin = 0;
};

struct CopyCase {
  Shape shape;
  Placement to, from;
};

/// The position in its buffer of each element, in row-major order.
std::vector<std::int64_t> positionsOf(const Shape &shape, const Placement &placement) {
  std::vector<std::int64_t> positions = {0};
  for (std::size_t axis = 0; axis < shape.rank(); ++axis)
    for (const std::int64_t outer : std::exchange(positions, {}))
      for (std::int64_t i = 0; i < shape[axis]; ++i)
        positions.push_back(outer + (i * placement.strides[axis]));
  const std::int64_t first = std::ranges::min(positions);
  for (std::int64_t &position : positions)
    position += placement.margin - first;
  return positions;
}

/// Random bytes on the device, with a view of some of them.
struct RandomBuffer {
  RandomBuffer(runtime::Backend &backend, DType type, const Shape &shape,
               const Placement &placement, std::mt19937 &random)
      : positions(positionsOf(shape, placement)),
        bytes((std::ranges::max(positions) + 1) * sizeOf(type)),
        memory(backend.allocate(bytes.size())),
        view{static_cast<char *>(memory.get()) + (positions.front() * sizeOf(type)), type, shape,
             backend.id(), placement.strides} {
    std::ranges::generate(bytes, [&] { return static_cast<char>(random()); });
    backend.upload(memory.get(), bytes.data(), bytes.size(), nullptr);
  }

  std::vector<std::int64_t> positions;
  std::vector<char> bytes;
  runtime::DeviceMemory memory;
  TensorView view;
};

class Copies : public testing::Test {
protected:
  /// In elements of every size. The bytes between those of the destination must not change.
  void expectCopied(const CopyCase &test) {
    for (const DType type : {DType::F8E4M3FN, DType::BF16, DType::F32, DType::I64}) {
      RandomBuffer to(backend, type, test.shape, test.to, random);
      const RandomBuffer from(backend, type, test.shape, test.from, random);
      backend.copy(to.view, from.view, nullptr);

      const std::size_t size = sizeOf(type);
      for (std::size_t i = 0; i < to.positions.size(); ++i)
        std::copy_n(&from.bytes[from.positions[i] * size], size, &to.bytes[to.positions[i] * size]);
      std::vector<char> got(to.bytes.size());
      backend.download(got.data(), to.memory.get(), got.size(), nullptr);
      EXPECT_TRUE(got == to.bytes)
          << fmt::format("{} {} from strides ({}) to ({})", nameOf(type), toString(test.shape),
                         fmt::join(test.from.strides, ", "), fmt::join(test.to.strides, ", "));
    }
  }

  /// The axes in any order, some of them reversed or with gaps, and in a source some broadcast.
  Placement randomPlacement(const Shape &shape, bool isSource) {
    std::vector<std::size_t> order(shape.rank());
    std::iota(order.rbegin(), order.rend(), 0);
    if (oneIn(2))
      std::ranges::shuffle(order, random);
    Placement placement = {.strides = shape, .margin = oneIn(4) ? 1 : 0};
    std::int64_t stride = 1;
    for (const std::size_t axis : order) {
      stride += oneIn(6) ? 1 : 0;
      placement.strides[axis] = isSource && oneIn(6) ? 0 : stride * (oneIn(8) ? -1 : 1);
      stride *= shape[axis];
    }
    return placement;
  }

  bool oneIn(unsigned count) { return random() % count == 0; }

  const Device device = testDevice();
  runtime::Backend &backend = backendOf(device);
  std::mt19937 random{0}; // NOLINT(bugprone-random-generator-seed): tests repeat.
};

TEST_F(Copies, MoveRowsOfAnyLengthAndAlignment) {
  for (const std::int64_t columns : {1, 3, 48, 300, 4100})
    for (const std::int64_t margin : {0, 1}) {
      const std::int64_t rows = 2 + (5000 / columns);
      expectCopied({{rows, columns}, {{columns, 1}}, {{columns + 16, 1}, margin}});
    }
}

TEST_F(Copies, TransposeInEitherDirection) {
  expectCopied({{130, 70}, {{70, 1}}, {{1, 130}}});
  expectCopied({{130, 70}, {{1, 131}, 1}, {{70, 1}}});
  expectCopied({{9, 3, 65}, {{195, 65, 1}}, {{-1, 585, 9}}});
}

TEST_F(Copies, BroadcastAValueARowOrAColumn) {
  for (const Shape &strides : {Shape{0, 0}, Shape{0, 1}, Shape{1, 0}})
    expectCopied({{70, 96}, {{96, 1}}, {strides}});
}

TEST_F(Copies, TakeAsManyAxesAsAShapeHolds) {
  expectCopied({{2, 2, 3, 2, 2, 2, 3, 2},
                {{288, 144, 48, 24, 12, 6, 2, 1}},
                {{1, 2, 4, 12, 24, 48, 96, 288}}});
}

TEST_F(Copies, TakeRandomLayouts) {
  constexpr std::array<std::int64_t, 7> sizes = {1, 2, 3, 4, 8, 16, 67};
  for (int round = 0; round < 60; ++round) {
    Shape shape;
    for (int axis = 0; axis < round % 6; ++axis)
      shape.append(sizes.at(random() % (shape.elements() < 100 ? sizes.size() : 3)));
    expectCopied({shape, randomPlacement(shape, false), randomPlacement(shape, true)});
  }
}

} // namespace
} // namespace f8c::test
