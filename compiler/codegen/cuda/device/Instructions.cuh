/// Wrappers for the PTX instructions that only generated kernels use. Like those of
/// lib/cuda/device/Intrinsics.cuh, they are left out if F8C_INTRINSICS is defined.
#pragma once

#include "lib/cuda/device/Intrinsics.cuh"

#ifndef F8C_INTRINSICS

namespace f8c {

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

/// Returns the larger magnitude in each 16-bit half, or NaN. The signs of the result are
/// unspecified.
F8C_DEVICE unsigned largerPairBF16(unsigned a, unsigned b) {
  asm("max.NaN.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}
F8C_DEVICE unsigned largerPairF16(unsigned a, unsigned b) {
  asm("max.NaN.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

/// Multiplies two pairs of bf16, rounding to nearest even and keeping subnormals. It is an FMA with
/// -0, which changes no value, because sm_89 has no plain bf16 multiply.
F8C_DEVICE unsigned multiplyPairBF16(unsigned a, unsigned b) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(0x80008000));
  return a;
}

F8C_DEVICE void prefetchGlobal(const void *address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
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
