#include "test/support/Model.h"

#include <cmath>

namespace f8c::test {
namespace {

struct Spread {
  /// As the model writes them, and as they run.
  std::string fromType, toType;
  Shape from, to;
};

/// Small whole numbers, whose sums and products are exact in any order.
Array wholeNumbers(const Shape &shape, unsigned seed) {
  Array array = randomArray(shape, seed, 3);
  for (float &value : array.values)
    value = std::round(value);
  return array;
}

std::size_t sourceOf(std::int64_t index, const Spread &spread) {
  std::int64_t source = 0, stride = 1;
  for (std::size_t fromEnd = 1; fromEnd <= spread.from.rank(); ++fromEnd) {
    const std::int64_t own = spread.from[spread.from.rank() - fromEnd];
    const std::int64_t size = spread.to[spread.to.rank() - fromEnd];
    source += index % size % own * stride;
    stride *= own;
    index /= size;
  }
  return source;
}

TEST(Broadcast, FollowsNumPyAndSumsItsGradient) {
  for (const Spread &spread :
       std::vector<Spread>{{"", "?x35x", {}, {140, 35}},
                           {"131x", "?x?x131x", {131}, {3, 50, 131}},
                           {"?x1x", "?x600x", {37, 1}, {37, 600}},
                           {"1x1x", "1x9x", {1, 1}, {1, 9}},
                           {"?x1x20x", "?x?x20x", {3, 1, 20}, {3, 145, 20}},
                           {"?x1x20x", "?x?x20x", {3, 1, 20}, {3, 0, 20}},
                           {"?x17x", "?x?x17x", {45, 17}, {3, 45, 17}},
                           {"?x1x3x4x", "?x?x3x4x", {2, 1, 3, 4}, {2, 70, 3, 4}},
                           {"?x1x1x", "?x5x33x", {4, 1, 1}, {4, 5, 33}},
                           {"2x1x?x1x", "?x2x3x?x5x", {2, 1, 7, 1}, {4, 2, 3, 7, 5}}}) {
    SCOPED_TRACE(spread.fromType + " to " + spread.toType);
    Model model(fmt::format(R"(
      !v = tensor<{}f32>
      !t = tensor<{}bf16>
      func.func @f(%v: !v {{f8.name = "v"}}, %x: !t {{f8.name = "x"}}) -> (!t {{f8.name = "y"}}) {{
        %b = f8.broadcast %v, %x : (!v, !t) -> !t
        %y = arith.mulf %b, %x : !t
        return %y : !t
      }})",
                            spread.fromType, spread.toType));
    const Array v = wholeNumbers(spread.from, 1), x = wholeNumbers(spread.to, 2),
                dy = wholeNumbers(spread.to, 3);
    Arrays want = {{"y", x}, {"x.grad", x}, {"v.grad", filledArray(spread.from, 0)}};
    for (std::int64_t i = 0; i < spread.to.elements(); ++i) {
      want["y"].values[i] *= v.values[sourceOf(i, spread)];
      want["x.grad"].values[i] = dy.values[i] * v.values[sourceOf(i, spread)];
      want["v.grad"].values[sourceOf(i, spread)] += dy.values[i] * x.values[i];
    }
    EXPECT_TRUE(sameBits(model.step({{"v", v}, {"x", x}, {"y.grad", dy}}), want));
  }
}

TEST(Broadcast, RoundsScalarsThatMayBeComputed) {
  Model model(R"(
    !t = tensor<?x3xbf16>
    func.func @f(%x: !t) -> !t {
      %two = arith.constant 2.0 : f32
      %root = math.sqrt %two : f32
      %y = f8.broadcast %root, %x : (f32, !t) -> !t
      return %y : !t
    })");
  Arrays got =
      model.step({{"arg0", filledArray({2, 3}, NAN)}, {"result0.grad", filledArray({2, 3}, 1)}});
  EXPECT_EQ(got["result0"].values, Values(6, 1.4140625F));
  EXPECT_EQ(got["arg0.grad"].values, Values(6, 0));
}

TEST(Broadcast, AScalarConditionChoosesWholeTensors) {
  Model model(R"(
    !t = tensor<?x3xf32>
    func.func @f(%a: !t, %b: !t) -> !t {
      %one = arith.constant 1.0 : f32
      %no = arith.cmpf olt, %one, %one : f32
      %y = arith.select %no, %a, %b : !t
      return %y : !t
    })");
  const Array a = randomArray({2, 3}, 1), b = randomArray({2, 3}, 2);
  EXPECT_TRUE(sameBits(model.step({{"arg0", a}, {"arg1", b}, {"result0.grad", a}}),
                       {{"result0", b}, {"arg0.grad", filledArray({2, 3}, 0)}, {"arg1.grad", a}}));
}

TEST(Broadcast, TiesDynamicDimensions) {
  Model model(R"(
    !t = tensor<?x3xf32>
    func.func @f(%x: !t, %v: tensor<?x1xf32>) -> !t {
      %y = f8.broadcast %v, %x : (tensor<?x1xf32>, !t) -> !t
      return %y : !t
    })");
  EXPECT_THAT(
      ([&] { model.infer({{"arg0", filledArray({4, 3}, 1)}, {"arg1", filledArray({1, 1}, 1)}}); }),
      failsWith("to have shape [4, 1], but got [1, 1]"));
}

} // namespace
} // namespace f8c::test
