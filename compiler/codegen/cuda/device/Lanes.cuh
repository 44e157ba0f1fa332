/// Vectors of the `lanes` adjacent elements that one thread computes on at a time, and arithmetic
/// on them. Every loop here is unrolled, so that the arrays stay in registers.
#pragma once

#include "compiler/codegen/cuda/device/Geometry.h"
#include "lib/cuda/device/Numerics.cuh"

namespace f8c {

#define F8C_EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)
#define F8C_IN_TURN(i, count) _Pragma("unroll 1") for (int i = 0; i < (count); ++i)

/// F8C_REPEAT is F8C_EACH for an innermost loop of at most 16 iterations, with the index `i`. The
/// preprocessor unrolls it, because NVRTC would take half as long again to unroll so many small
/// loops.
// clang-format off
#define F8C_ROUND(index, count, ...) \
  if constexpr (constexpr int i = index; i < (count)) { __VA_ARGS__; }
#define F8C_FOUR_ROUNDS(first, ...) \
  F8C_ROUND(first, __VA_ARGS__) F8C_ROUND(first + 1, __VA_ARGS__) \
  F8C_ROUND(first + 2, __VA_ARGS__) F8C_ROUND(first + 3, __VA_ARGS__)
#define F8C_REPEAT(count, ...) do { \
  static_assert((count) <= 16); \
  F8C_FOUR_ROUNDS(0, count, __VA_ARGS__) F8C_FOUR_ROUNDS(4, count, __VA_ARGS__) \
  F8C_FOUR_ROUNDS(8, count, __VA_ARGS__) F8C_FOUR_ROUNDS(12, count, __VA_ARGS__) \
} while (false)
// clang-format on

template <typename T>
struct Lanes {
  T at[lanes];
};
using Wide = Lanes<float>;
using Mask = Lanes<bool>;

/// A thread's lanes of type `T`, with the bits that they have in memory.
template <typename T>
struct Packed {
  static constexpr int perWord = 4 / sizeof(T), wordCount = lanes / perWord;
  unsigned words[wordCount];
};

#define F8C_LANEWISE(Result, signature, expression)                                                \
  F8C_DEVICE Result signature {                                                                    \
    Result result;                                                                                 \
    F8C_REPEAT(lanes, result.at[i] = expression);                                                  \
    return result;                                                                                 \
  }
#define F8C_OPERATOR(Result, Operand, op)                                                          \
  F8C_LANEWISE(Result, operator op(const Operand &a, const Operand &b), a.at[i] op b.at[i])

F8C_OPERATOR(Wide, Wide, +)
F8C_OPERATOR(Wide, Wide, -)
F8C_OPERATOR(Wide, Wide, *)
F8C_OPERATOR(Wide, Wide, /)
F8C_OPERATOR(Mask, Wide, <)
F8C_OPERATOR(Mask, Wide, <=)
F8C_OPERATOR(Mask, Wide, ==)
F8C_OPERATOR(Mask, Mask, &&)
F8C_OPERATOR(Mask, Mask, ||)
F8C_OPERATOR(Mask, Mask, !=)
F8C_LANEWISE(Mask, operator!(const Mask & a), !a.at[i])
F8C_LANEWISE(Wide, operator-(const Wide & a), -a.at[i])
F8C_LANEWISE(Wide, splat(float value), value)
F8C_LANEWISE(Wide, maximum(const Wide &a, const Wide &b), maximum(a.at[i], b.at[i]))
F8C_LANEWISE(Wide, minimum(const Wide &a, const Wide &b), minimum(a.at[i], b.at[i]))
F8C_LANEWISE(Mask, splat(bool value), value)
F8C_LANEWISE(Wide, reciprocal(const Wide &a), reciprocal(a.at[i]))
F8C_LANEWISE(Wide, fastExp(const Wide &a), fastExp(a.at[i]))
template <typename T>
F8C_LANEWISE(Lanes<T>, choose(const Mask &mask, const Lanes<T> &a, const Lanes<T> &b),
             mask.at[i] ? a.at[i] : b.at[i])

/// Overloads of CUDA's math functions for lanes.
using ::__fmaf_rn,
    ::copysignf;
F8C_LANEWISE(Wide, __fmaf_rn(const Wide &a, const Wide &b, const Wide &c),
             __fmaf_rn(a.at[i], b.at[i], c.at[i]))
F8C_LANEWISE(Wide, copysignf(const Wide &a, const Wide &b), copysignf(a.at[i], b.at[i]))
#define F8C_FUNCTION(name)                                                                         \
  using ::name;                                                                                    \
  F8C_LANEWISE(Wide, name(const Wide &a), name(a.at[i]))
