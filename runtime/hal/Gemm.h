#pragma once

/// A GEMM's operands in device memory, and what a device provides to run a `GemmRoute`.

#include "f8c/Device.h"
#include "f8c/Error.h"
#include "lib/plan/GemmRoute.h"
#include "lib/support/Handle.h"

#include <functional>

namespace f8c::runtime {

/// Owns device memory.
using DeviceMemory = Handle<void *>;

/// The stages of the CPU's GEMM, which has no float8 product and so widens its operands itself. On
/// a GPU the passes around a GEMM are steps of its route, and the only stage is `Multiply`.
enum class GemmStage : std::uint8_t { Widen, Multiply, Finish };
/// Is called as each stage begins, with the bytes that it moves.
using GemmWatcher = std::function<void(GemmStage, std::size_t bytes)>;

/// One side of a GEMM, for a pass that widens it. `k` includes any padding. A transposed operand
/// has no scales, so the order of its sizes does not matter.
struct Operand {
  const void *data;
  DType type;
  std::int64_t rows, k;
  ScaleLayout grid;
  const float *inverses;
};

struct GemmOperands {
  /// Tells the watcher that a stage begins, and returns whether the stage is to run.
  bool enters(GemmStage stage, std::size_t bytes = 0) const {
    if (watcher)
      watcher(stage, bytes);
    return stage == GemmStage::Multiply || !skipsPasses;
  }

  void *result;
  const void *lhs, *rhs;
  /// The inverse scales, in the shape's layouts. They are null for wide operands.
  const float *lhsInverse = nullptr, *rhsInverse = nullptr;
  /// In the result's type.
  const void *bias = nullptr;
  void *workspace = nullptr;
  /// The workspace's size, if it was not chosen for this very shape.
  std::size_t workspaceBytes = SIZE_MAX;
  GemmWatcher watcher = nullptr;
  /// For a benchmark of the bare library call, on a workspace that an earlier run has filled.
  bool skipsPasses = false;
};

/// Thrown if the library will not run a GEMM, which leaves the result untouched. Another route may
/// still work.
struct GemmRefusal : Error {
  using Error::Error;
};

/// The operands of `builtin::FinishGemm`.
struct FinishJob {
  TensorView to;
  bool accumulate;
  TensorView product;
  /// Null unless the pass applies the scales.
  const float *lhsInverse, *rhsInverse;
  /// 1 for row scales, and 0 for a tensor's.
  std::int64_t lhsStride, rhsStride;
  const void *bias;
};

/// The kernels of the builtins that routes have.
class GemmPasses {
public:
  virtual ~GemmPasses() = default;
  virtual void widen(void *to, const Operand &from, Stream stream) const = 0;
  /// Only the operands' scales and sizes are read.
  virtual void tileScales(void *lhsTo, const Operand &lhs, void *rhsTo, const Operand &rhs,
                          Stream stream) const = 0;
  virtual void finish(const FinishJob &job, Stream stream) const = 0;
};

/// Chooses the routes of a device whose library does not take every GEMM as it is. It is
/// thread-safe.
class GemmRouter {
public:
  virtual ~GemmRouter() = default;
  /// Returns the fastest route that works. Throws if there is none.
  virtual std::shared_ptr<const GemmRoute> routeOf(const GemmShape &shape) = 0;
  /// Returns the next route after one that the library has refused to run.
  virtual std::shared_ptr<const GemmRoute> reroute(const GemmShape &shape, const GemmRoute &refused,
                                                   const GemmRefusal &refusal) = 0;
  /// Makes a route from `reroute` the GEMM's own. That waits until the route has run, since a
  /// refusal of every route is more likely a fault in one call's arguments.
  virtual void adopt(const GemmShape &shape, std::shared_ptr<const GemmRoute> route) = 0;
  /// Returns a workspace that is allocated and freed in the order of the stream's work.
  virtual DeviceMemory allocateOn(Stream stream, std::size_t bytes) const = 0;
  virtual const GemmPasses &passes() const = 0;
};

} // namespace f8c::runtime
