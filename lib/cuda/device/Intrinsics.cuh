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

/// `maximum` and `minimum` propagate NaN, unlike `fmaxf` and `fminf`.
F8C_DEVICE float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
F8C_DEVICE float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

/// Approximates 1 / value to 1 ULP. Subnormal operands and results are flushed to zero.
F8C_DEVICE float reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

/// Approximates e^value to 2 + 1.2 |value| ULP, in a quarter of the instructions of `expf`.
/// Subnormal results are flushed to zero.
F8C_DEVICE float fastExp(float value) {
  value *= 1.44269504f;
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

/// Returns the larger value in each 16-bit half, or NaN. Never use the `.xorsign.abs` form: ptxas
/// 12.8 to 13.4 folds it, between zero and a product, into a ReLU that drops negative values.
F8C_DEVICE unsigned maximumPairBF16(unsigned a, unsigned b) {
  asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}
F8C_DEVICE unsigned maximumPairF16(unsigned a, unsigned b) {
  asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

/// Multiplies two pairs of bf16, rounding to nearest even and keeping subnormals. It is an FMA with
/// -0, which changes no value, because sm_89 has no plain bf16 multiply.
F8C_DEVICE unsigned multiplyPairBF16(unsigned a, unsigned b) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(0x80008000));
  return a;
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

/// A barrier for all threads of a cluster, with a memory fence. This function and the two below
/// need sm_90.
F8C_DEVICE void syncCluster() {
  asm volatile("barrier.cluster.arrive;\n\tbarrier.cluster.wait;" ::: "memory");
}

/// A cluster barrier without a memory fence. It proves only that every block has started.
F8C_DEVICE void meetCluster() {
  asm volatile("barrier.cluster.arrive.relaxed;\n\tbarrier.cluster.wait;" ::: "memory");
}

/// Stores to a variable in the shared memory of the cluster's block `rank`. That block must be
/// running, so a barrier must precede the store, and a `syncCluster` must come between the store
/// and that block's exit.
F8C_DEVICE void storeInCluster(float *shared, unsigned rank, float value) {
  unsigned address = __cvta_generic_to_shared(shared);
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  asm volatile("st.shared::cluster.f32 [%0], %1;" ::"r"(address), "f"(value) : "memory");
}

} // namespace f8c

#endif
