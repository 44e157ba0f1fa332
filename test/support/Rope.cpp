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

void buildRope(CheckedModel &model, const RopeCase &rope) {
  using Value = CheckedModel::Value;
  constexpr std::int64_t varying = Shape::dynamic;
  const auto &[name, heads, size, turning, isInterleaved] = rope;
  const Value x = model.argument({varying, varying, heads * size});
  const Value normed = model.norm(model.reshape(x, x.shapeWith(1, {heads, size})),
                                  model.parameter({size}), /*centers=*/turning < size);
  const std::vector<Value> parts =
      turning < size ? model.split(normed, {turning, size - turning}) : std::vector{normed};
  const Value pairs =
      isInterleaved ? model.reshape(parts[0], parts[0].shapeWith(1, {turning / 2, 2})) : parts[0];
  const std::vector<Value> halves = model.split(pairs, {pairs.width() / 2, pairs.width() / 2});

  const Shape angles =
      isInterleaved ? Shape{1, varying, 1, turning / 2, 1} : Shape{1, varying, 1, turning / 2};
  const Value cos = model.broadcast(model.argument(angles, /*frozen=*/true), halves[0]);
  const Value sin = model.broadcast(model.argument(angles, /*frozen=*/true), halves[0]);
  auto turn = [&](const Value &own, const Value &other) {
    const Value along = model.multiply(own, cos);
    return model.add(along, model.multiply(other, sin));
  };
  const Value turned = model.reshape(
      model.concat({turn(halves[0], model.negate(halves[1])), turn(halves[1], halves[0])}),
      parts[0].shape);
  model.result(turning < size ? model.concat({turned, parts[1]}) : turned);
}

} // namespace f8c::test
