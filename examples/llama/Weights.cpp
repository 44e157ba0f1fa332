#include "examples/llama/Weights.h"

#include <algorithm>
#include <random>

const Weight &Weights::get(const std::string &name, const f8c::Shape &whole) {
  const auto zeros = [&] {
    const f8c::Tensor tensor(job.device, f8c::DType::F32, job.shardOf(whole).shape);
    tensor.write(std::vector<float>(tensor.shape().elements()));
    return tensor;
  };
  if (!byName.contains(name))
    byName.emplace(name, Weight{whole, zeros(), zeros(), zeros(), zeros()});
  return byName.at(name);
}

std::vector<f8c::Parameter> Weights::bind(const f8c::Module &module, const std::string &prefix) {
  std::vector<f8c::Parameter> parameters;
  for (const f8c::TensorInfo &info : module.parameters()) {
    const Weight &weight = get(prefix + info.name, info.shape);
    parameters.push_back({info.name, weight.value, weight.gradient});
  }
  return parameters;
}

void Weights::randomize(unsigned seed) const {
  std::mt19937 random(seed);
  for (const auto &[name, weight] : byName) {
    std::vector<float> whole(weight.whole.elements(), 1); // A norm's gain starts at 1.
    if (weight.whole.rank() == 2)
      std::ranges::generate(whole, [&] { return std::normal_distribution(0.0F, 0.04F)(random); });
    const auto [first, shape] = job.shardOf(weight.whole);
    const std::int64_t perEntry = weight.whole.elements() / weight.whole[0];
    weight.value.write(std::span(whole).subspan(first * perEntry, shape.elements()));
  }
}
