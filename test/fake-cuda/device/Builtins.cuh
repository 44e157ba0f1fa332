// What NVRTC gives a source that includes nothing, for the host.
#pragma once

#include "test/fake-cuda/device/Abi.h"

#define __CUDACC__ 1
#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static

using size_t = f8c::fake::Size;

#pragma GCC visibility push(default)
extern "C" {
// The driver sets them each time it resumes a thread, so to that thread they are constant.
extern const f8c::fake::Index3 threadIdx, blockIdx, blockDim, gridDim;
float expf(float), exp2f(float), logf(float), log2f(float), tanhf(float), erff(float), sqrtf(float);
float fabsf(float), floorf(float), ceilf(float), truncf(float), rintf(float);
float fmaxf(float, float), fminf(float, float), copysignf(float, float);
double rint(double), sqrt(double), fma(double, double, double);
}
#pragma GCC visibility pop
constexpr int warpSize = 32;

namespace f8c::fake {

// The optimizer would split a copy into words before it is checked, and so hide its alignment.
// The zeros spare a shared array a constructor that would run with the kernel.
#define F8C_VECTOR(Name, bytes, ...)                                                               \
  Name() = default;                                                                                \
  Name(const Name &other) { *this = other; }                                                       \
  __attribute__((noinline, no_sanitize("thread"))) Name &operator=(const Name &other) {            \
    checkAccess(&other, bytes, bytes, Access::Read);                                               \
    checkAccess(this, bytes, bytes, Access::Write);                                                \
    return __VA_ARGS__, *this;                                                                     \
  }

template <typename T>
struct alignas(8) Vector2 {
  F8C_VECTOR(Vector2, 8, x = other.x, y = other.y)
  Vector2(T x, T y) : x(x), y(y) {}
  T x = 0, y = 0;
};

template <typename T>
struct alignas(16) Vector4 {
  F8C_VECTOR(Vector4, 16, x = other.x, y = other.y, z = other.z, w = other.w)
  Vector4(T x, T y, T z, T w) : x(x), y(y), z(z), w(w) {}
  T x = 0, y = 0, z = 0, w = 0;
};

inline int lane() {
  return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32;
}

// A thread whose source lies outside its group of `width` lanes keeps its own value.
template <typename T>
T shuffle(unsigned mask, T value, int source, int width) {
  unsigned all[32];
  exchangeInWarp(mask, __builtin_bit_cast(unsigned, value), all);
  const bool isInside = source >= 0 && source / width == lane() / width;
  return isInside ? __builtin_bit_cast(T, all[source]) : value;
}

// Folds the values of the lanes that take part, in the order of the lanes.
template <typename Fold>
unsigned reduce(unsigned mask, unsigned value, Fold fold) {
  unsigned all[32], result = 0;
  const unsigned present = exchangeInWarp(mask, value, all);
  for (int i = 0; i < 32; ++i)
    result = present >> i & 1 ? fold(result, all[i]) : result;
  return result;
}

// Only one thread runs at a time, so any update is atomic.
template <typename T, typename Update>
__attribute__((noinline, no_sanitize("thread"))) T atomically(T *address, Update update) {
  checkAccess(address, sizeof(T), sizeof(T), Access::Atomic);
  const T old = *address;
  *address = update(old);
  return old;
}

} // namespace f8c::fake

using uint2 = f8c::fake::Vector2<unsigned>;
using uint4 = f8c::fake::Vector4<unsigned>;
using float2 = f8c::fake::Vector2<float>;
using float4 = f8c::fake::Vector4<float>;

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline float __fmaf_rn(float a, float b, float c) { return __builtin_fmaf(a, b, c); }

__attribute__((noinline)) inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
  const unsigned long long bytes = 0x100000000ull * high + low;
  unsigned word = 0;
  for (int i = 0; i < 4; ++i)
    word |= (bytes >> 8 * (picks >> 4 * i & 7) & 0xff) << 8 * i;
  return word;
}

inline void __syncthreads(int line = __builtin_LINE()) { f8c::fake::waitForBlock(line); }
inline void __syncwarp(unsigned mask = ~0u) { f8c::fake::waitForWarp(mask); }
inline void __threadfence() {}
inline void __threadfence_system() {}
inline void __trap() { f8c::fake::trap(); }

template <typename T>
T __shfl_sync(unsigned mask, T value, int from, int width = 32) {
  return f8c::fake::shuffle(mask, value, (f8c::fake::lane() & -width) + (from & width - 1), width);
}
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  // It may reach into an earlier group, but not into a later one.
  const int source = f8c::fake::lane() ^ flip;
  return f8c::fake::shuffle(mask, value, source, source < f8c::fake::lane() ? 32 : width);
}
template <typename T>
T __shfl_down_sync(unsigned mask, T value, int distance, int width = 32) {
  return f8c::fake::shuffle(mask, value, f8c::fake::lane() + distance, width);
}
template <typename T>
T __shfl_up_sync(unsigned mask, T value, int distance, int width = 32) {
  return f8c::fake::shuffle(mask, value, f8c::fake::lane() - distance, width);
}
inline unsigned __ballot_sync(unsigned mask, int vote) {
  return f8c::fake::reduce(mask, vote ? 1u << f8c::fake::lane() : 0,
                           [](unsigned a, unsigned b) { return a | b; });
}

#define F8C_ATOMIC(name, T, result)                                                                \
  inline T name(T *address, T value) {                                                             \
    return f8c::fake::atomically(address, [=](T old) -> T { return result; });                     \
  }
F8C_ATOMIC(atomicAdd, float, old + value)
F8C_ATOMIC(atomicAdd, unsigned, old + value)
F8C_ATOMIC(atomicMax, int, old > value ? old : value)
F8C_ATOMIC(atomicMax, unsigned, old > value ? old : value)
F8C_ATOMIC(atomicMin, unsigned, old < value ? old : value)
F8C_ATOMIC(atomicOr, unsigned, old | value)
F8C_ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)
F8C_ATOMIC(atomicExch, unsigned, value)
