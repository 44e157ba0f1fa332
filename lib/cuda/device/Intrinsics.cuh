/// Wrappers for the instructions that CUDA C++ offers only as PTX or through headers. The NVRTC
/// stand-in defines F8C_INTRINSICS, and supplies host versions of them.
#pragma once

#ifndef F8C_INTRINSICS

#define F8C_DEVICE __device__ __forceinline__

namespace f8c {

/// The `pack` functions round a pair to nearest even, with `low` at the lower address. The float8
/// ones saturate.
F8C_DEVICE unsigned packE4M3(float low, float high) {
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}
F8C_DEVICE unsigned packE5M2(float low, float high) {
  unsigned short pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}
F8C_DEVICE unsigned packBF16(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
F8C_DEVICE unsigned packF16(float low, float high) {
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

F8C_DEVICE unsigned pairE4M3ToF16(unsigned short pair) {
  unsigned halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
  return halves;
}
F8C_DEVICE float halfToFloat(unsigned short half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

/// Stores 16 bytes to global memory in one instruction. NVRTC splits some such stores when they are
/// written in C++.
F8C_DEVICE void storeGlobal(void *to, const unsigned *words) {
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(words[0]), "r"(words[1]),
               "r"(words[2]), "r"(words[3]));
}

/// Returns the maximum over a warp. All 32 threads must call it.
F8C_DEVICE unsigned warpMax(unsigned value) {
  asm volatile("redux.sync.max.u32 %0, %0, 0xffffffff;" : "+r"(value));
  return value;
}

} // namespace f8c

#endif
