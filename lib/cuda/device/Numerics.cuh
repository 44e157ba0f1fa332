/// Element types and block-wide maxima, for both generated kernels and the runtime's builtin ones.
#pragma once

#include "lib/cuda/device/Block.h"
#include "lib/cuda/device/Intrinsics.cuh"

namespace f8c {

using Index = long long;

/// An element type for each `DType`. `pack` rounds two floats into adjacent elements, and `unpack`
/// widens element `i` of a 32-bit word.
struct F32 {
  unsigned bits;
  static F8C_DEVICE float unpack(unsigned word, int) { return __uint_as_float(word); }
};
struct BF16 {
  unsigned short bits;
  static F8C_DEVICE unsigned pack(float low, float high) { return packBF16(low, high); }
  static F8C_DEVICE float unpack(unsigned word, int i) {
    return __uint_as_float(i == 0 ? word << 16 : word & 0xffff0000);
  }
  static F8C_DEVICE unsigned maximumPair(unsigned a, unsigned b) { return maximumPairBF16(a, b); }
};
struct F16 {
  unsigned short bits;
  static F8C_DEVICE unsigned pack(float low, float high) { return packF16(low, high); }
  static F8C_DEVICE float unpack(unsigned word, int i) { return halfToFloat(word >> 16 * i); }
  static F8C_DEVICE unsigned maximumPair(unsigned a, unsigned b) { return maximumPairF16(a, b); }
};
struct E4M3 {
  unsigned char bits;
  static F8C_DEVICE unsigned pack(float low, float high) { return packE4M3(low, high); }
  static F8C_DEVICE float unpack(unsigned word, int i) {
    return F16::unpack(pairE4M3ToF16(word >> 16 * (i / 2)), i % 2);
  }
};
struct E5M2 {
  unsigned char bits;
  static F8C_DEVICE unsigned pack(float low, float high) { return packE5M2(low, high); }
  static F8C_DEVICE float unpack(unsigned word, int i) { return halfToFloat(word >> 8 * i << 8); }
};

/// Kernels read integers from tables of rows, which the runtime has checked, and as labels.
struct I32 {
  unsigned value;
};
struct I64 {
  long long value;
};

template <typename T>
F8C_DEVICE float toFloat(T value) {
  return T::unpack(value.bits, 0);
}

F8C_DEVICE float toFloat(I32 label) { return static_cast<float>(static_cast<int>(label.value)); }
F8C_DEVICE float toFloat(I64 label) { return static_cast<float>(label.value); }

/// Rounds `value` into one element. With `accumulate`, the element's old value is added first.
template <typename T>
F8C_DEVICE void storeRounded(T &element, float value, bool accumulate) {
  if (accumulate)
    value = toFloat(element) + value;
  if constexpr (sizeof(T) == 4)
    element.bits = __float_as_uint(value);
  else
    element.bits = T::pack(value, 0.0f);
}

/// Returns the bits of |value|. As unsigned integers they order like the magnitudes, with NaN
/// largest.
F8C_DEVICE unsigned magnitudeBits(float value) { return __float_as_uint(value) & 0x7fffffff; }
F8C_DEVICE unsigned larger(unsigned a, unsigned b) { return a > b ? a : b; }

/// Returns the block's largest `value` in thread 0. Every thread of the block must call it.
F8C_DEVICE unsigned blockMax(unsigned value) {
  __shared__ unsigned ofWarps[blockThreads / 32];
  value = warpMax(value);
  __syncthreads(); // An earlier call may still be reading.
  if (threadIdx.x % 32 == 0)
    ofWarps[threadIdx.x / 32] = value;
  __syncthreads();
  return threadIdx.x < 32 ? warpMax(ofWarps[threadIdx.x % (blockThreads / 32)]) : 0;
}

} // namespace f8c
