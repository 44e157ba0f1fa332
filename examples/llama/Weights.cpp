#include "examples/llama/Weights.h"

#include <algorithm>
#include <cmath>

std::vector<f8c::Parameter> Weights::add(const f8c::Module &module) {
  std::vector<f8c::Parameter> parameters;
  for (const f8c::TensorInfo &info : module.parameters()) {
    const std::vector<float> zeros(info.shape.elements());
    std::vector<float> master(zeros.size(), 1); // A norm's gain starts at 1.
    if (info.shape.rank() == 2)
      std::ranges::generate(master, [&] { return std::normal_distribution(0.0F, 0.04F)(random); });
    values.emplace_back(device, info.dtype, info.shape).write(master);
    gradients.emplace_back(device, f8c::DType::F32, info.shape);
    states.push_back({std::move(master), zeros, zeros});
    parameters.push_back({info.name, values.back(), gradients.back()});
  }
  return parameters;
}

void Weights::update(float rate, float lossScale) {
  constexpr float beta1 = 0.9F, beta2 = 0.99F;
  const auto count = static_cast<float>(++updates);
  const float stride = rate / (1 - std::pow(beta1, count));
  const float unbias = 1 / (1 - std::pow(beta2, count));
  for (std::size_t index = 0; index < states.size(); ++index) {
    auto &[master, mean, variance] = states[index];
    const std::vector<float> scaled = gradients[index].read();
    for (std::size_t i = 0; i < master.size(); ++i) {
      const float slope = scaled[i] / lossScale;
      mean[i] = (beta1 * mean[i]) + ((1 - beta1) * slope);
      variance[i] = (beta2 * variance[i]) + ((1 - beta2) * slope * slope);
      master[i] -= stride * mean[i] / (std::sqrt(variance[i] * unbias) + 1e-8F);
    }
  }
  upload();
}

void Weights::upload() const {
  for (std::size_t index = 0; index < states.size(); ++index)
    values[index].write(states[index].master);
}
