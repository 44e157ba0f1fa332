#include "f8c/ModelBuilder.h"
#include "test/support/CheckedModel.h"
#include "test/support/RandomGraph.h"
#include "test/support/Rope.h"

#include <random>

namespace f8c::test {
namespace {

using Value = CheckedModel::Value;
constexpr std::int64_t varying = Shape::dynamic;

class Rope : public testing::TestWithParam<RopeCase> {};

TEST_P(Rope, AgreesWithDoublePrecision) {
  CheckedModel model({3, 45});
  buildRope(model, GetParam());
  model.expectStep();
}

// A head of 40 or 256 has its norm in a kernel of its own, and one of 16 lies within a vector.
INSTANTIATE_TEST_SUITE_P(
    Heads, Rope,
    testing::Values(RopeCase{"Halves", 3, 128, 128, false}, RopeCase{"Pairs", 9, 64, 64, true},
                    RopeCase{"Small", 3, 16, 16, false}, RopeCase{"SomeHalves", 5, 32, 8, false},
                    RopeCase{"SomePairs", 2, 128, 64, true}, RopeCase{"Odd", 3, 40, 10, false},
                    RopeCase{"Large", 2, 256, 256, false}),
    [](const auto &info) { return info.param.name; });

class RopeUnder : public testing::TestWithParam<std::string> {};

TEST_P(RopeUnder, ALayerGetsTheGradientThatAPlainOneWould) {
  constexpr RopeSizes sizes{.heads = 5, .headSize = 32};
  const std::string text = ropeText(sizes, GetParam());
  Model fused(text), unfused(text, {.fuse = false}), rope(ropeText(sizes));
  // With a bias, even of zeros, a GEMM may apply its scales in another way.
  ModelBuilder layer("plain");
  const ModelValue x = layer.argument("x", DType::BF16, {varying, 160});
  layer.result(
      "y", layer.linear(x, layer.parameter("w", DType::BF16, {160, 160}), {.recipe = GetParam()}));
  Model plain(layer.text().text);
  for (const std::int64_t rows : {133, 0}) {
    const Arrays in = randomInputs(fused.module, rows, 1), got = fused.step(in);
    EXPECT_TRUE(sameBits(got, unfused.step(in)));

    Arrays ofPlain = in, ofRope = in;
    ofRope["x"] = plain.infer(ofPlain).at("y");
    Arrays want = rope.step(ofRope);
    ofPlain["y.grad"] = want.at("x.grad");
    const Arrays ofLayer = plain.step(ofPlain);
    for (const char *name : {"x.grad", "w.grad"})
      want[name] = ofLayer.at(name);
    EXPECT_TRUE(sameBits(got, want));
  }
}

INSTANTIATE_TEST_SUITE_P(Recipes, RopeUnder, testing::Values("delayed", "rowwise", "blockwise"),
                         [](const auto &info) { return info.param; });

/// Applies views and elementwise ops at random, to values that keep their leading dimensions.
class ViewWriter {
public:
  explicit ViewWriter(unsigned seed) : engine(seed), leading(seed % 3) {}

  CheckedModel &write() {
    Shape shape = std::array{Shape{6}, Shape{varying}, Shape{varying, varying}}.at(leading);
    leading = shape.rank();
    shape.append(pick<std::int64_t>({12, 64, 96, 192, 256, 1280}));
    values = {model.argument(shape)};
    values.push_back(regroup(values[0]));
    for (int step = 0; step < 9; ++step)
      values.push_back(apply(Value(values[values.size() - 1 - (engine() % 4 / 3)])));
    model.result(values.back());
    model.result(regroup(pick(values)));
    return model;
  }

private:
  template <typename T>
  T pick(const std::vector<T> &options) {
    return options[engine() % options.size()];
  }

  Value regroup(const Value &x) {
    std::int64_t rest = 1;
    for (std::size_t axis = leading; axis < x.shape.rank(); ++axis)
      rest *= x.shape[axis];
    Shape last;
    for (unsigned count = engine() % 3; count > 0; --count)
      if (const auto size = pick<std::int64_t>({1, 2, 3, 4, 16, 32, 64, 128}); rest % size == 0) {
        last.append(size);
        rest /= size;
      }
    Shape trailing = {rest};
    for (const std::int64_t size : last)
      trailing.append(size);
    return model.reshape(x, x.shapeWith(x.shape.rank() - leading, trailing));
  }

