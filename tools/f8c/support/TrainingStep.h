#pragma once

#include "f8c/Layer.h"
#include "tools/f8c/support/TensorSource.h"

namespace f8c::cli {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// One step of a module on the tensors of a source, which it keeps alive. It trains if the source
/// has the gradient of any result.
class TrainingStep {
public:
  /// Creates the layer with its scaling state, and then sets the context's memory options.
  TrainingStep(Context &context, const Module &module, TensorSource &source,
               const MemoryOptions &memory = {});

  void run(Stream stream = nullptr);
  const NamedTensors &outputs() const { return written; }
  std::vector<WideGather> wideGathers() const { return layer->wideGathers(); }
  std::string_view kind() const { return isTraining ? "one training step" : "inference"; }

private:
  TensorView input(const std::string &name, DType dtype, const Shape &shape);
  TensorView resultGradient(const TensorInfo &info, const Shape &shape);
  TensorView output(const std::string &name, DType dtype, const Shape &shape);
  Gradient gradient(const TensorInfo &info, const Shape &shape);

  Context &context;
  TensorSource &source;
  const bool isTraining;
  std::vector<Tensor> inputs;
  NamedTensors written;
  std::vector<TensorView> arguments, results, resultGradients;
  std::vector<Gradient> argumentGradients;
  std::unique_ptr<Layer> layer;
};

} // namespace f8c::cli
