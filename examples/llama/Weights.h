#pragma once

#include "f8c/Layer.h"
#include "f8c/Tensor.h"

#include <random>

/// The parameters of all layers, and Adam. f8c borrows a 16-bit copy and an f32 gradient of each.
class Weights {
public:
  /// The host's optimizer state for one parameter.
  struct State {
    std::vector<float> master, mean, variance;
  };

  Weights(const f8c::Device &device, unsigned seed) : device(device), random(seed) {}

  /// Makes new parameters for one layer of `module`.
  std::vector<f8c::Parameter> add(const f8c::Module &module);
  /// One step of Adam, on gradients that are `lossScale` times too large.
  void update(float rate, float lossScale);
  /// Rounds the master values into the copies on the device.
  void upload() const;

  std::vector<State> states;
  std::int64_t updates = 0;

private:
  f8c::Device device;
  std::mt19937 random;
  std::vector<f8c::Tensor> values, gradients;
};
