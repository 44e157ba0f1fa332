#include "test/ranks/Net.h"

#include "lib/support/Config.h"
#include "lib/support/Shape.h"
#if F8C_CUDA
#include "runtime/hal/cuda/Gpu.h"
#endif

#include <random>

namespace f8c::test {

std::string reluText(std::int64_t width, const std::string &recipe, DType type) {
  return fmt::format(R"(
    !x = tensor<?x?x{0}x{1}>
    !w = tensor<{0}x{0}x{1}>
    !b = tensor<{0}x{1}>
    func.func @relu(%x: !x {{f8.name = "x"}}) -> (!x {{f8.name = "y"}}) {{
      %w = f8.param "w" : !w
      %b = f8.param "b" : !b
      %h = f8.linear %x, %w, %b {{recipe = #f8.recipe<{2}>}} : (!x, !w, !b) -> !x
      %y = f8.relu %h : !x
      return %y : !x
    }})",
                     width, nameOf(type), recipe);
}

Stream Net::streamOfTests() {
#if F8C_CUDA
  if (testsAGpu()) {
    static const runtime::cuda::Gpu &gpu = *new runtime::cuda::Gpu(0);
    static CUstream stream = nullptr;
    if (!stream)
      gpu.call("create a stream", gpu.driver.createStream, &stream, CU_STREAM_NON_BLOCKING);
    return stream;
  }
#endif
  return nullptr;
}

Net::Net(const Team *team, const Module &module, const Options &options)
    : context(team ? Context(watchedDevice(counts), team->group, options.sharding,
                             {.memory = options.memory, .keepCasts = options.keepCasts})
                   : Context(watchedDevice(counts),
                             {.memory = options.memory, .keepCasts = options.keepCasts})),
      team(team), type(module.arguments().front().dtype) {
  std::mt19937 random(options.seed);
  const float bound = 1 / std::sqrt(static_cast<float>(module.arguments().front().shape.end()[-1]));
  for (int index = 0; index < options.depth; ++index) {
    std::vector<Parameter> parameters;
    for (const TensorInfo &info : module.parameters()) {
      Array array = filledArray(info.shape, 0);
      for (float &value : array.values)
        value = std::uniform_real_distribution(-bound, bound)(random);
      array = team ? team->shardOf(array) : array;
      const Weight weight{toDevice(testDevice(), info.dtype, array),
                          toDevice(testDevice(), info.dtype, filledArray(array.shape, 1))};
      weights.emplace(fmt::format("{}/{}", index, info.name), weight);
      parameters.push_back({info.name, weight.value, weight.gradient.view()});
    }
    layers.emplace_back(context, std::to_string(index), module, parameters);
  }
}

Tensor Net::upload(const Array &array) const { return toDevice(testDevice(), type, array); }

Values Net::run(const Array &x, bool isTraining) {
  values = {upload(x)};
  while (values.size() <= layers.size())
    values.emplace_back(testDevice(), type, x.shape);
  for (std::size_t i = 0; i < layers.size(); ++i)
    if (isTraining)
      tapes.push_back(layers[i].forward({values[i]}, {values[i + 1]}, {stream}));
    else
      layers[i].infer({values[i]}, {values[i + 1]}, {stream});
  return values.back().read(stream);
}

Values Net::infer(const Array &x) { return run(x, false); }
Values Net::forward(const Array &x) { return run(x, true); }

Values Net::backward(const Array &dy, BackwardOptions options) {
  options.stream = stream;
  // Freeing one would wait for the device, and so hide a missing wait.
  values.push_back(upload(dy));
  for (std::size_t i = layers.size(); i-- > 0; tapes.pop_back()) {
    const TensorView incoming = values.back();
    layers[i].backward(std::move(tapes.back()), {incoming},
                       {values.emplace_back(testDevice(), type, dy.shape).view()}, options);
  }
  return values.back().read(stream);
}

void Net::endStep(float rate) {
  context.finishGradients({stream});
  for (const auto &[name, weight] : weights) {
    Values updated = weight.value.read(stream);
    std::ranges::transform(updated, weight.gradient.read(stream), updated.begin(),
                           [&](float value, float slope) { return value - (rate * slope); });
    weight.value.write(updated, stream);
  }
  context.endStep({stream});
}

Values Net::step(const Array &x, const Array &dy, float rate) {
  const Values y = forward(team ? team->shardOf(x) : x);
  backward(team ? team->shardOf(dy) : dy);
  endStep(rate);
  return team ? team->join(y) : y;
}

Arrays Net::collect(Tensor Weight::*which) const {
  Arrays arrays;
  for (const auto &[name, weight] : weights) {
    const Values own = (weight.*which).read(stream);
    arrays[name].values = team ? team->join(own) : own;
  }
  return arrays;
}

std::size_t Net::ownBytes() const {
  std::size_t bytes = 0;
  for (const auto &[name, weight] : weights)
    bytes += 2 * byteSize(weight.value.view().dtype, weight.value.view().shape);
  return bytes;
}

} // namespace f8c::test
