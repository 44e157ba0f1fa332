#pragma once

#include "lib/target/GemmShape.h"
#include "runtime/hal/cuda/CublasLt.h"
#include "runtime/hal/cuda/Gpu.h"

namespace f8c::runtime::cuda {

/// The cases in which NVIDIA's release notes say that an algorithm of cuBLASLt gives wrong results.
/// They depend on large sizes or on other work, so a small trial run would not show them.
class KnownDefects {
public:
  explicit KnownDefects(const Gpu &gpu);

  bool affect(const cublasLtMatmulAlgo_t &algorithm, const GemmShape &call) const;
  /// Returns the reason and the remedy if an algorithm is avoided at every size, which may cost
  /// speed.
  const std::optional<std::string> &advice() const { return remark; }

private:
  const CublasLt &lt = CublasLt::get();
  bool wrongWhenOverlapped, wrongInLargeClusters;
  std::optional<std::string> remark;
};

} // namespace f8c::runtime::cuda
