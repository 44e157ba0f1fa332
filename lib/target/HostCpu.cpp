#include "lib/target/HostCpu.h"

#include "lib/support/Fail.h"

namespace f8c {

std::string_view hostCpuTarget() {
  if (__builtin_cpu_supports("x86-64-v4"))
    return avx512Target;
  if (__builtin_cpu_supports("x86-64-v3"))
    return avx2Target;
  fail("f8c needs a CPU with AVX2, FMA and F16C, and this one lacks them");
}

} // namespace f8c
