#include "test/support/Model.h"
#include "test/support/OwnCache.h"
#include "test/support/RandomGraph.h"

#include <cmath>
#include <thread>

namespace f8c::test {
namespace {

constexpr std::int64_t any = Shape::dynamic;

TEST(CastOf, DescribesAnOperandsCast) {
  const CastInfo weight = castOf("blockwise", "weight_for_grad_input").value_or(CastInfo());
  EXPECT_EQ(weight.text, "dtype = f8E4M3FN, granularity = block128x128, power_of_two = true");
  EXPECT_EQ(std::pair(weight.blockRows, weight.blockColumns), std::pair(128L, 128L));
  const CastInfo gradient = castOf("tensorwise", "grad_output").value_or(CastInfo());
  EXPECT_EQ(gradient.dtype, DType::F8E5M2);
  EXPECT_FALSE(gradient.powerOfTwo);
  EXPECT_TRUE(castOf("mxfp8", "input").value_or(CastInfo()).powerOfTwo);
  EXPECT_FALSE(castOf("rowwise_with_gw_hp", "input_for_grad_weight"));
  EXPECT_THAT([] { castOf("rowwise", "bias"); }, failsWith("but got 'bias'"));
  EXPECT_THAT([] { castOf("rowwize", "input"); }, failsWith("rowwize"));
}

TEST(CastOf, GivesTextWithNoIdleKey) {
  for (const auto &[keys, text] :
       {std::pair{"history = 1, amax = most_recent, recast = false, margin = 2",
                  "scaling = delayed, history = 1, margin = 2, recast = false"},
        {"scaling = static, scale = 1e-30, margin = 2", "scaling = static, scale = 1.e-30"}}) {
    const CastInfo cast =
        castOf(fmt::format("delayed, input = <{}>", keys), "input").value_or(CastInfo());
    EXPECT_EQ(cast.text, std::string("dtype = f8E4M3FN, ") + text);
    EXPECT_THAT(checkRecipe("tensorwise, input = <" + cast.text + ">"), testing::IsEmpty());
  }
}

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

TEST(ModelBuilder, CombinesNegatesAndSelectsMasks) {
  ModelBuilder b("f");
  const ModelValue x = b.argument("x", DType::F32, {any, 4});
  const ModelValue odd = b.compare("oeq", b.elementwise("math.absf", {x}), b.constant(1, x)),
                   positive = b.compare("ogt", x, b.constant(0, x)),
                   negated = b.elementwise("arith.xori", {positive, b.compare("true", x, x)});
  b.result("and", b.convert(b.elementwise("arith.andi", {odd, positive}), DType::F32));
  b.result("or", b.convert(b.elementwise("arith.ori", {odd, positive}), DType::F32));
  b.result("not", b.convert(negated, DType::F32));
  b.result("select",
           b.convert(b.elementwise("arith.select", {odd, positive, negated}), DType::F32));
  const Arrays outputs =
      Model(compile(b.text(), testDevice())).infer({{"x", {{1, 4}, {NAN, -1, 1, 2}}}});
  EXPECT_THAT(outputs.at("and").values, testing::ElementsAre(0, 0, 1, 0));
  EXPECT_THAT(outputs.at("or").values, testing::ElementsAre(0, 1, 1, 1));
  EXPECT_THAT(outputs.at("not").values, testing::ElementsAre(1, 1, 0, 0));
  EXPECT_THAT(outputs.at("select").values, testing::ElementsAre(1, 0, 1, 0));
}

TEST(ModelBuilder, NoGradientPassesAStopOrComesFromAFrozenResult) {
  for (const bool isAllFrozen : {false, true}) {
    ModelBuilder b("f");
    const ModelValue x = b.argument("x", DType::F32, {any, 1, 2}),
                     scale = b.parameter("scale", DType::F32, {});
    const ModelValue scaled = b.multiply(b.stopGradient(x), b.broadcast(b.stopGradient(scale), x));
    b.result("y", b.multiply(x, scaled), {.frozen = isAllFrozen});
    b.result("twice", b.add(x, x), {.frozen = true});
    const Module module = compile(b.text(), testDevice());
    EXPECT_FALSE(module.results().at(1).gradient);
    Arrays inputs = {{"x", {{1, 1, 2}, {2, 3}}}, {"scale", filledArray({}, 5)}};
    if (!isAllFrozen)
      inputs["y.grad"] = filledArray({1, 1, 2}, 1);
    const Arrays outputs = Model(module).step(inputs);
    EXPECT_THAT(outputs.at("y").values, testing::ElementsAre(20, 45));
    EXPECT_THAT(outputs.at("twice").values, testing::ElementsAre(4, 6));
    EXPECT_THAT(outputs.at("x.grad").values,
                testing::ElementsAre(isAllFrozen ? 0 : 10, isAllFrozen ? 0 : 15));
    EXPECT_THAT(outputs.at("scale.grad").values, testing::ElementsAre(0));
  }
}

/// Hugging Face's models widen a norm's input and apply the gain themselves: Llama's after
/// rounding, and Gemma's in f32 and with an offset of 1.
TEST(ListSteps, ANormCostsTheSameHoweverItIsSpelled) {
  using Spelling = std::function<ModelValue(ModelBuilder &, ModelValue x, ModelValue gain)>;
  auto stepsOf = [](const Spelling &norm) {
    ModelBuilder b("f");
    const ModelValue x = b.argument("x", DType::BF16, {any, 256}),
                     gain = b.parameter("gain", DType::BF16, {256});
    b.result("y", b.linear(norm(b, x, gain), b.parameter("w", DType::BF16, {64, 256})));
    return listSteps(b.text(), "sm_90", 512);
  };
  auto costsOf = [](const std::vector<StepInfo> &steps) {
    std::vector<std::tuple<std::string, std::string, std::int64_t>> costs;
    costs.reserve(steps.size());
    for (const StepInfo &step : steps)
      costs.emplace_back(step.phase, step.kind, step.bytes);
    return costs;
  };
  const std::vector<StepInfo> own = stepsOf(
      [](ModelBuilder &b, ModelValue x, ModelValue gain) { return b.rmsNorm(x, 1e-5, {gain}); });
  const auto gemm = std::ranges::find(own, "gemm", &StepInfo::kind);
  ASSERT_NE(gemm, own.end());
  EXPECT_EQ(gemm->phase, "forward");
  EXPECT_EQ(gemm->flops, 2 * 512 * 64 * 256);
  EXPECT_THAT(gemm->ops, testing::ElementsAre("f8.linear"));

  const Spelling llama = [](ModelBuilder &b, ModelValue x, ModelValue gain) {
    const ModelValue normed = b.convert(b.rmsNorm(b.convert(x, DType::F32), 1e-5), DType::BF16);
    return b.multiply(b.broadcast(gain, normed), normed);
  };
  const Spelling gemma = [](ModelBuilder &b, ModelValue x, ModelValue gain) {
    const ModelValue normed = b.rmsNorm(b.convert(x, DType::F32), 1e-5),
                     wide = b.convert(gain, DType::F32);
    return b.convert(b.multiply(normed, b.broadcast(b.add(b.constant(1, wide), wide), normed)),
                     DType::BF16);
  };
  EXPECT_EQ(costsOf(stepsOf(llama)), costsOf(own));
  EXPECT_EQ(costsOf(stepsOf(gemma)), costsOf(own));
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
