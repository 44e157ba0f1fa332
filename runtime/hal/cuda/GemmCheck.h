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
/// A trial has its own stream and memory, so it waits for no other work and spoils no capture. The
/// caller makes the GPU's context current, and uses an object on one thread at a time.
class GemmCheck {
public:
  /// `kernels` is the source of the passes, on which a verdict also depends.
  GemmCheck(Backend &backend, const MatmulContext &context, const std::string &kernels);

  /// A method that passes on ragged sizes is trusted for all. One that fails on them may still
  /// serve where some sizes are multiples of 128, so it is tried again with those sizes whole.
  Verdict verdictOn(const GemmShape &shape, GemmMethod method);

private:
  Verdict verdictOnTrial(const GemmShape &trial, GemmMethod method);
  /// Throws if the library fails in a way that may not last.
  Verdict run(const GemmShape &trial, const GemmRoute &route) const;

  Backend &backend;
  const MatmulContext &context;
  /// All that a verdict depends on, besides the trial.
  const std::string platform;
  /// It is kept, since freeing it would wait for the whole GPU.
  const DeviceMemory arena;
  std::map<std::pair<GemmShape, GemmMethod>, Verdict> verdicts;
};

} // namespace f8c::runtime::cuda
