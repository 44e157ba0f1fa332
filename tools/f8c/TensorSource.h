#pragma once

#include "f8c/Tensor.h"
#include "lib/Safetensors.h"

namespace f8c::cli {

/// Where a run gets its tensors.
class TensorSource {
public:
  virtual ~TensorSource() = default;

  virtual bool has(const std::string &name) const = 0;
  /// A tensor of `dtype`. `shape` is the one expected; the layer checks the one that comes.
  virtual Tensor get(const Device &device, const std::string &name, DType dtype,
                     const Shape &shape) = 0;
};

/// The union of some safetensors files.
class FileSource : public TensorSource {
public:
  explicit FileSource(const std::vector<std::string> &paths);

  bool has(const std::string &name) const override;
  Tensor get(const Device &device, const std::string &name, DType dtype, const Shape &) override;

private:
  std::vector<std::pair<std::string, SafetensorsFile>> files;
};

/// Seeded normal values. The last dynamic dimension is `tokens`, and the others are 1.
class RandomSource : public TensorSource {
public:
  explicit RandomSource(std::int64_t tokens) : tokens(tokens) {}

  bool has(const std::string &) const override { return true; }
  Tensor get(const Device &device, const std::string &name, DType dtype,
             const Shape &shape) override;

private:
  std::int64_t tokens;
};

} // namespace f8c::cli