  /// Returns a new input, with some of the dimensions of `x`, broadcast to it.
  Value spread(const Value &x) {
    Shape shape;
    for (const std::int64_t size : x.shape)
      shape.append(engine() % 2 == 0 ? 1 : size);
    const bool isStatic = std::ranges::count(shape, varying) == 0;
    return model.broadcast(
        isStatic ? model.parameter(shape) : model.argument(shape, engine() % 2 == 0), x);
  }

  Value rotate(const Value &x) {
    const std::int64_t first = engine() % 2 == 0 ? x.width() / 2 : 1 + (engine() % (x.width() - 1));
    const std::vector<Value> slices = model.split(x, {first, x.width() - first});
    switch (engine() % 4) {
    case 0:
      return slices[1];
    case 1:
      return model.concat({slices[0], model.negate(x), slices[0]});
    default:
      return model.concat({model.negate(slices[1]), slices[0]});
    }
  }

  Value apply(const Value &x) {
    std::vector<Value> alike = values;
    std::erase_if(alike, [&](const Value &other) { return other.shape != x.shape; });
    switch (engine() % 9) {
    case 0:
      return model.add(x, pick(alike));
    case 1:
    case 2:
      return model.multiply(x, spread(x));
    case 3:
      return model.norm(x, model.parameter({x.width()}), engine() % 2 == 0);
    case 4: {
      // Both sides of the comparison are inputs, which no rounding can swap.
      const Value test = spread(x);
      return model.selectAbove(test, x, spread(x));
    }
    case 5:
    case 6:
      return x.width() > 1 ? rotate(x) : model.concat({x, model.negate(x)});
    default:
      return regroup(x);
    }
  }

  std::mt19937 engine;
  std::size_t leading;
  CheckedModel model{{5, 7}};
  std::vector<Value> values;
};

class RandomViews : public testing::TestWithParam<unsigned> {};

TEST_P(RandomViews, AgreeWithDoublePrecisionFusedAndUnfused) {
  ViewWriter writer(GetParam());
  const CheckedModel &model = writer.write();
  EXPECT_TRUE(sameBits(model.expectStep(), model.expectStep({.fuse = false}))) << model.text();
}

INSTANTIATE_TEST_SUITE_P(Reshape, RandomViews, testing::Range(0U, randomGraphCount()));

TEST(Reshape, NeedNotKeepRowsWhole) {
  CheckedModel model({});
  const Value x = model.argument({4, 6}), p = model.reshape(model.parameter({2, 12}), {3, 8});
  model.result(model.multiply(model.reshape(model.negate(x), {3, 8}), p));
  model.expectStep();
}

TEST(Concat, OfWeightsIsOneLayerWithTheirRowsSideBySide) {
  ModelBuilder builder("f");
  const ModelValue x = builder.argument("x", DType::BF16, {varying, 48});
  const ModelValue left = builder.parameter("left", DType::BF16, {20, 16}, {.f32Gradient = true});
  const ModelValue right = builder.parameter("right", DType::BF16, {20, 32});
  builder.result("y", builder.linear(x, builder.concat({left, right}), {.recipe = "delayed"}));
  Model joined(builder.text().text), plain(linearText(48, 20, "delayed"), {.f32Gradients = true});
  EXPECT_EQ(joined.module.parameters()[1].gradient, DType::BF16);

  Arrays in = linearInputs(35, 48, 20);
  in["b"] = filledArray({20}, 0);
  Arrays want = plain.step(in);
  for (std::size_t i = 0; i < in["w"].values.size(); ++i) {
    const std::string name = i % 48 < 16 ? "left" : "right";
    const float gradient = want["w.grad"].values[i];
    in[name].shape = {20, name == "left" ? 16 : 32};
    in[name].values.push_back(in["w"].values[i]);
    want[name + ".grad"].values.push_back(name == "left" ? gradient
                                                         : roundReference(DType::BF16, gradient));
  }
  want.erase("w.grad");
  want.erase("b.grad");
  EXPECT_TRUE(sameBits(joined.step(in), want));
}

} // namespace
} // namespace f8c::test
