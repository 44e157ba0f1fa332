#include "examples/llama/Modules.h"

#include "f8c/ModelBuilder.h"

namespace {

using f8c::ModelValue;
using enum f8c::DType;

constexpr std::int64_t anyTokens = f8c::Shape::dynamic;

/// A builder with the pieces of a Llama layer, each of which declares its own parameter.
class Builder : public f8c::ModelBuilder {
public:
  Builder(const std::string &name, const Architecture &shape, const Compute &compute)
      : ModelBuilder(name), shape(shape), compute(compute) {}

  ModelValue normalize(const std::string &name, ModelValue x, std::int64_t width) {
    return rmsNorm(x, shape.epsilon, {.gain = parameter(name + ".weight", F32, {width})});
  }

  ModelValue project(const std::string &name, ModelValue x, std::int64_t from, std::int64_t to) {
    return linear(x, parameter(name + ".weight", F32, {to, from}), {.recipe = compute.recipe});
  }

  /// Projects to `[tokens, heads, headWidth]`, in f32.
  ModelValue projectToHeads(const std::string &name, ModelValue x, std::int64_t heads) {
    const ModelValue flat = project(name, x, shape.width, heads * shape.headWidth);
    return convert(reshape(flat, {anyTokens, heads, shape.headWidth}), F32);
  }

  /// RoPE, in Hugging Face's layout: feature i turns with feature i + headWidth / 2.
  ModelValue rotate(ModelValue x, ModelValue cos, ModelValue sin) {
    const std::vector<ModelValue> halves = split(x, {shape.headWidth / 2, shape.headWidth / 2});
    const ModelValue turned = concat({elementwise("arith.negf", {halves[1]}), halves[0]});
    return add(multiply(x, broadcast(cos, x)), multiply(turned, broadcast(sin, x)));
  }

private:
  const Architecture &shape;
  const Compute &compute;
};

} // namespace

f8c::ModelText buildBeforeAttention(const Architecture &shape, const Compute &compute) {
  Builder model("before_attention", shape, compute);
  const ModelValue x = model.argument("x", F32, {anyTokens, shape.width});
  const f8c::Shape angles = {anyTokens, 1, shape.headWidth};
  const ModelValue cos = model.argument("cos", F32, angles, {.frozen = true});
  const ModelValue sin = model.argument("sin", F32, angles, {.frozen = true});

  const ModelValue normed =
      model.convert(model.normalize("input_layernorm", x, shape.width), compute.dtype);
  for (const auto &[name, heads] : {std::pair{"q", shape.heads}, {"k", shape.keyHeads}}) {
    const std::string prefix = std::string("self_attn.") + name;
    ModelValue value = model.projectToHeads(prefix + "_proj", normed, heads);
    if (shape.hasHeadNorms)
      value = model.normalize(prefix + "_norm", value, shape.headWidth);
    model.result(name, model.rotate(value, cos, sin));
  }
  model.result("v", model.projectToHeads("self_attn.v_proj", normed, shape.keyHeads));
  return model.text();
}

f8c::ModelText buildAfterAttention(const Architecture &shape, const Compute &compute) {
  const std::int64_t width = shape.width, hidden = shape.hiddenWidth,
                     allHeads = shape.heads * shape.headWidth;
  Builder model("after_attention", shape, compute);
  const ModelValue mixed = model.argument("mixed", F32, {anyTokens, allHeads});
  const ModelValue x = model.argument("x", F32, {anyTokens, width});

  const ModelValue attended =
      model.project("self_attn.o_proj", model.convert(mixed, compute.dtype), allHeads, width);
  const ModelValue h = model.add(x, model.convert(attended, F32));
  const ModelValue normed =
      model.convert(model.normalize("post_attention_layernorm", h, width), compute.dtype);
  const ModelValue gate = model.project("mlp.gate_proj", normed, width, hidden);
  const ModelValue up = model.project("mlp.up_proj", normed, width, hidden);
  const ModelValue down =
      model.project("mlp.down_proj", model.multiply(model.silu(gate), up), hidden, width);
  model.result("y", model.add(h, model.convert(down, F32)));
  return model.text();
}

f8c::ModelText buildHead(const Architecture &shape, const Compute &compute) {
  Builder model("head", shape, compute);
  const ModelValue x = model.argument("x", F32, {anyTokens, shape.width});
  const ModelValue labels = model.argument("labels", I32, {anyTokens});

  const ModelValue normed =
      model.convert(model.normalize("model.norm", x, shape.width), compute.dtype);
  const ModelValue weight = model.parameter(shape.isTied ? embeddingName : headName, F32,
                                            {shape.vocabulary, shape.width});
  const std::string &recipe = compute.headRecipe.empty() ? compute.recipe : compute.headRecipe;
  model.result("loss", model.linearCrossEntropy(normed, weight, labels,
                                                {.recipe = recipe, .chunk = compute.chunk}));
  return model.text();
}

f8c::ModelText buildTable(const Architecture &shape) {
  f8c::ModelBuilder model("table");
  model.result("table", model.parameter(embeddingName, F32, {shape.vocabulary, shape.width}));
  return model.text();
}
