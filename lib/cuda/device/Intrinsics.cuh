// The instructions that CUDA C++ offers only as PTX or through headers. A build for another
// machine defines F8C_INTRINSICS and supplies these itself.
#pragma once

#ifndef F8C_INTRINSICS

#define F8C_DEVICE __device__ __forceinline__

namespace f8c {

// Each rounds a pair to nearest even, with `low` at the lower address. Float8 saturates.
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

// Unlike fmaxf and fminf, these keep a NaN.
F8C_DEVICE float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
F8C_DEVICE float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// Within one unit in the last place. A subnormal operand or result counts as zero.
F8C_DEVICE float reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

// The larger magnitude in each half, or NaN. The signs of the result mean nothing.
F8C_DEVICE unsigned largerPairBF16(unsigned a, unsigned b) {
  asm("max.NaN.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}
F8C_DEVICE unsigned largerPairF16(unsigned a, unsigned b) {
  asm("max.NaN.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

// Rounds each half to nearest even, and keeps subnormals. sm_89 has no plain product of bf16, and
// adding -0 changes no value.
F8C_DEVICE unsigned multiplyPairBF16(unsigned a, unsigned b) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(0x80008000));
  return a;
}

// One 16-byte store to global memory. The compiler splits some that are written in C++.
F8C_DEVICE void storeGlobal(void *to, const unsigned *words) {
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(words[0]), "r"(words[1]),
               "r"(words[2]), "r"(words[3]));
}

F8C_DEVICE void prefetchGlobal(const void *address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// All 32 threads of the warp must call it.
F8C_DEVICE unsigned warpMax(unsigned value) {
  asm volatile("redux.sync.max.u32 %0, %0, 0xffffffff;" : "+r"(value));
  return value;
}

// The rest need sm_90. This barrier is for all threads of a cluster, and orders their accesses to
// memory.
F8C_DEVICE void syncCluster() {
  asm volatile("barrier.cluster.arrive;\n\tbarrier.cluster.wait;" ::: "memory");
}

// The same barrier without its memory fence. It shows only that every block has started.
F8C_DEVICE void meetCluster() {
  asm volatile("barrier.cluster.arrive.relaxed;\n\tbarrier.cluster.wait;" ::: "memory");
}

// Sets a variable in the shared memory of the cluster's block `rank`. That block must be running: a
// barrier must come before the store, and a `syncCluster` between the store and the block's exit.
F8C_DEVICE void storeInCluster(float *shared, unsigned rank, float value) {
  unsigned address = __cvta_generic_to_shared(shared);
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  asm volatile("st.shared::cluster.f32 [%0], %1;" ::"r"(address), "f"(value) : "memory");
}

} // namespace f8c

#endif
