/// What a loss scaler uses: `findOverflow`, and the options of `endStep`.

#include "test/support/Trainer.h"

#include <cmath>

namespace f8c::test {
namespace {

class Overflow : public testing::Test {
protected:
  float find(Context &context) const {
    flag.write({7});
    context.findOverflow(flag);
    return flag.read().front();
  }

  const Tensor flag{testDevice(), DType::F32, {}};
};

TEST_F(Overflow, IsFoundInEveryElementOfAnyGradientAndNowhereBesideIt) {
  const Module module = compileForDevice(R"(
    !t = tensor<2x3x4xf16>
    func.func @f() -> !t {
      %p = f8.param "p" : !t
      return %p : !t
    })");
  const Tensor value(testDevice(), DType::F16, {2, 3, 4}), room(testDevice(), DType::F16, {60});
  for (const Shape &strides : {Shape{12, 4, 1}, Shape{30, 5, 1}, Shape{1, 2, 7}}) {
    Context context(testDevice());
    const TensorView gradient{room.view().data, DType::F16, value.shape(), testDevice().id(),
                              strides};
    const Layer layer(context, "layer", module, {{"p", value, gradient}}),
        idle(context, "idle", module, {{"p", value}});
    Values expected(60);
    for (std::int64_t i = 0; i < 24; ++i)
      expected[(i / 12 * strides[0]) + (i / 4 % 3 * strides[1]) + (i % 4 * strides[2])] = 1;
    for (std::size_t i = 0; i < 60; ++i) {
      Values values(60, -65504);
      values[i] = std::array{INFINITY, -INFINITY, NAN}.at(i % 3);
      room.write(values);
      EXPECT_EQ(find(context), expected[i]) << i;
    }
  }
}

// No amax shows this one: every cast gets finite values.
TEST_F(Overflow, IsFoundWhenOnlyAGemmsResultIsTooLarge) {
  const Module module = compileForDevice(linearText(16, 16, "delayed", DType::F16));
  auto filled = [](const Shape &shape, float value) {
    return toDevice(testDevice(), DType::F16, filledArray(shape, value));
  };
  const Tensor x = filled({4, 16}, 100), y = filled({4, 16}, 0), w = filled({16, 16}, 0.01F),
               dw = filled({16, 16}, 0), b = filled({16}, 0);
  Context context(testDevice());
  Layer layer(context, "layer", module, {{"w", w, dw}, {"b", b}});
  for (const float scale : {256.0F, 128.0F}) {
    layer.backward(layer.forward({x}, {y}), {filled({4, 16}, scale)}, {});
    EXPECT_EQ(find(context), 400 * scale > 65504 ? 1 : 0);
    context.endStep({.discardIf = flag});
  }
  const Values history = stateOf(context)["layer/w.grad_output"].values;
  EXPECT_EQ(history[0], 128);
  EXPECT_EQ(history[1], 0);
}

TEST_F(Overflow, ADiscardedStepLeavesNoTraceEvenInAGraph) {
  Trainer plain, scaled;
  Graph graph(scaled.context, [&](Stream stream) {
    scaled.microBatches(stream);
    scaled.context.findOverflow(flag, {stream});
    scaled.context.endStep({.stream = stream, .discardIf = flag});
  });
  for (unsigned number = 0; number < 7; ++number) {
    const bool overflows = number % 3 == 1;
    scaled.load(number);
    if (overflows)
      scaled.batches[1].gradients.back().write(Values(Trainer::rows * Trainer::width, INFINITY));
    graph.run();
    EXPECT_EQ(flag.read().front(), overflows ? 1 : 0);
    if (overflows)
      continue;
    plain.load(number);
    plain.step();
    EXPECT_TRUE(sameBits(scaled.outcome(), plain.outcome())) << number;
  }
}

class IdleLayer : public Overflow {
protected:
  /// One layer's forward and backward call.
  void train(int layer, bool overflows, Stream stream = nullptr) {
    trainer.layers[layer].backward(trainer.forward(layer, 0, stream),
                                   {overflows ? infinite : finite}, {}, {.stream = stream});
  }

