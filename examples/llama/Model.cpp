#include "examples/llama/Model.h"

#include <fmt/format.h>

#include <ranges>

namespace {

f8c::Layer makeLayer(f8c::Context &context, const f8c::Module &module, Weights &weights,
                     const std::string &prefix = "") {
  return {context, prefix + module.name(), module, weights.bind(module, prefix)};
}

} // namespace

Model::Model(f8c::Context &context, const Architecture &shape, const Compute &compute,
             Weights &weights, const Launcher &launch)
    : shape(shape), compute(compute), launch(launch), device(context.device()),
      head(makeLayer(context, f8c::compile(buildHead(shape, compute), device), weights)),
      cos(perToken({1, shape.headWidth})), sin(perToken({1, shape.headWidth})),
      last(perToken({shape.width})), dx(perToken({shape.width})), dy(perToken({shape.width})),
      dMixed(perToken({shape.heads * shape.headWidth})),
      dq(perToken({shape.heads, shape.headWidth})), dk(perToken({shape.keyHeads, shape.headWidth})),
      dv(perToken({shape.keyHeads, shape.headWidth})), delta(perToken({shape.heads})),
      embedding(context, shape, weights, launch), loss(device, f8c::DType::F32, {}) {
  const f8c::Module before = f8c::compile(buildBeforeAttention(shape, compute), device),
                    after = f8c::compile(buildAfterAttention(shape, compute), device);
  for (std::int64_t index = 0; index < shape.layers; ++index) {
    const std::string prefix = fmt::format("model.layers.{}.", index);
    blocks.push_back({.before = makeLayer(context, before, weights, prefix),
                      .after = makeLayer(context, after, weights, prefix),
                      .x = perToken({shape.width}),
                      .q = perToken({shape.heads, shape.headWidth}),
                      .k = perToken({shape.keyHeads, shape.headWidth}),
                      .v = perToken({shape.keyHeads, shape.headWidth}),
                      .mixed = perToken({shape.heads * shape.headWidth}),
                      .logSumExp = perToken({shape.heads})});
  }
  writeAngles();
}

void Model::train(const MicroBatch &batch, const f8c::TensorView &lossScale, bool accumulate,
                  f8c::Stream stream) {
  embedding.forward(batch.tokens, blocks.front().x, stream);
  for (Block &block : blocks) {
    block.beforeTape =
        block.before.forward({block.x, cos, sin}, {block.q, block.k, block.v}, {stream});
    attend(block, stream);
    block.afterTape = block.after.forward({block.mixed, block.x}, {resultOf(block)}, {stream});
  }
  f8c::Tape headTape = head.forward({last, batch.labels}, {loss}, {stream});

  const f8c::BackwardOptions options{.stream = stream, .accumulate = accumulate};
  head.backward(std::move(headTape), {lossScale}, {dx, {}}, options);
  // The two buffers take turns. The members stay as they are, so each step has the same addresses.
  f8c::Tensor ofArgument = dx, ofResult = dy;
  for (Block &block : blocks | std::views::reverse) {
    std::swap(ofArgument, ofResult);
    block.after.backward(std::move(block.afterTape), {ofResult}, {dMixed, ofArgument}, options);
    attendBackward(block, stream);
    // Both layers read x, so the second adds to the gradient that the first has written.
    block.before.backward(std::move(block.beforeTape), {dq, dk, dv},
                          {f8c::Gradient(ofArgument, /*accumulate=*/true), {}, {}}, options);
  }
  embedding.backward(batch.tokens, ofArgument, stream);
}

void Model::evaluate(const MicroBatch &batch) {
  embedding.forward(batch.tokens, blocks.front().x, nullptr);
  for (Block &block : blocks) {
    block.before.infer({block.x, cos, sin}, {block.q, block.k, block.v});
    attend(block, nullptr);
    block.after.infer({block.mixed, block.x}, {resultOf(block)});
  }
  head.infer({last, batch.labels}, {loss});
}

f8c::Tensor Model::perToken(std::initializer_list<std::int64_t> row) const {
  f8c::Shape sizes = {compute.tokens()};
  for (const std::int64_t size : row)
    sizes.append(size);
  return {device, f8c::DType::F32, sizes};
}

void Model::writeAngles() const {
  std::vector<float> cosines, sines;
  for (std::int64_t token = 0; token < compute.tokens(); ++token)
    for (std::int64_t feature = 0; feature < shape.headWidth; ++feature) {
      const float angle = static_cast<float>(token % compute.length) *
                          shape.frequencies[feature % shape.frequencies.size()];
      cosines.push_back(std::cos(angle));
      sines.push_back(std::sin(angle));
    }
  cos.write(cosines);
  sin.write(sines);
}

const f8c::Tensor &Model::resultOf(const Block &block) const {
  return &block == &blocks.back() ? last : std::next(&block)->x;
}

Attention Model::attentionOf(const Block &block) const {
  return {.q = dataOf<Slice>(block.q),
          .k = dataOf<Slice>(block.k),
          .v = dataOf<Slice>(block.v),
          .out = dataOf<Slice>(block.mixed),
          .logSumExp = dataOf(block.logSumExp),
          .length = static_cast<int>(compute.length),
          .heads = static_cast<int>(shape.heads),
          .keyHeads = static_cast<int>(shape.keyHeads),
          .slices = static_cast<int>(shape.headWidth / Slice::size),
          .scale = 1 / std::sqrt(static_cast<float>(shape.headWidth))};
}

void Model::attend(const Block &block, f8c::Stream stream) const {
  const AttentionForward kernel{attentionOf(block)};
  launch(kernel, compute.tokens() * shape.heads, stream, kernel.slices);
}

void Model::attendBackward(const Block &block, f8c::Stream stream) const {
  const AttentionBackward all{attentionOf(block), dataOf<Slice>(dMixed), dataOf<Slice>(dq),
                              dataOf<Slice>(dk),  dataOf<Slice>(dv),     dataOf(delta)};
  launch(QueryGradient{all}, compute.tokens() * shape.heads, stream, all.slices);
  launch(KeyValueGradient{all}, compute.tokens() * shape.keyHeads, stream, all.slices);
}
