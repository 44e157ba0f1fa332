#include "test/support/Model.h"
#include "test/support/RandomGraph.h"

namespace f8c::test {
namespace {

Array columnsOf(const Array &matrix, std::int64_t first, std::int64_t count) {
  Array part{{matrix.shape[0], count}, {}};
  for (std::int64_t row = 0; row < matrix.shape[0]; ++row)
    for (std::int64_t column = first; column < first + count; ++column)
      part.values.push_back(matrix.values[(row * matrix.shape[1]) + column]);
  return part;
}

TEST(Split, SlicesOfSlicesAndTheirGradients) {
  Model model(R"(
    !x = tensor<?x150xbf16>
    !a = tensor<?x1xbf16>
    !b = tensor<?x131xbf16>
    !rest = tensor<?x18xbf16>
    !c = tensor<?x9xbf16>
    func.func @f(%x: !x) -> (!a, !b, !c) {
      %n = arith.negf %x : !x
      %a, %b, %rest = f8.split %n : (!x) -> (!a, !b, !rest)
      %unused, %c = f8.split %rest : (!rest) -> (!c, !c)
      return %a, %b, %c : !a, !b, !c
    })");
  Arrays in = randomInputs(model.module, 133, 1), got = model.step(in);
  for (Array *negated : {&in["arg0"], &got["arg0.grad"]})
    std::ranges::transform(negated->values, negated->values.begin(), std::negate());
  for (const auto &[name, first, count] : {std::tuple<std::string, int, int>{"result0", 0, 1},
                                           {"result1", 1, 131},
                                           {"result2", 141, 9}}) {
    EXPECT_EQ(got[name].values, columnsOf(in["arg0"], first, count).values) << name;
    EXPECT_EQ(columnsOf(got["arg0.grad"], first, count).values, in[name + ".grad"].values) << name;
  }
  EXPECT_EQ(amaxReference(columnsOf(got["arg0.grad"], 132, 9).values), 0);
}

TEST(Split, KeepsTheTypeThatAGemmGivesAGradient) {
  const Module module = compileForDevice(R"(
    !t = tensor<4x4xbf16>
    func.func @f(%x: !t {f8.frozen}, %packed: tensor<4x8xbf16>) -> !t {
      %w, %unused = f8.split %packed : (tensor<4x8xbf16>) -> (!t, !t)
      %y = f8.linear %x, %w {recipe = #f8.recipe<none, gemm_grad_weight = <dtype = f32>>} : (!t, !t) -> !t
      return %y : !t
    })");
  EXPECT_EQ(module.arguments()[1].gradient, DType::F32);
}

/// The pieces of a gradient are measured, cast and summed one by one; the outcome must be that of a
/// plain layer that is handed the whole. A GPU does so only if they begin at multiples of 16.
TEST(Split, APackedLayerGetsTheGradientThatAPlainOneWould) {
  for (const auto &[recipe, first, second] :
       {std::tuple{"delayed", 144, 144}, {"tensorwise", 32, 7}, {"delayed", 7, 7}}) {
    SCOPED_TRACE(fmt::format("{}, {} + {}", recipe, first, second));
    Model plain(linearText(20, first + second, recipe)),
        packed(fmt::format(R"(
      !x = tensor<?x20xbf16>
      !w = tensor<{0}x20xbf16>
      !bias = tensor<{0}xbf16>
      !y = tensor<?x{0}xbf16>
      !a = tensor<?x{1}xbf16>
      !b = tensor<?x{2}xbf16>
      func.func @f(%x: !x {{f8.name = "x"}}) -> (!a, !b) {{
        %w = f8.param "w" : !w
        %bias = f8.param "b" : !bias
        %y = f8.linear %x, %w, %bias {{recipe = #f8.recipe<{3}>}} : (!x, !w, !bias) -> !y
        %a, %b = f8.split %y : (!y) -> (!a, !b)
        return %a, %b : !a, !b
      }})",
                           first + second, first, second, recipe));
    for (const unsigned seed : {1, 2}) {
      Arrays in = linearInputs(131, 20, first + second, seed), want = plain.step(in);
      in["result0.grad"] = columnsOf(in["y.grad"], 0, first);
      in["result1.grad"] = columnsOf(in["y.grad"], first, second);
      want["result0"] = columnsOf(want["y"], 0, first);
      want["result1"] = columnsOf(want["y"], first, second);
      want.erase("y");
      EXPECT_TRUE(sameBits(packed.step(in), want));
      EXPECT_TRUE(sameBits(packed.state(), plain.state()));
    }
  }
}

/// Among so many slices, each launch tells a shared kernel where its own lie.
TEST(Split, ManySlicesGetTheGradientThatAPlainLayerWould) {
  constexpr int count = 19;
  for (const auto &[recipe, width] : {std::pair{"delayed", 16}, {"rowwise", 32}}) {
    SCOPED_TRACE(recipe);
    ModelBuilder packed("f");
    const ModelValue x = packed.argument("x", DType::BF16, {Shape::dynamic, 20});
    const ModelValue w = packed.parameter("w", DType::BF16, {count * width, 20});
    const ModelValue b = packed.parameter("b", DType::BF16, {count * width});
    const std::vector<ModelValue> slices =
        packed.split(packed.linear(x, w, {.bias = b, .recipe = recipe}),
                     std::vector<std::int64_t>(count, width));

    Arrays in = linearInputs(35, 20, count * width, 1);
    Arrays want = Model(linearText(20, count * width, recipe)).step(in);
    for (std::int64_t i = 0; i < count; ++i) {
      const std::string name = fmt::format("y{}", i);
      packed.result(name, slices[i]);
      in[name + ".grad"] = columnsOf(in["y.grad"], i * width, width);
      want[name] = columnsOf(want["y"], i * width, width);
    }
    want.erase("y");
    Model model(packed.text().text);
    EXPECT_TRUE(sameBits(model.step(in), want));
    // A write that is switched off stays so, wherever its window lies.
    model.unwanted = {"w", "b"};
    EXPECT_TRUE(sameBits(model.step(in)["x.grad"].values, want["x.grad"].values));
  }
}

} // namespace
} // namespace f8c::test
