/// `f32_gradient`, and `CompileOptions::f32Gradients`.

#include "runtime/hal/Backend.h"
#include "test/support/LinearLayer.h"
#include "test/support/RandomGraph.h"

#include <regex>

namespace f8c::test {
namespace {

// An f32 parameter has had an f32 gradient all along, and holds every bf16 value.
TEST(F32Gradients, AreThoseThatF32ParametersWithTheSameValuesGet) {
  const std::string text = R"(
    !x = tensor<?x40xbf16>
    !h = tensor<?x24xbf16>
    !v = tensor<40xP>
    !w = tensor<24x40xP>
    !b = tensor<24xP>
    func.func @f(%x: !x {f8.name = "x"}) -> (!h {f8.name = "y"}) {
      %gain = f8.param "gain" {} : !v
      %shift = f8.param "shift" {} : !v
      %tied = f8.param "tied" {} : !w
      %both = f8.param "both" {} : tensor<48xP>
      %idle = f8.param "idle" {} : !b
      %bias, %factor = f8.split %both : (tensor<48xP>) -> (!b, !b)
      %n = f8.layer_norm %x, %gain, %shift {eps = 1.0e-5} : (!x, !v, !v) -> !x
      %a = f8.linear %n, %tied, %bias : (!x, !w, !b) -> !h
      %b = f8.linear %x, %tied {recipe = #f8.recipe<none>} : (!x, !w) -> !h
      %factors = f8.broadcast %factor, %b : (!b, !h) -> !h
      %scaled = arith.mulf %b, %factors : !h
      %y = arith.addf %a, %scaled : !h
      return %y : !h
    })";
  auto spell = [&](const char *type, const char *attributes) {
    return std::regex_replace(std::regex_replace(text, std::regex("P"), type), std::regex("\\{\\}"),
                              attributes);
  };
  Model marked(spell("bf16", "{f32_gradient}"));
  const Arrays inputs = randomInputs(marked.module, 37, 1), got = marked.step(inputs);
  EXPECT_TRUE(sameBits(got, Model(spell("f32", "")).step(inputs)));
  EXPECT_TRUE(sameBits(got, Model(spell("bf16", ""), {.f32Gradients = true}).step(inputs)));
  for (const TensorInfo &info : marked.module.parameters())
    EXPECT_EQ(info.gradient, DType::F32) << info.name;
  EXPECT_EQ(marked.module.arguments().front().gradient, DType::BF16);
}

using F32Gradient = LinearLayer;

TEST_F(F32Gradient, TakesWhatBF16WouldLoseAndAddsInsideTheGemm) {
  // cuBLASLt writes a result in place only if its sides are multiples of 16.
  const std::int64_t width = 32;
  in = linearInputs(m, width, n);
  const Tensor input = upload(in["x"]), weight = upload(in["w"]);
  const Tensor wide(device, DType::F32, {n, width}), bias(device, DType::F32, {n});
  Layer precise(context, "precise",
                compileForDevice(linearText(width, n, "delayed"), {.f32Gradients = true}),
                {{"w", weight, wide}, {"b", b, bias}});
  precise.backward(precise.forward({input}, {y}), {dy}, {});
  Values sums = wide.read(), biasSums = bias.read();
  wide.write(Values(n * width, 1024));
  bias.write(Values(n, 1024));

  int inPlace = 0;
  counts->onGemm = [&](const GemmShape &shape, const runtime::GemmOperands &operands, Stream) {
    inPlace += operands.result == wide.view().data && shape.accumulate ? 1 : 0;
  };
  precise.backward(precise.forward({input}, {y}), {dy}, {}, {.accumulate = true});
  EXPECT_EQ(inPlace, 1);
  for (Values *values : {&sums, &biasSums})
    for (float &value : *values)
      value += 1024;
  // A GPU may round once where this rounds twice.
  EXPECT_THAT(wide.read(), testing::Pointwise(testing::FloatNear(0x1p-13F), sums));
  EXPECT_EQ(bias.read(), biasSums);
  EXPECT_NE(sums, Values(n * width, 1024));
}

} // namespace
} // namespace f8c::test
