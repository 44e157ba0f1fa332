#pragma once

#include "examples/llama/Launcher.h"
#include "examples/llama/Weights.h"
#include "examples/llama/kernels/AdamW.h"

#include <cstddef>
#include <cstring>

/// AdamW with a warm-up, clipping by the global norm and loss scaling, all on the device.
class Optimizer {
public:
  Optimizer(const Weights &weights, const Launcher &launch, const AdamWOptions &options,
            float lossScale, std::int64_t microBatches)
      : scalars(weights.job.device, f8c::DType::F32, {sizeof(StepState) / sizeof(float)}),
        weights(weights), launch(launch), options(options),
        share(1 / static_cast<float>(microBatches)) {
    write({.lossScale = lossScale});
  }

  f8c::TensorView lossScale() const { return scalarAt(offsetof(StepState, lossScale)); }
  f8c::TensorView norm() const { return scalarAt(offsetof(StepState, norm)); }
  f8c::TensorView overflow() const { return scalarAt(offsetof(StepState, overflow)); }

  void addLoss(const f8c::Tensor &loss, bool isFirst, f8c::Stream stream) const {
    launch(AddLoss{dataOf<StepState>(scalars), dataOf(loss), share, isFirst}, 1, stream);
  }

  /// Updates every parameter, once `findOverflow` has written `norm` and `overflow`.
  void update(f8c::Stream stream) const {
    launch(PlanUpdate{dataOf<StepState>(scalars), options, share}, 1, stream);
    for (const auto &[name, weight] : weights.byName) {
      AdamW kernel{dataOf<StepState>(scalars), options,
                   dataOf(weight.gradient),    dataOf(weight.value),
                   dataOf(weight.mean),        dataOf(weight.variance)};
      if (weight.whole.rank() == 1)
        kernel.options.weightDecay = 0;
      launch(kernel, weight.value.shape().elements(), stream);
    }
  }

  /// Waits for the step, and copies its scalars to the host.
  StepState read() const {
    StepState state;
    std::memcpy(static_cast<void *>(&state), scalars.readBytes().data(), sizeof state);
    return state;
  }

  void write(const StepState &state) const {
    scalars.writeBytes(std::as_bytes(std::span(&state, 1)));
  }

  /// A `StepState`.
  const f8c::Tensor scalars;

private:
  f8c::TensorView scalarAt(std::size_t offset) const {
    return {dataOf<std::byte>(scalars) + offset, f8c::DType::F32, {}, scalars.view().device};
  }

  const Weights &weights;
  const Launcher &launch;
  AdamWOptions options;
  /// The weight of one micro-batch in the step's mean.
  float share;
};
