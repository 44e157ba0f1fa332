/// The norm that `findOverflow` gives, and the trainer's own gradients.

#include "test/support/Trainer.h"

#include <cfloat>
#include <cmath>

namespace f8c::test {
namespace {

/// The result rounds to f32 once, and the f64 sum's own error is far below that.
testing::Matcher<float> isNormOf(const Values &values) {
  long double sum = 0;
  for (const long double value : values)
    sum += value * value;
  const auto exact = static_cast<float>(std::sqrt(sum));
  return testing::FloatNear(exact, exact * FLT_EPSILON);
}

class GradientNorm : public testing::Test {
protected:
  float normOf(const std::vector<TensorView> &gradients, float expectedFlag = 0) {
    flag.write({7});
    context.findOverflow(flag, {.norm = norm, .gradients = gradients});
    EXPECT_EQ(flag.read().front(), expectedFlag);
    return norm.read().front();
  }

  static Tensor filled(std::int64_t count, float value) {
    return toDevice(testDevice(), DType::F32, filledArray({count}, value));
  }

  Context context{testDevice()};
  const Tensor flag{testDevice(), DType::F32, {}}, norm{testDevice(), DType::F32, {}};
};

TEST_F(GradientNorm, CoversEveryTypeAndSizeAndMoreTensorsThanOneLaunchTakes) {
  EXPECT_EQ(normOf({}), 0);
  std::vector<Tensor> tensors;
  Values all;
  for (unsigned index = 0; index < 30; ++index) {
    const DType type = std::array{DType::F32, DType::F16, DType::BF16}.at(index % 3);
    const Array array =
        randomArray({std::array{0, 1, 17, 8192, 20'001}.at(index % 5)}, index, 1, type);
    tensors.push_back(toDevice(testDevice(), type, array));
    all.insert(all.end(), array.values.begin(), array.values.end());
  }
  EXPECT_THAT(normOf({tensors.begin(), tensors.end()}), isNormOf(all));
}

TEST_F(GradientNorm, CoversMoreTilesThanThereAreSlots) {
  constexpr std::int64_t count = (1030 * 8192) + 5;
  const Tensor large = filled(count, 2), small = filled(9000, 100);
  EXPECT_FLOAT_EQ(normOf({small, large}), std::sqrt((4.0 * count) + 9e7));
}

TEST_F(GradientNorm, IsTheSameForAnyStridesAndAlignment) {
  const Array array = randomArray({3, 50, 70}, 0, 1, DType::BF16);
  const float packed = normOf({toDevice(testDevice(), DType::BF16, array)});
  EXPECT_THAT(packed, isNormOf(array.values));
  const Tensor room(testDevice(), DType::BF16, {13'000});
  for (const Shape &strides : {Shape{3500, 70, 1}, Shape{4000, 75, 1}, Shape{1, 3, 160}}) {
    Values values(13'000, NAN);
    for (std::int64_t i = 0; i < std::ssize(array.values); ++i)
      values[1 + (i / 3500 * strides[0]) + (i / 70 % 50 * strides[1]) + (i % 70 * strides[2])] =
          array.values[i];
    room.write(values);
    const TensorView view{slice(room, 0, 1, 1).data, DType::BF16, array.shape, testDevice().id(),
                          strides};
    EXPECT_EQ(normOf({view}), packed);
  }
}

TEST_F(GradientNorm, NeitherOverflowsNorUnderflowsForFiniteGradients) {
  for (const float value : {1e36F, 1e-30F, 1e-42F})
    EXPECT_FLOAT_EQ(normOf({filled(100, value)}), 10 * value);
  EXPECT_EQ(normOf({filled(100, FLT_MAX)}), FLT_MAX);
  EXPECT_EQ(normOf({filled(100, 1), filled(1, -INFINITY)}, /*expectedFlag=*/1), INFINITY);
  EXPECT_TRUE(std::isnan(normOf({filled(1, NAN), filled(100, 1)}, /*expectedFlag=*/1)));
}

TEST_F(GradientNorm, CountsSharedMemoryOnce) {
  const Array array = randomArray({10, 8}, 0, 1, DType::F32);
  const Tensor whole = toDevice(testDevice(), DType::F32, array);
  const auto rows = [&](int first, int count) { return slice(whole, 0, first, count); };
  const auto columns = [&](int first, int count) { return slice(whole, 1, first, count); };
  const TensorView transposed{whole.view().data, DType::F32, {8, 10}, testDevice().id(), {1, 8}};
  for (const std::vector<TensorView> &views : {std::vector<TensorView>{whole, whole, transposed},
                                               {rows(2, 3), columns(1, 2), whole},
                                               {rows(4, 6), rows(3, 3), rows(0, 5), rows(1, 8)},
                                               {columns(0, 3), columns(3, 5), columns(0, 3)}})
    EXPECT_THAT(normOf(views), isNormOf(array.values));
  EXPECT_THAT([&] { normOf({columns(0, 5), columns(3, 5)}); },
              failsWith("f32 [10, 5] and f32 [10, 5] overlap in part"));
}

TEST_F(GradientNorm, CountsATiedWeightOnceAndLeavesOutAnIdleLayer) {
  const Module module = compileForDevice(R"(
    !t = tensor<4xf32>
    func.func @f() -> !t {
      %p = f8.param "p" : !t
      return %p : !t
    })");
  const Tensor value = filled(4, 0), gradient = filled(4, 0), y = filled(4, 0),
               stale = filled(4, NAN), other = filled(4, 0);
  Layer first(context, "first", module, {{"p", value, gradient}}),
      second(context, "second", module, {{"p", value, gradient}}),
      idle(context, "idle", module, {{"p", other, stale}});
  first.backward(first.forward({}, {y}), {filled(4, 1)}, {});
  second.backward(second.forward({}, {y}), {filled(4, 2)}, {});
  EXPECT_EQ(normOf({}), 6);
  EXPECT_EQ(normOf({gradient, filled(1, 8)}), 10);
}

TEST_F(GradientNorm, KeepsAFlagThatIsSetAndStaysFinite) {
  const Tensor gradient = filled(4, 1);
  for (const float before : {0.0F, -3.0F}) {
    flag.write({before});
    context.findOverflow(flag,
                         {.accumulate = true, .norm = norm, .replicated = {&gradient.view(), 1}});
    EXPECT_EQ(flag.read().front(), before == 0 ? 0 : 1);
    EXPECT_EQ(norm.read().front(), 2);
  }
}

TEST_F(GradientNorm, IsNotNeededToSearchTheTrainersGradients) {
  const Tensor infinite = filled(3, INFINITY);
  context.findOverflow(flag, {.gradients = {&infinite.view(), 1}});
  EXPECT_EQ(flag.read().front(), 1);
}

TEST_F(GradientNorm, IsTheSameInAGraphAndAllocatesOnce) {
  Trainer plain, replayed;
  const Tensor expected(testDevice(), DType::F32, {});
  Graph graph(replayed.context, [&](Stream stream) {
    replayed.microBatches(stream);
    replayed.context.findOverflow(flag, {.stream = stream, .norm = norm});
    replayed.context.endStep({.stream = stream});
  });
  std::set<float> seen;
  std::uint64_t allocations = 0;
  for (unsigned number = 0; number < 5; ++number) {
    allocations = replayed.context.counters().allocations;
    replayed.load(number);
    graph.run();
    plain.load(number);
    plain.step();
    plain.context.findOverflow(flag, {.norm = expected});
    EXPECT_EQ(norm.read(), expected.read()) << number;
    seen.insert(norm.read().front());
  }
  EXPECT_EQ(seen.size(), 5);
  EXPECT_EQ(replayed.context.counters().allocations, allocations);
}

TEST_F(GradientNorm, AWrongTensorIsNamed) {
  const Tensor half(testDevice(), DType::F16, {}), integers(testDevice(), DType::I32, {2});
  EXPECT_THAT([&] { context.findOverflow(flag, {.norm = half}); },
              failsWith("expected the norm to be one f32 on"));
  EXPECT_THAT([&] { context.findOverflow(flag, {.norm = flag}); }, failsWith("different f32s"));
  EXPECT_THAT([&] { normOf({half, integers}); },
              failsWith("OverflowOptions::gradients[1] to be f32, f16 or bf16"));
  EXPECT_THAT([&] { normOf({TensorView()}); }, failsWith("gradients[0], but got none"));
}

} // namespace
} // namespace f8c::test
