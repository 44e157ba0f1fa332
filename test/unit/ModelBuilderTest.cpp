#include "test/support/Model.h"
#include "test/support/OwnCache.h"
#include "test/support/RandomGraph.h"

#include <thread>

namespace f8c::test {
namespace {

constexpr std::int64_t any = Shape::dynamic;

TEST(ModelBuilder, GivesTheModelThatOneWouldType) {
  ModelBuilder b("f");
  const ModelValue x = b.argument("x", DType::BF16, {any, 40}),
                   table = b.argument("table", DType::F16, {24}, {.frozen = true});
  const ModelValue gain = b.parameter("gain", DType::F32, {40}, {.frozen = true}),
                   w = b.parameter("w", DType::BF16, {48, 40}, {.f32Gradient = true}),
                   bias = b.parameter("bias", DType::BF16, {48});
  const ModelValue normed = b.rmsNorm(b.layerNorm(x, 1e-5, {gain, gain}), 0.1);
  const std::vector<ModelValue> halves = b.split(
      b.linear(normed, w, {.bias = bias, .recipe = "delayed, input = <history = 2>"}), {24, 24});
  const ModelValue gated = b.multiply(b.gelu(halves[0], Gelu::Tanh), b.silu(b.relu(halves[1])));
  const ModelValue third = b.constant(1.0 / 3, gated), mask = b.compare("ogt", gated, third);
  const ModelValue y = b.add(b.elementwise("arith.select", {mask, gated, third}),
                             b.broadcast(b.convert(table, DType::BF16), gated));
  const Quantized cast = b.quantize(y, "dtype = f8E5M2, granularity = row");
  b.result("y", y);
  b.result("q", b.convert(cast.values, DType::F32));
  b.result("scale", cast.scale);
  b.result("mask", b.convert(mask, DType::F16));

  Model typed(R"(
    !x = tensor<?x40xbf16>
    !h = tensor<?x24xbf16>
    !g = tensor<40xf32>
    !m = tensor<?x24xi1>
    func.func @f(%x: !x {f8.name = "x"}, %table: tensor<24xf16> {f8.name = "table", f8.frozen})
        -> (!h {f8.name = "y"}, tensor<?x24xf32> {f8.name = "q"},
            tensor<?x1xf32> {f8.name = "scale"}, tensor<?x24xf16> {f8.name = "mask"}) {
      %gain = f8.param "gain" {frozen} : !g
      %w = f8.param "w" {f32_gradient} : tensor<48x40xbf16>
      %bias = f8.param "bias" : tensor<48xbf16>
      %0 = f8.layer_norm %x, %gain, %gain {eps = 1.0e-5} : (!x, !g, !g) -> !x
      %1 = f8.rms_norm %0 {eps = 0.1} : (!x) -> !x
      %2 = f8.linear %1, %w, %bias {recipe = #f8.recipe<delayed, input = <history = 2>>}
          : (!x, tensor<48x40xbf16>, tensor<48xbf16>) -> tensor<?x48xbf16>
      %left, %right = f8.split %2 : (tensor<?x48xbf16>) -> (!h, !h)
      %3 = f8.gelu %left {approximate = "tanh"} : !h
      %4 = f8.relu %right : !h
      %5 = f8.silu %4 : !h
      %gated = arith.mulf %3, %5 : !h
      %scalar = arith.constant 0.3333333333333333 : f64
      %third = f8.broadcast %scalar, %gated : (f64, !h) -> !h
      %mask = arith.cmpf ogt, %gated, %third : !h
      %6 = arith.select %mask, %gated, %third : !m, !h
      %7 = f8.broadcast %table, %gated : (tensor<24xf16>, !h) -> !h
      %y = arith.addf %6, %7 : !h
      %q, %scale = f8.quantize %y {cast = #f8.cast<dtype = f8E5M2, granularity = row>}
          : (!h) -> (tensor<?x24xf8E5M2>, tensor<?x1xf32>)
      %8 = arith.extf %q : tensor<?x24xf8E5M2> to tensor<?x24xf32>
      %9 = arith.uitofp %mask : !m to tensor<?x24xf16>
      return %y, %8, %scale, %9 : !h, tensor<?x24xf32>, tensor<?x1xf32>, tensor<?x24xf16>
    })");
  Model built(compile(b.text(), testDevice()));
  const Arrays inputs = randomInputs(typed.module, 9, 1);
  EXPECT_TRUE(sameBits(built.step(inputs), typed.step(inputs)));
  EXPECT_TRUE(sameBits(built.state(), typed.state()));
}

TEST(ModelBuilder, AnyNameStaysText) {
  const std::string name = "a\"} : \\ // \n é";
  ModelBuilder b(name);
  b.result(name + "3",
           b.add(b.argument(name + "1", DType::F32, {}), b.parameter(name + "2", DType::F32, {})));
  const Module module = compile(b.text(), testDevice());
  EXPECT_EQ(module.name(), name);
  EXPECT_EQ(module.arguments().at(0).name, name + "1");
  EXPECT_EQ(module.parameters().at(0).name, name + "2");
  EXPECT_EQ(module.results().at(0).name, name + "3");
}

TEST(ModelBuilder, AWrongCallIsNamedAndAddsNothing) {
  ModelBuilder b("f"), other("g");
  const ModelValue x = b.argument("x", DType::BF16, {any, 8}),
                   w = b.parameter("w", DType::BF16, {4, 8}),
                   narrow = b.parameter("narrow", DType::BF16, {4, 7}),
                   scalar = b.parameter("scalar", DType::BF16, {}), mask = b.compare("olt", x, x),
                   foreign = other.argument("x", DType::F32, {1});
  const std::string before = b.text().text;
  const std::vector<std::pair<std::function<void()>, std::string>> calls = {
      {[&] { b.linear(x, narrow); }, "'f8.linear' op expected"},
      {[&] { b.linear(x, scalar); }, "to have rank 2"},
      {[&] { b.linear(scalar, w); }, "rank 1 or more"},
      {[&] { b.linear(x, w, {.recipe = "rowwize"}); }, "rowwize"},
      {[&] { b.linear(x, w, {.recipe = "none>} // "}); }, "trailing characters"},
      {[&] { b.linear(x, w, {.dtype = DType::F8E5M2}); }, "only quantize gives float8"},
      {[&] { b.add(x, w); }, "to have one shape"},
      {[&] { b.add(x, mask); }, "'arith.addf' op"},
      {[&] { b.add(x, {}); }, "an absent one"},
      {[&] { b.result("y", foreign); }, "one of another"},
      {[&] { b.elementwise("math.cosine", {x}); }, "there is no op 'math.cosine'"},
      {[&] { b.elementwise("arith.mulf", {x}); }, "expected 2 operands"},
      {[&] { b.elementwise("func.return", {x}); }, "'func.return' op"},
      {[&] { b.elementwise("f8.relu", {}); }, "but got none"},
      {[&] { b.compare(">", x, x); }, "no predicate '>'"},
      {[&] { b.rmsNorm(x, 1e-5, {.shift = w}); }, "needs a gain"},
      {[&] { b.split(x, {4, 5}); }, "'f8.split' op"},
      {[&] { b.split(x, {9, -1}); }, "a width"},
      {[&] { b.constant(1, mask); }, "like a tensor of f32"},
      {[&] { b.quantize(scalar); }, "rank 2"},
      {[&] { b.quantize(x, "granularity = row, scaling = delayed"); }, "'f8.quantize' op"},
      {[&] { b.argument("z", DType::F32, {-2}); }, "but got -2"},
      {[&] { b.parameter("z", DType::F32, {any}); }, "'f8.param' op"}};
  for (const auto &[call, message] : calls)
    EXPECT_THAT(call, failsWith(message));
  EXPECT_EQ(b.text().text, before);
}

using Compiler = OwnCache;

TEST_F(Compiler, ServesSeveralThreadsAtOnce) {
  std::array<std::string, 4> bytes;
  {
    std::array<std::jthread, 4> threads;
    for (std::size_t i = 0; i < bytes.size(); ++i)
      threads.at(i) = std::jthread(
          [&, i] { bytes.at(i) = compileForDevice(linearText(i % 2 == 0 ? 8 : 9, 8)).toBytes(); });
  }
  for (std::size_t i = 0; i < bytes.size(); ++i)
    EXPECT_TRUE(bytes.at(i) == compileForDevice(linearText(i % 2 == 0 ? 8 : 9, 8)).toBytes());
}

} // namespace
} // namespace f8c::test
