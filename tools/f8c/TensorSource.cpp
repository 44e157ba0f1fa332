#include "tools/f8c/TensorSource.h"

#include "lib/Fail.h"

#include <algorithm>
#include <random>
#include <utility>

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

Tensor RandomSource::get(const Device &device, const std::string &name, DType dtype,
                         const Shape &shape) {
  Shape sized = shape;
  std::int64_t next = tokens;
  for (std::size_t axis = shape.rank(); axis-- > 0;)
    if (shape[axis] == Shape::dynamic)
      sized[axis] = std::exchange(next, 1);
  Tensor tensor(device, dtype, sized);

  std::seed_seq seed(name.begin(), name.end());
  std::mt19937 engine(seed);
  std::normal_distribution<float> normal;
  std::vector<float> values(sized.elements());
  std::ranges::generate(values, [&] { return normal(engine); });
  tensor.write(values);
  return tensor;
}

} // namespace f8c::cli
