#pragma once

#include "f8c/Memory.h"
#include "f8c/Module.h"
#include "f8c/Tensor.h"

#include <map>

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

/// Seeded normal values. A weight's are scaled so that its layer keeps the size of its input.
class RandomSource : public TensorSource {
public:
  /// It sizes the module's arguments as `dimsForTokens` does.
  RandomSource(const Module &module, std::int64_t tokens);

  bool has(const std::string &) const override { return true; }
  /// Gives the same tensor for the same name and type.
  Tensor get(const Device &device, const std::string &name, DType dtype,
             const Shape &shape) override;
  /// About how much a training step of `module` on these tensors has yet to allocate.
  double bytesFor(const Module &module, const MemoryOptions &memory) const;

private:
  const std::int64_t tokens;
  std::map<std::string, Shape> argumentShapes;
  std::map<std::string, float> spreads;
  std::map<std::pair<std::string, DType>, Tensor> made;
};

/// Normal values, seeded by `name`. They repeat after about a million.
Tensor randomTensor(const Device &device, const std::string &name, DType dtype, const Shape &shape,
                    float spread = 1);

} // namespace f8c::cli
