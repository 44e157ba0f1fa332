#pragma once

#include "runtime/hal/Backend.h"
#include "runtime/hal/cuda/Matmul.h"

#include <map>

namespace f8c::runtime::cuda {

struct Verdict {
  enum class Kind : std::uint8_t { Right, Wrong, Refused };

  bool isRight() const { return kind == Kind::Right; }

  Kind kind = Kind::Refused;
  /// The library's error, or how the result differs.
  std::string reason = {};
};

/// Tries each method of a GEMM on small operands whose exact product is known, before real work
/// relies on it. Verdicts are cached on disk for the GPU, its driver and its cuBLASLt.
///
/// A trial has its own stream and memory, so it waits for no other work and invalidates no capture.
/// The caller makes the GPU's context current, and uses an object on one thread at a time.
class GemmCheck {
public:
  /// `kernels` is the source of the passes, on which a verdict also depends.
  GemmCheck(Backend &backend, const MatmulContext &context, const std::string &kernels);

  /// Returns whether `method` computes `shape` correctly. A method that passes at unaligned sizes
  /// is trusted for all sizes. If it fails, it is tried again with multiples of 128 wherever
  /// `shape` has them.
  Verdict verdictOn(const GemmShape &shape, GemmMethod method);

private:
  Verdict verdictOnTrial(const GemmShape &trial, GemmMethod method);
  /// Runs one trial. Throws if the library fails in a way that may be transient.
  Verdict run(const GemmShape &trial, const GemmRoute &route) const;

  Backend &backend;
  const MatmulContext &context;
  /// The part of the cache key that describes the GPU, the libraries and the kernels.
  const std::string platform;
  /// The memory of all trials. Never freed between them, since that would synchronize the GPU.
  const DeviceMemory arena;
  std::map<std::pair<GemmShape, GemmMethod>, Verdict> verdicts;
};

} // namespace f8c::runtime::cuda
