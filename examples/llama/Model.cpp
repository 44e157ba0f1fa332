#include "examples/llama/Model.h"

#include <algorithm>
#include <cmath>
#include <ranges>

namespace {

/// Returns strided views of q, k and v, which attention needs side by side in one matrix.
std::vector<f8c::TensorView> thirdsOf(const f8c::Tensor &matrix) {
  const std::int64_t width = matrix.shape()[1] / 3;
  return {f8c::slice(matrix, 1, 0, width), f8c::slice(matrix, 1, width, width),
          f8c::slice(matrix, 1, 2 * width, width)};
}

/// Returns the summed loss of the rows that have targets, and replaces their logits by the gradient
/// of `factor * loss`.
float crossEntropy(const f8c::Tensor &logits, std::span<const std::uint8_t> targets, float factor) {
  std::vector<float> scores = logits.read();
  float loss = 0;
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const std::span row = std::span(scores).subspan(i * Config::vocabulary, Config::vocabulary);
    const float top = std::ranges::max(row), right = row[targets[i]];
    float sum = 0;
    for (float &score : row)
      sum += score = std::exp(score - top);
    loss += std::log(sum) + top - right;
    row[targets[i]] -= sum;
    for (float &score : row)
      score *= factor / sum;
  }
  logits.write(scores);
  return loss;
}

} // namespace

Model::Model(f8c::Context &context, const Config &config, const Modules &modules, Weights &weights)
    : config(config), device(context.device()),
      embedding(context, "embedding", modules.embedding, weights.add(modules.embedding)),
      head(context, "head", modules.head, weights.add(modules.head)),
      oneHot(makeTensor(config.tokens(), Config::vocabulary)),
      last(makeTensor(config.tokens(), config.width())),
      qkv(makeTensor(config.tokens(), 3 * config.width())),
      dQkv(makeTensor(config.tokens(), 3 * config.width())),
      dMixed(makeTensor(config.tokens(), config.width())),
      dx(makeTensor(config.tokens(), config.width())),
      dy(makeTensor(config.tokens(), config.width())),
      logits(makeTensor(config.chunk, Config::vocabulary)) {
  for (std::int64_t index = 0; index < config.layers; ++index) {
    const auto makeLayer = [&](const f8c::Module &module) {
      return f8c::Layer(context, std::to_string(index) + "." + module.name(), module,
                        weights.add(module));
    };
    blocks.push_back({.before = makeLayer(modules.beforeAttention),
                      .after = makeLayer(modules.afterAttention),
                      .attention = Attention(config),
                      .x = makeTensor(config.tokens(), config.width()),
                      .mixed = makeTensor(config.tokens(), config.width())});
  }
}

f8c::MemoryOptions Model::memoryOptions(const Config &config, std::optional<std::size_t> budget) {
  return {.budget = budget,
          .tokens = config.tokens(),
          .copyBytes = 3 * config.tokens() * config.width() * sizeOf(config.dtype)};
}

f8c::Tensor Model::makeTensor(std::int64_t rows, std::int64_t columns) const {
  return {device, config.dtype, {rows, columns}};
}

void Model::writeTokens(const Batch &batch) const {
  std::vector<float> rows(config.tokens() * Config::vocabulary);
  for (std::int64_t i = 0; i < config.tokens(); ++i)
    rows[(i * Config::vocabulary) + batch.tokens[i]] = 1;
  oneHot.write(rows);
}

const f8c::Tensor &Model::resultOf(const Block &block) const {
  return &block == &blocks.back() ? last : std::next(&block)->x;
}

float Model::train(const Batch &batch, float factor, bool accumulate) {
  writeTokens(batch);
  f8c::Tape embeddingTape = embedding.forward({oneHot}, {blocks.front().x});
  for (Block &block : blocks) {
    block.beforeTape = block.before.forward({block.x}, thirdsOf(qkv));
    block.mixed.write(block.attention.forward(qkv.read()));
    block.afterTape = block.after.forward({block.mixed, block.x}, {resultOf(block)});
  }

  const auto count = static_cast<float>(config.tokens());
  const float loss = trainHead(batch, factor / count, accumulate);

  const f8c::BackwardOptions options{.accumulate = accumulate};
  for (Block &block : blocks | std::views::reverse) {
    std::swap(dx, dy);
    block.after.backward(std::move(block.afterTape), {dy}, {dMixed, dx}, options);
    dQkv.write(block.attention.backward(dMixed.read()));
    // Both layers read x, so the second adds to the gradient that the first has written.
    block.before.backward(std::move(block.beforeTape), thirdsOf(dQkv),
                          {f8c::Gradient(dx, /*accumulate=*/true)}, options);
  }
  embedding.backward(std::move(embeddingTape), {dx}, {}, options);
  return loss / count;
}

/// Each chunk runs forward and backward before the next, so only one chunk's logits exist at a
/// time.
float Model::trainHead(const Batch &batch, float factor, bool accumulate) {
  float loss = 0;
  for (std::int64_t first = 0; first < config.tokens(); first += config.chunk) {
    const std::int64_t count = std::min(config.chunk, config.tokens() - first);
    const f8c::TensorView rows = f8c::slice(logits, 0, 0, count);
    f8c::Tape tape = head.forward({f8c::slice(last, 0, first, count)}, {rows});
    loss += crossEntropy(logits, std::span(batch.targets).subspan(first, count), factor);
    head.backward(std::move(tape), {rows}, {f8c::slice(dx, 0, first, count)},
                  {.accumulate = accumulate || first > 0});
  }
  return loss;
}

float Model::evaluate(const Batch &batch) {
  writeTokens(batch);
  embedding.infer({oneHot}, {blocks.front().x});
  for (Block &block : blocks) {
    block.before.infer({block.x}, thirdsOf(qkv));
    block.mixed.write(block.attention.forward(qkv.read()));
    block.after.infer({block.mixed, block.x}, {resultOf(block)});
  }

  float loss = 0;
  for (std::int64_t first = 0; first < config.tokens(); first += config.chunk) {
    const std::int64_t count = std::min(config.chunk, config.tokens() - first);
    head.infer({f8c::slice(last, 0, first, count)}, {f8c::slice(logits, 0, 0, count)});
    loss += crossEntropy(logits, std::span(batch.targets).subspan(first, count), 0);
  }
  return loss / static_cast<float>(config.tokens());
}
