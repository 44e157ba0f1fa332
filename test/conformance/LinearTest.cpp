#include "runtime/hal/Backend.h"
#include "test/support/LinearReference.h"

#include <cmath>

namespace f8c::test {
namespace {

constexpr DType e4m3 = DType::F8E4M3FN, e5m2 = DType::F8E5M2;

Seen seenTensorwise(Arrays &in) {
  return {throughFloat8(e4m3, in["x"].values), throughFloat8(e4m3, in["w"].values),
          throughFloat8(e5m2, in["y.grad"].values)};
}

TEST(Linear, NoSizeNeedBeAMultipleOf16) {
  for (const auto &[k, n] :
       {std::pair{16, 16}, {17, 16}, {16, 17}, {1, 1}, {160, 160}, {131, 260}}) {
    Model model(linearText(k, n));
    for (const int m : {1, 17, 128, 300}) {
      Arrays in = linearInputs(m, k, n);
      expectStep(model, in, seenTensorwise(in));
    }
  }
}

TEST(Linear, RowsWiderThanATile) {
  Model model(linearText(4100, 3));
  Arrays in = linearInputs(130, 4100, 3);
  expectStep(model, in, seenTensorwise(in));
  Model wide(linearText(3, 4100));
  in = linearInputs(130, 3, 4100);
  expectStep(wide, in, seenTensorwise(in));
}

TEST(Linear, AWeightMayBeStoredTransposed) {
  Arrays in = linearInputs(40, 33, 20);
  Model float8(withTransposedWeights(linearText(33, 20))),
      baseline(withTransposedWeights(linearText(33, 20, "none")));
  EXPECT_EQ(float8.module.parameters()[0].shape, Shape({33, 20}));
  float8.transposed = baseline.transposed = {"w", "w.grad"};
  expectStep(float8, in, seenTensorwise(in));
  expectStep(baseline, in, {uncast(in["x"]), uncast(in["w"]), uncast(in["y.grad"])});
}

TEST(Linear, EveryWideType) {
  for (DType type : {DType::BF16, DType::F16, DType::F32}) {
    Arrays in = linearInputs(40, 33, 20, 0, type);
    Model float8(linearText(33, 20, "tensorwise", type)),
        baseline(linearText(33, 20, "none", type));
    expectStep(float8, in, seenTensorwise(in));
    expectStep(baseline, in, {uncast(in["x"]), uncast(in["w"]), uncast(in["y.grad"])});
  }
}

TEST(Linear, EachUseTakesItsOwnCast) {
  Model model(linearText(33, 20, R"(tensorwise,
      input = <scaling = static, scale = 300>, input_for_grad_weight = <scale = 2, dtype = f8E5M2>,
      weight_for_grad_input = <power_of_two = true, margin = 9>,
      grad_output_for_grad_weight = <dtype = f8E4M3FN>)"));
  Arrays in = linearInputs(40, 33, 20);
  const Values &x = in["x"].values, &w = in["w"].values, &dy = in["y.grad"].values;
  expectStep(model, in,
             {throughFloat8(e4m3, x, 300), throughFloat8(e4m3, w), throughFloat8(e5m2, dy),
              throughFloat8(e5m2, x, 2),
              throughFloat8(e4m3, w, scaleReference(e4m3, amaxReference(w), 9, true)),
              throughFloat8(e4m3, dy)});
}

TEST(Linear, EachGemmTakesItsOwnPrecisionAndType) {
  Model model(linearText(33, 20, R"(tensorwise, gemm_grad_input = <dtype = f16>,
      gemm_grad_weight = <high_precision = true, dtype = f32>)"));
  EXPECT_EQ(model.module.arguments()[0].gradient, DType::F16);
  EXPECT_EQ(model.module.parameters()[0].gradient, DType::F32);
  Arrays in = linearInputs(40, 33, 20);
  Seen seen = seenTensorwise(in);
  seen.xForGradWeight = uncast(in["x"]);
  seen.dyForGradWeight = uncast(in["y.grad"]);
  expectStep(model, in, seen);
}

TEST(Linear, WideParametersRoundToTheActivationsType) {
  Model model(R"(
    func.func @f(%x: tensor<1xbf16>) -> tensor<1xbf16> {
      %w = f8.param "w" : tensor<1x1xf32>
      %b = f8.param "b" : tensor<1xf32>
      %y = f8.linear %x, %w, %b {recipe = #f8.recipe<none>}
          : (tensor<1xbf16>, tensor<1x1xf32>, tensor<1xf32>) -> tensor<1xbf16>
      return %y : tensor<1xbf16>
    })");
  // Both round to a magnitude of 1. Had either not, the sum would show it.
  EXPECT_EQ(
      model
          .infer(
              {{"arg0", {{1}, {1}}}, {"w", {{1, 1}, {1.001F}}}, {"b", {{1}, {-1.003F}}}})["result0"]
          .values,
      Values{0});
}

TEST(Linear, LongPositiveSumsKeepTheirBound) {
  constexpr std::int64_t length = 16384;
  Arrays in = linearInputs(length, 16, 16);
  for (const char *name : {"x", "y.grad"})
    for (float &value : in[name].values)
      value = std::abs(value);
  Model model(linearText(16, 16, "tensorwise, gemm_grad_weight = <dtype = f32>"));
  expectStep(model, in, seenTensorwise(in));
}

TEST(Linear, FastAccumulationIsASwitchOfEachGemmAndOffForGradients) {
  auto switchesOf = [](const std::string &recipe) {
    std::vector<bool> switches;
    const auto counts = std::make_shared<Counts>();
    counts->onGemm = [&](const GemmShape &shape, auto &&...) {
      switches.push_back(shape.fastAccum);
    };
    Model(compileForDevice(linearText(16, 16, recipe)), watchedDevice(counts))
        .step(linearInputs(4, 16, 16));
    return switches;
  };
  EXPECT_THAT(switchesOf("tensorwise"), testing::ElementsAre(true, false, false));
  EXPECT_THAT(
      switchesOf(
          "tensorwise, gemm_output = <fast_accum = false>, gemm_grad_weight = <fast_accum = true>"),
      testing::ElementsAre(false, false, true));
  EXPECT_THAT(switchesOf("tensorwise, gemm_grad_input = <fast_accum = true>"),
              testing::ElementsAre(true, true, false));
}

TEST(Linear, AnEmptyBatchGivesZeroGradientsAndLeavesScalesUsable) {
  for (const char *recipe : {"tensorwise", "delayed", "none"}) {
    Model model(linearText(17, 10, recipe)), fresh(model.module);
    Arrays out = model.step(linearInputs(0, 17, 10));
    EXPECT_EQ(out["y"].shape, Shape({0, 10}));
    EXPECT_EQ(out["x.grad"].shape, Shape({0, 17}));
    EXPECT_EQ(out["w.grad"].values, Values(170, 0));
    EXPECT_EQ(out["b.grad"].values, Values(10, 0));
    EXPECT_TRUE(sameBits(model.step(linearInputs(5, 17, 10)), fresh.step(linearInputs(5, 17, 10))));
  }
}

TEST(Linear, DirtyScratchMemoryChangesNothing) {
  Model model(linearText(150, 150)), fresh(model.module);
  Arrays poison = linearInputs(300, 150, 150);
  for (auto &[name, array] : poison)
    std::ranges::fill(array.values, NAN);
  model.step(poison);
  Arrays in = linearInputs(150, 150, 150);
  EXPECT_TRUE(sameBits(model.step(in), fresh.step(in)));
  expectStep(model, in, seenTensorwise(in));
}

// Outside the matrix a kernel computes on zeros, of which a quotient is NaN.
TEST(Linear, WhatAFusedOpMakesOfThePaddingStaysOutOfTheGemms) {
  Model divided(R"(
    !x = tensor<?x17xbf16>
    !y = tensor<?x10xbf16>
    func.func @f(%x: !x {f8.name = "x"}, %ones: !x {f8.name = "ones", f8.frozen}) -> (!y {f8.name = "y"}) {
      %w = f8.param "w" : tensor<10x17xbf16>
      %b = f8.param "b" : tensor<10xbf16>
      %same = arith.divf %x, %ones : !x
      %y = f8.linear %same, %w, %b : (!x, tensor<10x17xbf16>, tensor<10xbf16>) -> !y
      return %y : !y
    })");
  Arrays in = linearInputs(37, 17, 10);
  in["ones"] = filledArray({37, 17}, 1);
  EXPECT_TRUE(sameBits(divided.step(in), Model(linearText(17, 10)).step(in)));
}

TEST(Linear, LeadingDimensionsAreJustRows) {
  Model nested(R"(
    !x = tensor<?x3x?x17xbf16>
    !y = tensor<?x3x?x10xbf16>
    func.func @f(%x: !x {f8.name = "x"}) -> (!y {f8.name = "y"}) {
      %w = f8.param "w" : tensor<10x17xbf16>
      %b = f8.param "b" : tensor<10xbf16>
      %y = f8.linear %x, %w, %b : (!x, tensor<10x17xbf16>, tensor<10xbf16>) -> !y
      return %y : !y
    })");
  Arrays in = linearInputs(150, 17, 10);
  const Arrays flat = Model(linearText(17, 10)).step(in);
  in["x"].shape = {2, 3, 25, 17};
  in["y.grad"].shape = {2, 3, 25, 10};
  EXPECT_TRUE(sameBits(nested.step(in), flat));
}

} // namespace
} // namespace f8c::test
