#pragma once

#include "lib/io/Dequantize.h"
#include "tools/f8c/support/TensorSource.h"

#include <set>

namespace f8c::cli {

/// The tensors that `--inputs` gives a module. A float8 tensor is dequantized with its scale,
/// unless the model takes it as float8.
class FileSource : public TensorSource {
public:
  /// Throws if the gradient of a result seems to be there under a wrong name, since the step would
  /// otherwise run without it.
  FileSource(SafetensorsSet tensors, const Module &module);

  bool has(const std::string &name) const override;
  Tensor get(const Device &device, const std::string &name, DType dtype, const Shape &) override;

  /// Returns the warnings about the tensors that have been read so far.
  const std::vector<std::string> &warnings() const { return warned; }

private:
  void findScales(const Module &module);
  LoadedTensor load(const std::string &name, DType dtype);
  void refuseMisnamedGradient(const Module &module, std::size_t result);
  /// Whether `name` mentions a gradient, but not that of another tensor that is known.
  bool isStrayGradient(const std::string &name) const;
  /// Whether the tensor `name` has the shape that the result would have.
  bool fitsResult(const std::string &name, const Module &module, std::size_t result);

  SafetensorsSet tensors;
  /// The module's arguments and parameters, and the gradients of its results.
  std::set<std::string> modelInputs;
  /// The names of the module's arguments, parameters and results.
  std::set<std::string> modelTensors;
  /// The scales of the module's float8 inputs, by their names, and the names of those inputs.
  std::map<std::string, ScaleInput> scales;
  std::set<std::string> scaled;
  std::vector<std::string> warned;
};

} // namespace f8c::cli
