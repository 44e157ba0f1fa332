#pragma once

#include "lib/plan/Plan.h"
#include "tools/f8c/Ranks.h"
#include "tools/f8c/support/TrainingStep.h"

namespace f8c::cli {

/// One rank's share of a step on whole tensors. Parameters are split along their leading dimension,
/// and all else along the first dynamic dimension that leads an argument.
///
/// Every rank gets all of a tensor that lacks that dimension. The gradient of such a result goes to
/// rank 0 alone, so that the sum over the ranks counts it once.
class ShardedTensorSource : public TensorSource {
public:
  ShardedTensorSource(const Ranks &ranks, const Module &module, TensorSource &whole);

  bool has(const std::string &name) const override { return whole.has(name); }
  /// Throws unless all ranks have the same whole tensor.
  Tensor get(const Device &device, const std::string &name, DType dtype,
             const Shape &shape) override;

  /// The whole tensors on rank 0, and none on the others.
  NamedTensors join(const NamedTensors &outputs) const;

  /// Empty unless every rank computes all rows.
  std::string whyNotSplit;

private:
  const Buffer &bufferCalled(const std::string &name) const;
  std::optional<std::size_t> axisOf(const Buffer &buffer) const;
  /// Of `tensor`, with its strides.
  TensorView shareOf(const TensorView &tensor, std::size_t axis, int rank) const;
  Tensor joinOne(const Buffer &buffer, const Tensor &own) const;

  const Ranks &ranks;
  const Plan &plan;
  TensorSource &whole;
  /// As a buffer's shape has it.
  std::optional<std::int64_t> splitDim;
  Dims dims = Dims(plan.dimCount, Shape::dynamic);
};

} // namespace f8c::cli
