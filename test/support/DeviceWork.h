#pragma once

/// Counts of the work that reaches the CUDA stand-ins, and of the work that `f8c explain` lists.

#include "lib/io/Artifact.h"
#include "lib/support/Internal.h"
#include "lib/support/SharedLibrary.h"
#include "runtime/hal/Backend.h"
#include "runtime/report/StepAnalysis.h"

#include <map>

namespace f8c::test {

/// By kind: "kernel", "gemm", "all_gather", "reduce_scatter" and "all_reduce".
using DeviceWork = std::map<std::string, long>;

/// Returns what `work` hands to the driver and to cuBLASLt. A packed copy counts as a kernel, as in
/// `explain`. The kernels with which ranks vote belong to the communicator, as NCCL's own do.
inline DeviceWork workReachingStandIns(const std::function<void()> &work) {
  const auto calls =
      SharedLibrary("libcuda.so.1", "the stand-ins").get<int(const char *)>("fakeCudaCalls");
  auto kernels = [&] {
    return calls("cuLaunchKernel") + calls("cuMemcpyDtoDAsync_v2") - calls("f8c_cast_ballot") -
           calls("f8c_count_ballots") - calls("f8c_poison");
  };
  const int kernelsBefore = kernels(), gemmsBefore = calls("cublasLtMatmul");
  work();
  return {{"kernel", kernels() - kernelsBefore}, {"gemm", calls("cublasLtMatmul") - gemmsBefore}};
}

/// `explain` assumes a sound library. For a device whose library has made GEMMs fall back, the same
/// analysis is given that device's routes.
inline DeviceWork workExplained(const Module &module, const Device &device, const Dims &dims,
                                runtime::AnalysisOptions options) {
  if (device.fallbackCount() > 0)
    options.rules = backendOf(device).gemmRules();
  DeviceWork work;
  for (const StepReport &step :
       runtime::StepAnalysis(artifactOf(module).targets.front().plan, dims, options).steps)
    work[step.kind == "collective" ? step.name.substr(0, step.name.find(' '))
                                   : std::string(step.kind)] += step.calls;
  return work;
}

} // namespace f8c::test
