#pragma once

#include "examples/llama/kernels/Portable.h"

/// The optimizer's scalars. They live on the device, so that a graph's replay needs nothing from
/// the host.
struct StepState {
  /// The gradient of the loss, where backward starts.
  float lossScale = 1;
  /// The step's mean loss, the norm of its gradients, and whether one of those was not finite.
  float loss = 0, norm = 0, overflow = 0;
  /// The updates so far, and those since the loss scale last changed.
  float updates = 0, calmSteps = 0;
  /// Each beta, to the power of `updates`.
  float beta1Power = 1, beta2Power = 1;
  /// This step's learning rate, and the factor that unscales and clips its gradients.
  float rate = 0, gradientFactor = 0;
};

struct AdamWOptions {
  float rate = 5e-3F, warmUpSteps = 10, beta1 = 0.9F, beta2 = 0.99F, epsilon = 1e-8F;
  float weightDecay = 0.01F, maxNorm = 1;
  /// Whether the loss scale halves after an overflow, and doubles after `patience` steps with none.
  /// That keeps small gradients alive in f16. In bf16 they have enough range.
  bool adaptsScale = false;
  float patience = 2000;
};

/// Adds a micro-batch's share to the step's loss. It has one item.
struct AddLoss {
  static constexpr const char *name = "addLoss";

  PORTABLE void operator()(Index) const {
    state->loss = (isFirst ? 0 : state->loss) + *loss * share;
  }

  StepState *state;
  const float *loss;
  float share;
  bool isFirst;
};

/// Works out the step's scalars from the norm and the overflow flag. It has one item.
struct PlanUpdate {
  static constexpr const char *name = "planUpdate";

  PORTABLE void operator()(Index) const {
    StepState &s = *state;
    const float unscale = share / s.lossScale;
    s.norm *= unscale;
    if (s.overflow == 0) {
      s.updates += 1;
      s.beta1Power *= options.beta1;
      s.beta2Power *= options.beta2;
      s.rate = options.rate * fminf(1, s.updates / options.warmUpSteps);
      s.gradientFactor = unscale * fminf(1, options.maxNorm / (s.norm + 1e-6F));
    }
    if (options.adaptsScale && (s.overflow != 0 || ++s.calmSteps == options.patience)) {
      s.lossScale *= s.overflow != 0 ? 0.5F : 2.0F;
      s.calmSteps = 0;
    }
  }

  StepState *state;
  AdamWOptions options;
  /// The weight of one micro-batch in the step's mean.
  float share;
};

/// Updates one element of a parameter as `torch.optim.AdamW` does, unless the step has overflowed.
struct AdamW {
  static constexpr const char *name = "adamW";

  PORTABLE void operator()(Index i) const {
    const StepState &s = *state;
    const float slope = gradient[i] * s.gradientFactor;
    const float m = (options.beta1 * mean[i]) + ((1 - options.beta1) * slope);
    const float v = (options.beta2 * variance[i]) + ((1 - options.beta2) * slope * slope);
    const float move = m / ((1 - s.beta1Power) * (sqrtf(v / (1 - s.beta2Power)) + options.epsilon));
    const float updated = value[i] - (s.rate * (move + (options.weightDecay * value[i])));
    // An early return would keep the CPU's loop from being vectorized.
    const bool skips = s.overflow != 0;
    mean[i] = skips ? mean[i] : m;
    variance[i] = skips ? variance[i] : v;
    value[i] = skips ? value[i] : updated;
  }

  const StepState *state;
  AdamWOptions options;
  const float *gradient;
  float *value, *mean, *variance;
};
