/// `f8.quantize` with an amax that stands in for the tensor's own.

#include "test/support/Model.h"

namespace f8c::test {
namespace {

constexpr std::int64_t columns = 37;

Module quantizer(const std::string &cast, bool takesAmax) {
  ModelBuilder model("quantize");
  const ModelValue x =
      model.argument("x", DType::BF16, {Shape::dynamic, columns}, {.frozen = true});
  const ModelValue amax =
      takesAmax ? model.argument("amax", DType::F32, {1}, {.frozen = true}) : ModelValue();
  const auto [values, scale] = model.quantize(x, cast, {.amax = amax, .name = "fc.input"});
  model.result("q", values);
  model.result("scale", scale);
  return compileForDevice(model.text().text);
}

// The spreads make a history first fit, then clip, and then fall short.
TEST(GivenAmax, SomeRowsGetTheBytesOfTheWhole) {
  for (const std::string cast :
       {"", "power_of_two = true, dtype = e5m2", "scaling = delayed, history = 2, margin = 1",
        "scaling = delayed, recast = false", "scaling = static, scale = 3"}) {
    SCOPED_TRACE(cast);
    Model whole(quantizer(cast, false)), part(quantizer(cast, true));
    for (unsigned seed = 0; const float spread : {1.0F, 0.9F, 40.0F, 1.0F, 0.001F, 0.001F}) {
      Array x = randomArray({9, columns}, ++seed, spread);
      x.values.back() = roundReference(DType::BF16, -5 * spread);
      Arrays want = whole.step({{"x", x}});
      const Array amax{{1}, {amaxReference(x.values)}};
      x.shape[0] = 4;
      x.values.resize(4 * columns);
      want["q"].values.resize(4 * columns);
      EXPECT_TRUE(sameBits(part.step({{"x", x}, {"amax", amax}}), want));
      EXPECT_TRUE(sameBits(part.state(), whole.state()));
    }
    EXPECT_EQ(part.state().contains("layer/fc.input"), cast.find("delayed") != std::string::npos);
  }
}

TEST(GivenAmax, TheReciprocalOfItsScaleIsWhatAGemmTakes) {
  auto modelOf = [](bool castsFirst) {
    ModelBuilder model("linear");
    ModelValue x = model.argument("x", DType::F32, {Shape::dynamic, columns}, {.frozen = true});
    if (castsFirst) {
      const auto [values, scale] = model.quantize(x, castOf("tensorwise", "input").value().text);
      x = model.dequantize(values,
                           model.elementwise("arith.divf", {model.constant(1, scale), scale}),
                           {.dtype = DType::F32});
    }
    model.result("y", model.linear(x, model.parameter("w", DType::F32, {5, columns})));
    return model.text().text;
  };
  Model first(modelOf(true)), inside(modelOf(false));
  for (unsigned seed = 0; seed < 20; ++seed) {
    const Arrays in = {{"x", randomArray({3, columns}, seed, 1, DType::F32)},
                       {"w", randomArray({5, columns}, 100)},
                       {"y.grad", randomArray({3, 5}, 101)}};
    EXPECT_TRUE(sameBits(first.step(in), inside.step(in)));
  }
}

} // namespace
} // namespace f8c::test
