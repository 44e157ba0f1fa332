#include "lib/target/TargetInfo.h"

#include "lib/support/Fail.h"

#include <charconv>

namespace f8c {

std::optional<TargetInfo> TargetInfo::parse(std::string_view name) {
  if (name == "cpu")
    return hostCpu();
  for (const int vectorBits : {256, 512})
    if (name == cpu(vectorBits).name())
      return cpu(vectorBits);
  int capability = 0;
  const char *end = name.data() + name.size();
  if (name.starts_with("sm_") &&
      std::from_chars(name.data() + 3, end, capability).ec == std::errc())
    return gpu(capability);
  return std::nullopt;
}

TargetInfo TargetInfo::hostCpu() {
  if (!__builtin_cpu_supports("x86-64-v3"))
    fail("f8c needs a CPU with AVX2, FMA and F16C, and this one lacks them");
  return cpu(__builtin_cpu_supports("x86-64-v4") ? 512 : 256);
}

std::string TargetInfo::name() const {
  if (isGpu())
    return fmt::format("sm_{}", capability);
  return vectorBits == 512 ? "cpu-avx512" : "cpu-avx2";
}

// A GPU is taken to be an H100 at 3 TB/s: 60 TFLOPS in f32, 700 in bf16 GEMMs and 1350 in float8
// ones, with 3 microseconds for a launch. A CPU core does 10 GB/s, and 100 GFLOPS in any GEMM.
MachineModel TargetInfo::machineModel() const {
  return isGpu() ? MachineModel{20, 233, 450, 1 / 9e6} : MachineModel{3, 10, 10, 1 / 2e4};
}

} // namespace f8c
