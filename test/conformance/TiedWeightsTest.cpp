/// Layers that are bound to one weight and one gradient.

#include "test/support/Squares.h"

namespace f8c::test {
namespace {

using testing::Each;

class TiedWeights : public Squares {
protected:
  /// Each call's own gradient of the weight is `rows` in every element.
  void train(Layer &which, const BackwardOptions &options = {}) {
    which.backward(which.forward({x}, {y}, {.stream = options.stream}), {dy}, {}, options);
  }

  Layer second{context, "second", module, {{"w", w, dw}}};
};

TEST_F(TiedWeights, GetTheSumInAnyOrderInEveryStep) {
  for (const bool endsSteps : {false, true})
    for (int step = 0; step < 3; ++step) {
      train(step == 1 ? layer : second);
      EXPECT_THAT(dw.read(), Each(rows));
      train(step == 1 ? second : layer);
      EXPECT_THAT(dw.read(), Each(2 * rows));
      if (endsSteps)
        context.endStep();
    }
  train(layer);
  EXPECT_THAT(dw.read(), Each(rows));
}

TEST_F(TiedWeights, AddUpOverMicroBatches) {
  for (const bool accumulate : {false, true}) {
    train(second, {.accumulate = accumulate});
    train(layer, {.accumulate = accumulate});
  }
  EXPECT_THAT(dw.read(), Each(4 * rows));
}

TEST_F(TiedWeights, MayBeTransposedOrComeAndGo) {
  TensorView value = w, gradient = dw;
  value.strides = gradient.strides = {1, width};
  {
    Layer transposed(context, "transposed", module, {{"w", value, gradient}});
    train(transposed);
  }
  train(layer);
  Layer late(context, "late", module, {{"w", w}});
  late.bindGradient("w", dw);
  train(late);
  EXPECT_THAT(dw.read(), Each(3 * rows));
}

TEST_F(TiedWeights, HoldAcrossAGraphAndPlainCalls) {
  Graph graph(context, [&](Stream stream) { train(second, {.stream = stream}); });
  for (int step = 0; step < 12; ++step) {
    const bool graphIsFirst = step / 4 != 1;
    if (!graphIsFirst)
      train(layer);
    graph.run();
    if (graphIsFirst)
      train(layer);
    EXPECT_THAT(dw.read(), Each(2 * rows)) << step;
    context.endStep();
  }
}

TEST_F(TiedWeights, MemoryThatServesOneWeightAfterAnotherIsNoTie) {
  const Tensor other = filled(1, {width, width});
  Layer apart(context, "apart", module, {{"w", other, dw}});
  train(layer);
  train(apart);
  EXPECT_THAT(dw.read(), Each(rows));
  second.bind({"w", w, dw});
  EXPECT_THAT([&] { train(second); }, failsWith("the weight was then bound again"));
  context.forgetWeights();
  train(second);
  EXPECT_THAT(dw.read(), Each(rows));
}

TEST_F(TiedWeights, APartialTieIsRefusedUnlessItAccumulates) {
  const Tensor values = filled(1, {width + 1, width}), sums = filled(0, {width + 1, width});
  layer.bind({"w", slice(values, 0, 0, width), slice(sums, 0, 0, width)});
  second.bind({"w", slice(values, 0, 1, width), slice(sums, 0, 1, width)});
  train(layer);
  EXPECT_THAT([&] { train(second); }, failsWith("has written a part of it"));
  train(second, {.accumulate = true});
  EXPECT_EQ(sums.read()[width], 2 * rows);
}

TEST_F(TiedWeights, TwoParametersOfOneLayerCannotShareAGradient) {
  ModelBuilder model("twice");
  auto value = model.argument("x", DType::F32, {Shape::dynamic, width});
  for (const char *name : {"a", "b"})
    value = model.linear(value, model.parameter(name, DType::F32, {width, width}));
  model.result("y", value);
  Layer twice(context, "twice", compileForDevice(model.text().text), {{"a", w, dw}, {"b", w, dw}});
  EXPECT_THAT([&] { train(twice); }, failsWith("use one parameter twice"));
}

} // namespace
} // namespace f8c::test
