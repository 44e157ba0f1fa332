#pragma once

#include "f8c/Reduction.h"
#include "f8c/TensorView.h"

#include <chrono>
#include <memory>
#include <string>

struct ncclComm; // NOLINT(readability-identifier-naming): nccl.h names it.

namespace f8c {
namespace runtime {
class Communicator;
} // namespace runtime

/// One rank's part of a tensor: consecutive entries of its leading dimension.
struct Shard {
  std::int64_t first = 0;
  Shape shape;
};

struct GroupOptions {
  /// How long a rank waits for the others before it gives up with an error.
  std::chrono::milliseconds timeout = std::chrono::minutes(10);
};

/// The ranks that share a model, each with its device. A group has a communicator of its own, which
/// all copies of the group share, so use them from one thread at a time. `f8c/Mpi.h` makes a group
/// from an `MPI_Comm`.
class Group {
public:
  /// Moving a group copies it, so that no handle is ever empty.
  Group(const Group &) = default;
  Group &operator=(const Group &) = default;

  int rank() const;
  int size() const;
  /// Returns this rank's shard of a tensor. Each rank has ceil(n / size) of the n leading entries,
  /// so the last ranks may have fewer or none. A scalar counts as a vector of one.
  Shard shardOf(const Shape &whole) const;

  /// Waits on the host for all collectives, and throws if one has failed or the ranks' calls have
  /// differed. On a GPU the host runs ahead, so calls between the failure and the exception give
  /// NaN.
  void synchronize() const;

private:
  friend struct Internal;
  explicit Group(std::shared_ptr<runtime::Communicator> communicator)
      : impl(std::move(communicator)) {}

  std::shared_ptr<runtime::Communicator> impl;
};

/// Makes a group from an `ncclComm_t`, which the caller still owns. All of its ranks must call
/// this.
Group groupOf(ncclComm *communicator, const GroupOptions &options = {});

struct ShardingOptions {
  Reduction reduction = Reduction::Mean;
  /// The type in which gradients are reduce-scattered: f32 or bf16.
  DType reduceType = DType::F32;
  /// Each layer keeps its gathered weights until `endStep`, instead of gathering for each call.
  bool keepWeights = false;
  /// Each layer has room for its unsharded gradients, so that backward can defer their reduction.
  bool wholeGradients = false;
};

/// A weight that a recipe casts to float8, but that is gathered in its own type and cast
/// afterwards.
struct WideGather {
  std::string parameter, reason;
};

} // namespace f8c
