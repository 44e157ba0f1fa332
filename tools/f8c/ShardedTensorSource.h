#pragma once

#include "lib/plan/Plan.h"
#include "tools/f8c/Ranks.h"
#include "tools/f8c/support/TrainingStep.h"

namespace f8c::cli {

/// Gives one rank its shard of each tensor of another source. Parameters are split along their
/// leading dimension. Other tensors are split along the first dynamic dimension that leads an
/// argument.
///
/// A tensor that lacks that dimension is replicated. The gradient of a replicated result goes to
/// rank 0 alone, so that the sum over the ranks counts it once.
class ShardedTensorSource : public TensorSource {
public:
  ShardedTensorSource(const Ranks &ranks, const Module &module, TensorSource &whole);

  bool has(const std::string &name) const override { return whole.has(name); }
  /// Throws unless all ranks have the same whole tensor.
  Tensor get(const Device &device, const std::string &name, DType dtype,
             const Shape &shape) override;

  /// Gathers the ranks' outputs. Returns the whole tensors on rank 0, and none on the others.
  NamedTensors join(const NamedTensors &outputs) const;

  /// The reason why every rank computes all rows. Empty if the rows are split.
  std::string whyNotSplit;

private:
  const Buffer &bufferCalled(const std::string &name) const;
  std::optional<std::size_t> axisOf(const Buffer &buffer) const;
  /// Returns a strided view of the part of `tensor` that belongs to `rank`.
  TensorView sliceOf(const TensorView &tensor, std::size_t axis, int rank) const;
  Tensor joinOne(const Buffer &buffer, const Tensor &own) const;

  const Ranks &ranks;
  const Plan &plan;
  TensorSource &whole;
  /// The dynamic dimension that is split, in the negative encoding of `Buffer::shape`.
  std::optional<std::int64_t> splitDim;
  Dims dims = Dims(plan.dimCount, Shape::dynamic);
};

} // namespace f8c::cli
