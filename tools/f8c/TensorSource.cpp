#include "tools/f8c/TensorSource.h"

#include "lib/Fail.h"
#include "lib/Formats.h"
#include "lib/Plan.h"
#include "lib/Shape.h"

#include <algorithm>
#include <random>

namespace f8c::cli {

FileSource::FileSource(const std::vector<std::string> &paths) {
  for (const std::string &path : paths)
    files.emplace_back(path, SafetensorsFile(path));
}

bool FileSource::has(const std::string &name) const {
  return std::ranges::any_of(files,
                             [&](const auto &file) { return file.second.tensors.contains(name); });
}

Tensor FileSource::get(const Device &device, const std::string &name, DType dtype, const Shape &) {
  const StoredTensor *stored = nullptr;
  std::string_view origin;
  for (const auto &[path, file] : files) {
    const auto found = file.tensors.find(name);
    if (found == file.tensors.end())
      continue;
    if (stored && *stored != found->second)
      fail("'{}' and '{}' hold different tensors called '{}'", origin, path, name);
    stored = &found->second;
    origin = path;
  }
  if (!stored)
    fail("the model needs a tensor '{}', which the inputs do not hold", name);
  try {
    const std::vector<std::byte> bytes = stored->convertTo(dtype);
    Tensor tensor(device, dtype, stored->shape());
    tensor.writeBytes(bytes);
    return tensor;
  } catch (const Error &error) {
    fail("cannot read '{}' from '{}': {}", name, origin, error.what());
  }
}

RandomSource::RandomSource(const Module &module, std::int64_t tokens) {
  const format::PlanT &plan = *module.artifact().targets.front()->plan;
  const Dims dims = dimsForTokens(plan, tokens);
  for (BufferId id : buffersWithRole(plan, format::Role::Argument))
    argumentShapes[plan.buffers[id]->name] = shapeOf(*plan.buffers[id], dims);
  for (const TensorInfo &info : module.parameters())
    if (info.shape.rank() == 2)
      spreads[info.name] = 1 / std::sqrt(static_cast<float>(info.shape[1]));
}

Tensor RandomSource::get(const Device &device, const std::string &name, DType dtype,
                         const Shape &shape) {
  if (!made.contains(name))
    made.emplace(name, randomTensor(device, name, dtype,
                                    argumentShapes.contains(name) ? argumentShapes[name] : shape,
                                    spreads.contains(name) ? spreads[name] : 1));
  return made.at(name);
}

Tensor randomTensor(const Device &device, const std::string &name, DType dtype, const Shape &shape,
                    float spread) {
  // A prime, so that no two rows are alike.
  constexpr std::int64_t period = 1'000'003;
  Tensor tensor(device, dtype, shape);
  std::seed_seq seed(name.begin(), name.end());
  std::mt19937 engine(seed);
  std::normal_distribution<float> normal(0, spread);
  std::vector<float> values(std::min(shape.elements(), period));
  std::ranges::generate(values, [&] { return normal(engine); });

  std::vector<std::byte> bytes(byteSize(dtype, shape));
  for (std::int64_t first = 0; first < shape.elements(); first += period)
    narrow(dtype, values.data(), &bytes[first * sizeOf(dtype)],
           std::min(period, shape.elements() - first));
  tensor.writeBytes(bytes);
  return tensor;
}

} // namespace f8c::cli