  Trainer trainer = [] {
    Trainer loaded;
    loaded.load(0);
    return loaded;
  }();
  const Shape shape = {Trainer::rows, Trainer::width};
  const Tensor finite = toDevice(testDevice(), DType::BF16, filledArray(shape, 1)),
               infinite = toDevice(testDevice(), DType::BF16, filledArray(shape, INFINITY));
};

TEST_F(IdleLayer, RaisesNoOldOverflowWhetherTheSearchPrecedesTheEndOfTheStepOrFollowsIt) {
  for (const bool endsFirst : {false, true}) {
    auto finishStep = [&] {
      if (endsFirst)
        trainer.context.endStep();
      const float found = find(trainer.context);
      if (!endsFirst)
        trainer.context.endStep();
      return found;
    };
    train(0, /*overflows=*/false);
    train(1, /*overflows=*/true);
    EXPECT_EQ(finishStep(), 1);
    train(0, /*overflows=*/false);
    EXPECT_EQ(finishStep(), 0);
    EXPECT_EQ(finishStep(), 0) << "with no layer at all";
    train(1, /*overflows=*/true);
    EXPECT_EQ(finishStep(), 1);
  }
}

TEST_F(IdleLayer, IsToldFromABusyOneAcrossGraphs) {
  Graph overflowing(trainer.context, [&](Stream stream) { train(1, /*overflows=*/true, stream); }),
      finishing(trainer.context, [&](Stream stream) {
        trainer.context.findOverflow(flag, {.stream = stream});
        trainer.context.endStep({.stream = stream, .discardIf = flag});
      });
  for (int step = 0; step < 16; ++step) {
    const bool overflows = step / 4 % 2 == 1;
    train(0, /*overflows=*/false);
    if (overflows)
      overflowing.run();
    finishing.run();
    EXPECT_EQ(flag.read().front(), overflows ? 1 : 0) << step;
  }
}

TEST_F(Overflow, AFlagThatIsSetMayStaySo) {
  Trainer trainer;
  trainer.load(0);
  trainer.step();
  for (const float before : {0.0F, -0.0F, 1.0F, -3.0F}) {
    flag.write({before});
    trainer.context.findOverflow(flag, {.accumulate = true});
    EXPECT_EQ(flag.read().front(), before == 0 ? 0 : 1);
  }
}

TEST_F(Overflow, TheHostMayDiscardAStepToo) {
  Trainer trainer;
  trainer.load(0);
  trainer.step();
  const Arrays before = stateOf(trainer.context);
  trainer.load(1);
  trainer.microBatches();
  flag.write({0});
  trainer.context.endStep({.discard = true, .discardIf = flag});
  EXPECT_TRUE(sameBits(stateOf(trainer.context), before));
}

TEST_F(Overflow, AWrongFlagIsNamedAndEndsNoStep) {
  Trainer trainer;
  trainer.load(0);
  Tape tape = trainer.forward(0, 0, nullptr);
  TensorView elsewhere = flag;
  elsewhere.device.index = 3;
  const Tensor half(testDevice(), DType::F16, {}), pair(testDevice(), DType::F32, {2});
  for (const TensorView &wrong : {half.view(), pair.view(), elsewhere}) {
    EXPECT_THAT([&] { trainer.context.findOverflow(wrong); }, failsWith("to be one f32 on"));
    EXPECT_THAT([&] { trainer.context.endStep({.discardIf = wrong}); }, failsWith("one f32 on"));
  }
  EXPECT_THAT([&] { trainer.context.findOverflow({}); }, failsWith("but got none"));
  EXPECT_NO_THROW(trainer.backward(0, 0, std::move(tape), nullptr));
}

} // namespace
} // namespace f8c::test
