#include "test/support/LinearLayer.h"

namespace f8c::test {
namespace {

/// A matrix laid out at will inside a larger buffer of sevens.
class Embedded {
public:
  Embedded(const Device &device, const Array &matrix, std::int64_t start, const Shape &strides)
      : start(start), buffer(device, DType::BF16, {size}),
        view{static_cast<std::uint16_t *>(buffer.view().data) + start, DType::BF16, matrix.shape,
             device.id(), strides} {
    buffer.write(laidOut(matrix.values));
  }

  /// Whether the matrix is `values`, and all around it is untouched.
  testing::AssertionResult holds(const Values &values) const {
    return sameBits(buffer.read(), laidOut(values));
  }
  operator const TensorView &() const { return view; }

private:
  static constexpr std::int64_t size = 2000;

  Values laidOut(const Values &values) const {
    Values all(size, 7);
    const std::int64_t columns = view.shape[1];
    for (std::int64_t i = 0; i < std::ssize(values); ++i)
      all[start + (i / columns * view.strides[0]) + (i % columns * view.strides[1])] = values[i];
    return all;
  }

  std::int64_t start;
  Tensor buffer;
  TensorView view;
};

using Views = LinearLayer;

TEST_F(Views, NonContiguousViewsGiveTheBitsOfPackedOnes) {
  const Embedded columnSlice(device, in["x"], 8, {k + 16, 1});
  const Embedded transposed(device, in["y.grad"], 0, {1, m});
  const Embedded upsideDown(device, filledArray({m, n}, 0), (m - 1) * n, {-n, 1});
  const Embedded spaced(device, filledArray({m, k}, 0), 0, {3 * k, 2});
  layer.backward(layer.forward({columnSlice}, {upsideDown}), {transposed}, {Gradient(spaced)});
  EXPECT_TRUE(upsideDown.holds(expected["y"].values));
  EXPECT_TRUE(spaced.holds(expected["x.grad"].values));
  EXPECT_EQ(dw.read(), expected["w.grad"].values);
  EXPECT_TRUE(transposed.holds(in["y.grad"].values));
}

TEST_F(Views, MisalignedParametersGiveTheBitsOfAlignedOnes) {
  for (std::int64_t start : {1, 8}) {
    const Embedded weight(device, in["w"], start, {k, 1});
    const Embedded gradient(device, filledArray({n, k}, 0), start, {k, 1});
    layer.bind({"w", weight, {gradient, /*accumulate=*/true}});
    layer.backward(layer.forward({x}, {y}), {dy}, {});
    EXPECT_EQ(y.read(), expected["y"].values);
    EXPECT_TRUE(gradient.holds(expected["w.grad"].values));
  }
}

TEST_F(Views, ASliceIsAViewOfThePart) {
  const Tensor whole = upload(randomArray({m + 2, k + 5}, 9));
  const TensorView part = slice(slice(whole, 1, 3, k), 0, 2, m);
  const Values values = whole.read();
  for (std::int64_t i = 0; i < m * k; ++i)
    in["x"].values[i] = values[((2 + (i / k)) * (k + 5)) + 3 + (i % k)];
  layer.infer({part}, {y});
  EXPECT_EQ(y.read(), Model(module).infer(in)["y"].values);
  EXPECT_THAT([&] { slice(whole, 1, 6, k); }, failsWith("[22, 29] has no 24 entries from 6 on"));
  EXPECT_THAT([&] { slice(whole, 2, 0, 0); }, failsWith("along axis 2"));
}

} // namespace
} // namespace f8c::test
