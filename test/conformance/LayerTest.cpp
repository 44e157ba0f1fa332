#include "test/support/LinearLayer.h"

#include <cmath>

namespace f8c::test {
namespace {

using LayerApi = LinearLayer;

TEST_F(LayerApi, SeveralTapesMayBeAlive) {
  Tape first = layer.forward({x}, {y});
  const Tape second = layer.forward({upload(randomArray({3, k}, 9))}, {blank({3, n})});
  layer.backward(std::move(first), {dy}, {dx.view()});
  EXPECT_TRUE(sameBits(dx.read(), expected["x.grad"].values));
  EXPECT_TRUE(sameBits(dw.read(), expected["w.grad"].values));
}

TEST_F(LayerApi, ATapeNeedsNeitherResultsNorUnsavedArguments) {
  EXPECT_FALSE(module.arguments()[0].saved);
  EXPECT_TRUE(compileForDevice(linearText(k, n, "none")).arguments()[0].saved);
  Tape tape = layer.forward({x}, {y});
  x.write(Values(m * k, NAN));
  y.write(Values(m * n, NAN));
  layer.backward(std::move(tape), {dy}, {});
  EXPECT_TRUE(sameBits(dw.read(), expected["w.grad"].values));
}

TEST_F(LayerApi, GradientsAreOverwrittenOrAddedTo) {
  // Doubling is exact, and a GEMM that adds its unrounded product to the rounded one gives it too.
  auto doubled = [&](const std::string &name) {
    Values values = expected[name].values;
    for (float &value : values)
      value *= 2;
    return values;
  };
  layer.backward(layer.forward({x}, {y}), {dy}, {dx.view()});
  layer.backward(layer.forward({x}, {y}), {dy}, {dx.view()}, {.accumulate = true});
  EXPECT_EQ(dx.read(), expected["x.grad"].values);
  EXPECT_EQ(dw.read(), doubled("w.grad"));
  EXPECT_EQ(db.read(), doubled("b.grad"));
  layer.backward(layer.forward({x}, {y}), {dy}, {{dx, /*accumulate=*/true}});
  EXPECT_EQ(dx.read(), doubled("x.grad"));
  EXPECT_EQ(dw.read(), expected["w.grad"].values);
}

TEST_F(LayerApi, AKernelAddsToAGradient) {
  Layer relu(context, "relu", compileForDevice(R"(
    func.func @f(%x: tensor<3xbf16>) -> tensor<3xbf16> {
      %y = f8.relu %x : tensor<3xbf16>
      return %y : tensor<3xbf16>
    })"),
             {});
  const Tensor input = upload({{3}, {1, -1, 2}}), sum = upload({{3}, {10, 20, 30}});
  relu.backward(relu.forward({input}, {blank({3})}), {upload({{3}, {1, 2, 3}})}, {{sum, true}});
  EXPECT_EQ(sum.read(), Values({11, 20, 33}));
}

TEST_F(LayerApi, AnAbsentResultGradientIsZero) {
  layer.backward(layer.forward({x}, {y}), {TensorView()}, {dx.view()});
  EXPECT_THAT(dx.read(), testing::Each(0));
  EXPECT_THAT(dw.read(), testing::Each(0));
}

TEST_F(LayerApi, AGradientThatNobodyWantsCostsNoGemm) {
  layer.bind({"w", w});
  layer.backward(layer.forward({x}, {y}), {dy}, {});
  EXPECT_EQ(counts->gemms, 1);
  EXPECT_EQ(db.read(), expected["b.grad"].values);
}

TEST_F(LayerApi, ASteadyStepAllocatesNothingAndANewSizeCompilesNothing) {
  constexpr std::int64_t most = 200;
  const Tensor x = upload(randomArray({most, k}, 1)), dy = upload(randomArray({most, n}, 2)),
               y = blank({most, n}), dx = blank({most, k});
  Layer twin(context, "twin", module, parameters());
  auto step = [&](std::int64_t rows) {
    auto first = [&](const Tensor &tensor) { return slice(tensor, 0, 0, rows); };
    Tape a = layer.forward({first(x)}, {first(y)}), c = twin.forward({first(x)}, {first(y)});
    twin.backward(std::move(c), {first(dy)}, {first(dx)});
    layer.backward(std::move(a), {first(dy)}, {first(dx)});
    context.endStep();
  };
  step(most);
  const int warm = counts->allocations;
  const Counters before = context.counters();
  for (std::int64_t rows = 0; rows <= most; ++rows)
    step(rows);
  EXPECT_EQ(counts->allocations, warm);
  EXPECT_EQ(counts->loads, 1);
  EXPECT_EQ(context.counters().loads, 1);
  EXPECT_EQ(context.counters().allocations, before.allocations);
}

TEST_F(LayerApi, AWrongTensorIsNamedAndHarmsNothing) {
  auto forward = [&](const TensorView &input, const TensorView &output) {
    return [=, this] { (void)layer.forward({input}, {output}); };
  };
  TensorView elsewhere = x, null = x, odd = x, flat = x;
  elsewhere.device = {DeviceKind::Cuda, 7};
  null.data = nullptr;
  odd.data = static_cast<char *>(odd.data) + 1;
  flat.strides = {1};
  EXPECT_THAT(
      forward(y, y),
      failsWith("layer 'layer': expected argument 'x' to have shape [?, 24], but got [20, 16]"));
  EXPECT_THAT(forward(x, blank({3, n})),
              failsWith("result 'y' to have shape [20, 16], but got [3, 16]"));
  EXPECT_THAT(forward(blank({k}), y), failsWith("but got [24]"));
  EXPECT_THAT(forward(Tensor(device, DType::F32, {m, k}), y),
              failsWith("'x' to be bf16, but got f32"));
  EXPECT_THAT(forward(elsewhere, y), failsWith("but it is on cuda:7"));
  EXPECT_THAT(forward(x, {}), failsWith("expected a tensor for result 'y', but got none"));
  EXPECT_THAT(forward(null, y), failsWith("to point at a bf16 element"));
  EXPECT_THAT(forward(odd, y), failsWith("to point at a bf16 element"));
  EXPECT_THAT(forward(flat, y), failsWith("expected 2 strides"));
  EXPECT_THAT([&] { layer.infer({x, x}, {y}); }, failsWith("expected 1 arguments, but got 2"));

  Tape tape = layer.forward({x}, {y});
  EXPECT_THAT([&] { layer.backward(std::move(tape), {x}, {}); },
              failsWith("the gradient of 'y' to have shape [20, 16]"));
  layer.backward(std::move(tape), {dy}, {}); // NOLINT(bugprone-use-after-move): refused, so unused.
  EXPECT_EQ(dw.read(), expected["w.grad"].values);
}

// NOLINTBEGIN(bugprone-use-after-move)
TEST_F(LayerApi, AHandleThatWasMovedFromSaysSo) {
  Graph graph(context, [](Stream) {});
  ModelBuilder builder("f");
  const auto moved =
      std::tuple(std::move(layer), std::move(graph), std::move(builder), std::move(context));
  const std::array views = {x.view()};
  for (const std::function<void()> &call : std::initializer_list<std::function<void()>>{
           [&] { layer.infer(views, {y}); }, [&] { graph.run(); }, [&] { builder.text(); },
           [&] { context.endStep(); }, [&] { context.loadStateFromBytes(""); },
           [&] { Layer(context, "other", module, parameters()); }})
    EXPECT_THAT(call, failsWith("has been moved from"));
}
// NOLINTEND(bugprone-use-after-move)

TEST_F(LayerApi, NonsenseIsAnError) {
  TensorView odd = x;
  odd.dtype = std::bit_cast<DType>(std::uint8_t{9});
  EXPECT_THAT([&] { layer.infer({odd}, {y}); }, failsWith("there is no DType 9"));
  EXPECT_THAT([&] { Graph(context, nullptr); }, failsWith("an empty function"));
  EXPECT_THROW(device.allocate(SIZE_MAX - 4095), OutOfMemoryError);
  EXPECT_EQ(slice({nullptr, DType::F32, {4}}, 0, 2, 1).data, nullptr);
  EXPECT_THAT([&] { compile(linearText(k, n), device); }, failsWith("f8c::ModelText{text}"));
}

TEST_F(LayerApi, AWrongParameterOrNameIsRefused) {
  auto create = [&](const std::string &name, const std::vector<Parameter> &bound) {
    return [=, this] { const Layer other(context, name, module, bound); };
  };
  EXPECT_THAT(create("layer", parameters()), failsWith("already has a layer called 'layer'"));
  EXPECT_THAT(create("other", {{"w", w}}), failsWith("expected a tensor for parameter 'b'"));
  EXPECT_THAT(create("other", {{"v", w}}), failsWith("layer 'other': it has no parameter 'v'"));
  EXPECT_THAT(create("other", {{"w", w, db.view()}}),
              failsWith("the gradient of 'w' to have shape"));
  EXPECT_NO_THROW(create("other", parameters())());
  EXPECT_NO_THROW(create("other", parameters())());
}

TEST_F(LayerApi, ATapeServesOneBackwardOfItsOwnLayerAndStep) {
  Layer other(context, "other", module, parameters());
  Tape tape = layer.forward({x}, {y}), late = layer.forward({x}, {y});
  auto backward = [&](Layer &of, Tape &with) {
    return [&] { of.backward(std::move(with), {dy}, {}); };
  };
  EXPECT_THAT(backward(other, tape), failsWith("comes from another layer"));
  backward(layer, tape)();
  EXPECT_THAT(backward(layer, tape), failsWith("already been used"));
  context.endStep();
  EXPECT_THAT(backward(layer, late), failsWith("from before endStep"));
}

TEST(ModuleApi, ArgumentsThatAnOpTiesMustAgree) {
  const Module module = compileForDevice(R"(
    !t = tensor<?x2xf32>
    func.func @f(%a: !t, %b: !t, %c: !t) -> (!t, !t) {
      %y = arith.addf %a, %b : !t
      return %y, %c : !t, !t
    })");
  EXPECT_EQ(module.resultShapes({{3, 2}, {3, 2}, {5, 2}}), std::vector<Shape>({{3, 2}, {5, 2}}));
  EXPECT_THAT(([&] { module.resultShapes({{3, 2}, {4, 2}, {5, 2}}); }),
              failsWith("argument 'arg1' to have shape [3, 2], but got [4, 2]"));
}

} // namespace
} // namespace f8c::test
