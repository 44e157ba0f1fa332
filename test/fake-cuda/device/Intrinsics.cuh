// Takes the place of lib/cuda/device/Intrinsics.cuh, by the PTX manual. The sources inside stored
// artifacts use these too, so none is ever removed.
#pragma once

#include "test/fake-cuda/device/Builtins.cuh"

#define F8C_INTRINSICS
#define F8C_DEVICE inline __attribute__((always_inline))
#define F8C_INSTRUCTION inline __attribute__((noinline))

namespace f8c {
namespace fake {

inline unsigned pack(Format format, int bits, float low, float high) {
  return narrow(format, low) | narrow(format, high) << bits;
}

inline unsigned maximumHalf(Format format, unsigned a, unsigned b) {
  const float x = widen(format, a & 0xffff), y = widen(format, b & 0xffff);
  return __builtin_isnan(x) || __builtin_isnan(y) ? 0x7fff : (x > y ? a : b) & 0xffff;
}
inline unsigned maximumPair(Format format, unsigned a, unsigned b) {
  return maximumHalf(format, a, b) | maximumHalf(format, a >> 16, b >> 16) << 16;
}

} // namespace fake

F8C_INSTRUCTION unsigned packE4M3(float low, float high) {
  return fake::pack(fake::Format::E4M3, 8, low, high);
}
F8C_INSTRUCTION unsigned packE5M2(float low, float high) {
  return fake::pack(fake::Format::E5M2, 8, low, high);
}
F8C_INSTRUCTION unsigned packBF16(float low, float high) {
  return fake::pack(fake::Format::BF16, 16, low, high);
}
F8C_INSTRUCTION unsigned packF16(float low, float high) {
  return fake::pack(fake::Format::F16, 16, low, high);
}

F8C_INSTRUCTION unsigned pairE4M3ToF16(unsigned short pair) {
  return packF16(fake::widen(fake::Format::E4M3, pair & 0xff),
                 fake::widen(fake::Format::E4M3, pair >> 8));
}
F8C_DEVICE float halfToFloat(unsigned short half) { return fake::widen(fake::Format::F16, half); }

// Of two zeros, the negative one is the smaller.
F8C_INSTRUCTION float maximum(float a, float b) {
  if (a != a || b != b)
    return __uint_as_float(0x7fffffff);
  return a > b || (a == b && __builtin_signbit(b)) ? a : b;
}
F8C_INSTRUCTION float minimum(float a, float b) {
  const float negated = maximum(-a, -b);
  return negated != negated ? negated : -negated;
}

// The hardware's may differ by one unit in the last place.
F8C_INSTRUCTION float reciprocal(float value) {
  auto flush = [](float x) {
    return __builtin_fabsf(x) < 0x1p-126f ? __builtin_copysignf(0, x) : x;
  };
  return flush(1 / flush(value));
}

F8C_INSTRUCTION float fastExp(float value) {
  const float power = exp2f(value * 1.44269504f);
  return power < 0x1p-126f ? 0 : power;
}

F8C_INSTRUCTION unsigned maximumPairBF16(unsigned a, unsigned b) {
  return fake::maximumPair(fake::Format::BF16, a, b);
}
F8C_INSTRUCTION unsigned maximumPairF16(unsigned a, unsigned b) {
  return fake::maximumPair(fake::Format::F16, a, b);
}

// The sources in the stored artifacts of test/data call these, for the larger magnitudes.
F8C_DEVICE unsigned largerPairBF16(unsigned a, unsigned b) {
  return maximumPairBF16(a & 0x7fff7fff, b & 0x7fff7fff);
}
F8C_DEVICE unsigned largerPairF16(unsigned a, unsigned b) {
  return maximumPairF16(a & 0x7fff7fff, b & 0x7fff7fff);
}

F8C_INSTRUCTION unsigned multiplyPairBF16(unsigned a, unsigned b) {
  return packBF16(__uint_as_float(a << 16) * __uint_as_float(b << 16),
                  __uint_as_float(a & 0xffff0000) * __uint_as_float(b & 0xffff0000));
}

F8C_DEVICE void storeGlobal(void *to, const unsigned *words) {
  *static_cast<uint4 *>(to) = uint4{words[0], words[1], words[2], words[3]};
}

/// The compiler emits no prefetch, but the source in test/data/artifact-v2.f8c calls this.
F8C_DEVICE void prefetchGlobal(const void *) {}

F8C_INSTRUCTION unsigned warpMax(unsigned value) {
  return fake::reduce(~0u, value, [](unsigned a, unsigned b) { return a > b ? a : b; });
}

F8C_DEVICE void syncCluster() { fake::waitForCluster(true); }
F8C_DEVICE void meetCluster() { fake::waitForCluster(false); }
F8C_DEVICE void storeInCluster(float *shared, unsigned rank, float value) {
  fake::writeInCluster(shared, rank, __float_as_uint(value));
}

} // namespace f8c
