#pragma once

#include "test/support/Model.h"

namespace f8c::test {

/// `y = (x * x) w^T` on constant tensors, so that gradients are known by hand and backward reads x.
class Squares : public testing::Test {
protected:
  static constexpr std::int64_t rows = 8, width = 16;

  static Module compileSquares() {
    ModelBuilder model("squares");
    const auto x = model.argument("x", DType::F32, {Shape::dynamic, width});
    const auto w = model.parameter("w", DType::F32, {width, width});
    model.result("y", model.linear(model.multiply(x, x), w, {.recipe = "tensorwise_pow2"}));
    return compileForDevice(model.text().text);
  }

  static Tensor filled(float value, const Shape &shape = {rows, width}) {
    return toDevice(testDevice(), DType::F32, filledArray(shape, value));
  }

  const Module module = compileSquares();
  const Tensor x = filled(1), y = filled(0), dy = filled(1), dx = filled(0);
  const Tensor w = filled(1, {width, width}), dw = filled(-1, {width, width});
  Context context{testDevice()};
  Layer layer{context, "first", module, {{"w", w, dw}}};
};

} // namespace f8c::test
