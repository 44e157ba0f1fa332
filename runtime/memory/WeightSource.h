#pragma once

#include "runtime/exec/Invocation.h"
#include "runtime/memory/LayerMemory.h"

#include <algorithm>

namespace f8c::runtime {

/// A layer's call, as its weight sources see it.
struct LayerCall {
  Invocation *invocation = nullptr;
  const Schedule *schedule = nullptr;
  /// Null for inference.
  const TapeMemory *tape = nullptr;
  /// The call's `Region::Cache`.
  std::shared_ptr<CastStorage::Block> cache = nullptr;
  CallTensors tensors = {};
  Submission submission = {};
  /// Outside backward, only the stream is set.
  BackwardOptions options = {};
  /// In backward, where each parameter's gradient goes.
  List<Gradient> gradientTargets = {};
};

/// Gives a layer's calls their weights, and takes the weights' gradients. A layer has one source
/// for its parameters, plain or sharded, and may have a `WeightCastCache` after it.
class WeightSource {
public:
  virtual ~WeightSource() = default;

  /// Is called before a parameter is bound to `value`, and may refuse that.
  virtual void rebind(std::size_t index, const TensorView &value) = 0;

  // A layer calls the next four in this order, for each of its calls.

  /// Is called before any memory is taken.
  virtual void admit() {}
  /// Adds to what the call binds, wants or starts from. The call may still be refused.
  virtual void prepare(LayerCall &call) = 0;
  /// Is called once the call is sure to run.
  virtual void start(LayerCall &) {}
  /// Is called once the call's work is on its stream.
  virtual void finish(LayerCall &) {}
};

/// Binds the caller's whole parameters and gradients as they are.
class PlainWeights : public WeightSource {
public:
  explicit PlainWeights(const std::vector<Parameter> &parameters) : values(parameters.size()) {
    std::ranges::transform(parameters, values.begin(), &Parameter::value);
  }

  void rebind(std::size_t index, const TensorView &value) override { values[index] = value; }
  void prepare(LayerCall &call) override {
    call.tensors.parameters = values;
    call.tensors.parameterGradients = call.gradientTargets;
  }

private:
  std::vector<TensorView> values;
};

} // namespace f8c::runtime
