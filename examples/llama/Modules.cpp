#include "examples/llama/Modules.h"

#include "f8c/ModelBuilder.h"

namespace {

using f8c::ModelValue;

/// A builder that also declares the parameter of each norm and projection.
class Builder : public f8c::ModelBuilder {
public:
  Builder(const std::string &name, const Config &config) : ModelBuilder(name), config(config) {}

  ModelValue tokens(const std::string &name, std::int64_t width,
                    const f8c::ArgumentOptions &options = {}) {
    return argument(name, config.dtype, {f8c::Shape::dynamic, width}, options);
  }

  ModelValue normalize(ModelValue x) {
    return rmsNorm(x, 1e-5, {.gain = parameter("norm.weight", config.dtype, {config.width()})});
  }

  ModelValue project(const std::string &name, ModelValue x, std::int64_t from, std::int64_t to) {
    return linear(x, parameter(name + ".weight", config.dtype, {to, from}),
                  {.recipe = config.recipe});
  }

private:
  const Config &config;
};

/// Embeds by a GEMM on one-hot rows, which suits 256 tokens. A real vocabulary needs a gather
/// kernel.
f8c::ModelText buildEmbedding(const Config &config) {
  Builder model("embedding", config);
  const ModelValue oneHot = model.tokens("one_hot", Config::vocabulary, {.frozen = true});
  const ModelValue table =
      model.parameter("weight", config.dtype, {config.width(), Config::vocabulary});
  model.result("x", model.linear(oneHot, table, {.recipe = "none"}));
  return model.text();
}

f8c::ModelText buildBeforeAttention(const Config &config) {
  const std::int64_t width = config.width();
  Builder model("before_attention", config);
  const ModelValue normed = model.normalize(model.tokens("x", width));
  for (const char *name : {"q", "k", "v"})
    model.result(name, model.project(name, normed, width, width));
  return model.text();
}

f8c::ModelText buildAfterAttention(const Config &config) {
  const std::int64_t width = config.width(), hidden = config.hiddenWidth();
  Builder model("after_attention", config);
  const ModelValue mixed = model.tokens("mixed", width), x = model.tokens("x", width);
  const ModelValue h = model.add(x, model.project("o", mixed, width, width));

  const ModelValue normed = model.normalize(h);
  const ModelValue gate = model.project("gate", normed, width, hidden);
  const ModelValue up = model.project("up", normed, width, hidden);
  const ModelValue gated = model.multiply(model.silu(gate), up);
  model.result("y", model.add(h, model.project("down", gated, hidden, width)));
  return model.text();
}

f8c::ModelText buildHead(const Config &config) {
  Builder model("head", config);
  const ModelValue normed = model.normalize(model.tokens("x", config.width()));
  model.result("logits", model.project("output", normed, config.width(), Config::vocabulary));
  return model.text();
}

/// Compiles with f32 gradients, since micro-batches and chunks accumulate into them, and 16 bits
/// would round each time.
f8c::Module compileFor(const f8c::Device &device, const f8c::ModelText &model) {
  return f8c::compile(model, device, {.f32Gradients = true});
}

} // namespace

Modules::Modules(const Config &config, const f8c::Device &device)
    : embedding(compileFor(device, buildEmbedding(config))),
      beforeAttention(compileFor(device, buildBeforeAttention(config))),
      afterAttention(compileFor(device, buildAfterAttention(config))),
      head(compileFor(device, buildHead(config))) {}
