#pragma once

#include "f8c/Memory.h"
#include "f8c/Module.h"
#include "f8c/Tensor.h"

#include <map>

namespace f8c::cli {

/// The provider of a run's input tensors.
class TensorSource {
public:
  virtual ~TensorSource() = default;

  virtual bool has(const std::string &name) const = 0;
  /// Returns a tensor of `dtype`. `shape` is the expected shape, and the layer checks the actual
  /// one.
  virtual Tensor get(const Device &device, const std::string &name, DType dtype,
                     const Shape &shape) = 0;
};

/// Seeded, normally distributed tensors. Weights are scaled so that a layer preserves the variance
/// of its input. The scales of a float8 input are all one power of two. Every token is as
/// likely to go to one expert, or to have one label, as another.
class RandomSource : public TensorSource {
public:
  /// Sizes the module's arguments with `Plan::dimsForTokens`.
  RandomSource(const Module &module, std::int64_t tokens);

  bool has(const std::string &) const override { return true; }
  /// Gives the same tensor for the same name and type.
  Tensor get(const Device &device, const std::string &name, DType dtype,
             const Shape &shape) override;
  /// Estimates the bytes that a training step of `module` on these tensors has yet to allocate.
  double bytesFor(const Module &module, const MemoryOptions &memory) const;

private:
  const std::int64_t tokens;
  std::map<std::string, Shape> argumentShapes;
  std::map<std::string, float> spreads, scales;
  /// The values of the integer arguments.
  std::map<std::string, std::function<std::vector<std::int64_t>()>> integers;
  std::map<std::pair<std::string, DType>, Tensor> made;
};

/// Returns normally distributed values, seeded by `name`. They repeat after about a million.
Tensor randomTensor(const Device &device, const std::string &name, DType dtype, const Shape &shape,
                    float spread = 1);

} // namespace f8c::cli
