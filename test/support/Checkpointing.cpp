#include "test/support/Checkpointing.h"

#include "lib/support/Internal.h"
#include "runtime/hal/Backend.h"

namespace f8c::test {

runtime::DryRun dryRunOf(const Module &module, std::int64_t rows, Checkpoint policy) {
  const Plan &plan = artifactOf(module).targets.front().plan;
  Dims dims(plan.dimCount, rows);
  for (const DerivedDim &derived : plan.derivedDims)
    dims[derived.dim] = Shape::dynamic;
  plan.deriveDims(dims);
  // A GEMM that falls back has another workspace than a sound library's would.
  runtime::Backend &backend = backendOf(testDevice());
  backend.tryPresets();
  if (backend.fallbackCount() > 0)
    return {plan, /*sharded=*/nullptr, dims, {.checkpoint = policy}, backend.gemmRules()};
  return {plan, dims, policy};
}

std::size_t smallestBudgetOf(const std::function<void()> &work) {
  try {
    work();
  } catch (const BudgetError &error) {
    EXPECT_THAT(error.what(),
                testing::HasSubstr(fmt::format("that would is {} bytes", error.smallestBudget())));
    return error.smallestBudget();
  }
  ADD_FAILURE() << "expected nothing to fit";
  return 0;
}

Stack::Stack(const Module &module, int depth, std::int64_t rows, const MemoryOptions &options)
    : tokens(rows), context(watchedDevice(counts), {options}) {
  auto add = [&, device = watchedDevice()](const std::string &name, DType type,
                                           const Shape &shape) -> TensorView {
    return tensors.emplace(name, Tensor(device, type, shape)).first->second;
  };
  const TensorInfo &x = module.arguments().front();
  for (int layer = 0; layer <= depth; ++layer)
    for (const int batch : {0, 1})
      for (const char *name : {"x", "x.grad"})
        add(fmt::format("{} {} {}", name, layer, batch), x.dtype, {rows, x.shape[1]});
  for (int layer = 0; layer < depth; ++layer) {
    std::vector<Parameter> parameters;
    for (const TensorInfo &info : module.parameters())
      parameters.push_back(
          {info.name, add(fmt::format("{} {}", info.name, layer), info.dtype, info.shape),
           add(fmt::format("{}.grad {}", info.name, layer), info.dtype, info.shape)});
    layers.emplace_back(context, fmt::format("layer{}", layer), module, parameters);
  }
}

TensorView Stack::view(std::string_view name, int layer, int batch) const {
  TensorView first = tensors.at(fmt::format("{} {} {}", name, layer, batch));
  first.shape[0] = tokens;
  return first;
}

// The spread jumps about, so that a stale scale shows.
void Stack::load(unsigned seed) {
  backendOf(context.device()).synchronizeAllStreams();
  for (unsigned next = seed * 1001; const auto &[name, tensor] : tensors) {
    const float spread = 0.05F * static_cast<float>(1 + (++next * 7 % 5));
    tensor.write(randomArray(tensor.view().shape, next, spread).values);
  }
}

Tape Stack::forward(int layer, int batch, Stream stream) {
  return layers[layer].forward({value(layer, batch)}, {value(layer + 1, batch)}, {stream});
}

void Stack::backward(int layer, Tape &tape, int batch, Stream stream) {
  layers[layer].backward(std::move(tape), {gradient(layer + 1, batch)}, {gradient(layer, batch)},
                         {.stream = stream, .accumulate = batch > 0});
}

void Stack::run(int microBatches, Stream stream) {
  const auto depth = static_cast<int>(layers.size());
  std::vector<Tape> tapes;
  for (int batch = 0; batch < microBatches; ++batch)
    for (int layer = 0; layer < depth; ++layer)
      tapes.push_back(forward(layer, batch, stream));
  for (int batch = 0; batch < microBatches; ++batch)
    for (int layer = depth; layer-- > 0;)
      backward(layer, tapes[(batch * depth) + layer], batch, stream);
  context.endStep({stream});
}

Arrays Stack::outcome() const {
  backendOf(context.device()).synchronizeAllStreams();
  Arrays arrays = stateOf(context);
  for (const auto &[name, tensor] : tensors)
    arrays[name] = {tensor.view().shape, tensor.read()};
  for (const GuessReport &guess : context.guessCounts())
    arrays["guesses of " + guess.name] = {
        {2}, {static_cast<float>(guess.guesses), static_cast<float>(guess.hits)}};
  return arrays;
}

Arrays Stack::step(unsigned seed, int microBatches) {
  load(seed);
  run(microBatches);
  return outcome();
}

} // namespace f8c::test
