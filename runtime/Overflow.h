#pragma once

/// What a loss scaler needs, all of it decided on the device.

#include "runtime/SharedState.h"

namespace f8c::runtime {

/// As `Context::findOverflow`.
void findOverflow(SharedState &shared, const TensorView &flag, const OverflowOptions &options);
/// Does what the options of `Context::endStep` ask, before the step ends.
void discardAmaxes(const Device &device, const ScalingState &state, const EndStepOptions &options,
                   const std::function<const JobKernels &()> &kernels);

} // namespace f8c::runtime