F8C_FUNCTION(fabsf)
F8C_FUNCTION(floorf)
F8C_FUNCTION(ceilf)
F8C_FUNCTION(truncf)
F8C_FUNCTION(rintf)
F8C_FUNCTION(sqrtf)
F8C_FUNCTION(expf)
F8C_FUNCTION(exp2f)
F8C_FUNCTION(logf)
F8C_FUNCTION(log2f)

/// Overloads for scalars, which are held as floats whatever their type.
template <typename T>
F8C_DEVICE T choose(bool condition, T a, T b) {
  return condition ? a : b;
}
F8C_DEVICE float widen(float value) { return value; }
template <typename T>
F8C_DEVICE float narrow(float value) {
  return T::unpack(T::pack(value, 0.0f), 0);
}

template <typename T>
F8C_DEVICE Wide widen(const Packed<T> &packed) {
  Wide wide;
  F8C_REPEAT(lanes, wide.at[i] = T::unpack(packed.words[i / packed.perWord], i % packed.perWord));
  return wide;
}

template <typename T>
F8C_DEVICE Packed<T> narrow(const Wide &wide) {
  Packed<T> packed;
  F8C_REPEAT(Packed<T>::wordCount, {
    const float *at = wide.at + i * packed.perWord;
    if constexpr (sizeof(T) == 4)
      packed.words[i] = __float_as_uint(at[0]);
    else if constexpr (sizeof(T) == 2)
      packed.words[i] = T::pack(at[0], at[1]);
    else
      packed.words[i] = T::pack(at[0], at[1]) | T::pack(at[2], at[3]) << 16;
  });
  return packed;
}

/// Multiplies pairs of bf16. The result is bit-identical to `narrow<BF16>(widen(a) * widen(b))`, in
/// a seventh of the instructions. That expression also rounds only once, since its f32 product is
/// exact unless the bf16 result is zero or infinite anyway.
F8C_DEVICE Packed<BF16> roundedProduct(const Packed<BF16> &a, const Packed<BF16> &b) {
  Packed<BF16> product;
  F8C_REPEAT(lanes / 2, product.words[i] = multiplyPairBF16(a.words[i], b.words[i]));
  return product;
}

/// Scales and converts to float8. The conversion would saturate an infinity, so `x * 0` is added to
/// turn it into NaN first. A block cast can skip that, since an infinity makes its scale NaN.
template <typename T>
F8C_DEVICE Packed<T> cast(const Wide &wide, float scale) {
  return narrow<T>(__fmaf_rn(wide, splat(0.0f), wide * splat(scale)));
}

/// Raises each element of the word `largest` to the magnitude of that in `word`.
template <typename T>
F8C_DEVICE void raiseToMagnitudes(unsigned &largest, unsigned word) {
  if constexpr (sizeof(T) == 4)
    largest = larger(largest, word & 0x7fffffff);
  else
    largest = T::maximumPair(largest, word & 0x7fff7fff);
}

template <typename T>
F8C_DEVICE unsigned largestMagnitude(const Packed<T> &packed) {
  unsigned largest = 0;
  F8C_REPEAT(Packed<T>::wordCount, raiseToMagnitudes<T>(largest, packed.words[i]));
  if constexpr (sizeof(T) == 4)
    return largest;
  else
    return larger(magnitudeBits(T::unpack(largest, 0)), magnitudeBits(T::unpack(largest, 1)));
}

/// The operators of a reduction.
struct Sum {
  static F8C_DEVICE float identity() { return 0.0f; }
  static F8C_DEVICE float of(float a, float b) { return a + b; }
};
struct Max {
  static F8C_DEVICE float identity() { return __uint_as_float(0xff800000); }
  static F8C_DEVICE float of(float a, float b) { return fmaxf(a, b); }
};
struct Amax {
  static F8C_DEVICE float identity() { return 0.0f; }
  static F8C_DEVICE float of(float a, float b) { return maximum(fabsf(a), fabsf(b)); }
};

/// Reduces `value` pairwise over each group of `Threads` adjacent threads. Every thread of the warp
/// must call it.
template <typename Total, int Threads>
F8C_DEVICE float reduce(float value) {
  if constexpr (Threads > 1) {
    value = reduce<Total, Threads / 2>(value);
    value = Total::of(value, __shfl_xor_sync(~0u, value, Threads / 2));
  }
  return value;
}

/// Reduces all lanes of each group of `Threads` adjacent threads, pairwise.
template <typename Total, int Threads, int Half = lanes / 2>
F8C_DEVICE float reduce(Wide wide) {
  F8C_REPEAT(Half, wide.at[i] = Total::of(wide.at[i], wide.at[i + Half]));
  if constexpr (Half > 1)
    return reduce<Total, Threads, Half / 2>(wide);
  else
    return reduce<Total, Threads>(wide.at[0]);
}

} // namespace f8c
