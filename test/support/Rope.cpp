#include "test/support/Rope.h"

#include "f8c/ModelBuilder.h"

namespace f8c::test {

std::string ropeText(const RopeSizes &sizes, const std::string &recipe) {
  const auto [heads, size, isInterleaved, hasNorm] = sizes;
  constexpr std::int64_t tokens = Shape::dynamic;
  ModelBuilder model("rope");
  ModelValue x = model.argument("x", DType::BF16, {tokens, heads * size});
  if (!recipe.empty())
    x = model.linear(x, model.parameter("w", DType::BF16, {heads * size, heads * size}),
                     {.recipe = recipe});
  x = model.reshape(x, {tokens, heads, size});
  if (hasNorm)
    x = model.rmsNorm(x, 1e-6, {.gain = model.parameter("gain", DType::BF16, {size})});

  const std::int64_t half = isInterleaved ? 1 : size / 2;
  const std::vector<ModelValue> halves =
      model.split(isInterleaved ? model.reshape(x, {tokens, heads, size / 2, 2}) : x, {half, half});
  const ModelValue rotated =
      model.reshape(model.concat({model.elementwise("arith.negf", {halves[1]}), halves[0]}),
                    {tokens, heads, size});
  auto times = [&](ModelValue value, const std::string &name) {
    const ModelValue table = model.argument(name, DType::BF16, {tokens, 1, size}, {.frozen = true});
    return model.multiply(value, model.broadcast(table, value));
  };
  const ModelValue along = times(x, "cos");
  model.result("y", model.add(along, times(rotated, "sin")));
  return model.text().text;
}

} // namespace f8c::test
