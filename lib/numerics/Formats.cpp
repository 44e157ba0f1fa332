#include "lib/numerics/Formats.h"

#include "lib/support/Fail.h"

#include <bit>
#include <cmath>
#include <cstring>

namespace f8c {
namespace {

constexpr std::uint32_t infinityBits = 0x7f800000, quietNanBits = 0x7fc00000;

inline std::uint32_t toBits(float value) { return std::bit_cast<std::uint32_t>(value); }
inline float fromBits(std::uint32_t bits) { return std::bit_cast<float>(bits); }
constexpr float powerOfTwo(int exponent) { return std::bit_cast<float>((exponent + 127) << 23); }

/// Decodes a format with fewer exponent bits than f32. The code is branchless, and avoids
/// arithmetic on subnormals, which is slow on some CPUs.
template <DType Type>
inline float decode(std::uint32_t code) {
  constexpr NumberFormat format = formatOf(Type);
  constexpr int width = format.bits() - 1, mantissaBits = format.mantissaBits, bias = format.bias();
  constexpr int allOnes = (1 << width) - 1, topExponent = allOnes >> mantissaBits << mantissaBits;
  const int magnitude = static_cast<int>(code & allOnes);
  const std::uint32_t normal = (magnitude << (23 - mantissaBits)) + ((127 - bias) << 23);
  const float subnormal = static_cast<float>(magnitude) * powerOfTwo(1 - bias - mantissaBits);
  std::uint32_t bits = magnitude < (1 << mantissaBits) ? toBits(subnormal) : normal;
  bits |= magnitude >= (format.hasInfinity ? topExponent : allOnes) ? infinityBits : 0;
  return fromBits(bits | (code >> width << 31));
}

inline float decodeBF16(std::uint32_t code) { return fromBits(code << 16); }

inline std::uint16_t encodeBF16(float value) {
  const std::uint32_t bits = toBits(value);
  const std::uint32_t rounded = bits + 0x7fff + ((bits >> 16) & 1);
  return ((bits & 0x7fffffff) > infinityBits ? quietNanBits : rounded) >> 16;
}

inline std::uint16_t encodeF16(float value) {
  const std::uint32_t magnitude = toBits(value) & 0x7fffffff;
  const std::uint32_t normal = (magnitude - (112 << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  // The spacing of floats at 0.5 is that of f16's subnormals, so this sum does the rounding.
  const std::uint32_t subnormal = toBits(fromBits(magnitude) + 0.5F) - toBits(0.5F);
  std::uint32_t code = magnitude < toBits(0x1p-14F) ? subnormal : normal;
  code = magnitude >= toBits(0x1p16F) ? 0x7c00 : code;
  code = magnitude > infinityBits ? 0x7e00 : code;
  return code | (toBits(value) >> 31 << 15);
}

template <typename Code, float (*Decode)(std::uint32_t)>
[[gnu::always_inline]] inline void decodeAll(const void *from, float *to, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    Code code;
    std::memcpy(&code, static_cast<const char *>(from) + (i * sizeof(Code)), sizeof(Code));
    to[i] = Decode(code);
  }
}

template <std::uint16_t (*Encode)(float)>
[[gnu::always_inline]] inline void encodeAll(const float *from, void *to, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i)
    static_cast<std::uint16_t *>(to)[i] = Encode(from[i]);
}

template <typename Integer>
void widenIntegers(const void *from, float *to, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    Integer value;
    std::memcpy(&value, static_cast<const char *>(from) + (i * sizeof value), sizeof value);
    to[i] = static_cast<float>(value);
  }
}

template <typename Integer>
void narrowToIntegers(const float *from, void *to, std::size_t count) {
  constexpr float limit = powerOfTwo((sizeof(Integer) * 8) - 1);
  for (std::size_t i = 0; i < count; ++i) {
    if (from[i] != std::trunc(from[i]) || from[i] < -limit || from[i] >= limit)
      fail("expected an integer of {} bits, but got {}", sizeof(Integer) * 8, from[i]);
    static_cast<Integer *>(to)[i] = static_cast<Integer>(from[i]);
  }
}

F8C_VECTORIZED void widenAny(DType type, const void *from, float *to, std::size_t count) {
  switch (type) {
  case DType::F32:
    return decodeAll<std::uint32_t, fromBits>(from, to, count);
  case DType::F16:
    return decodeAll<std::uint16_t, decode<DType::F16>>(from, to, count);
  case DType::BF16:
    return decodeAll<std::uint16_t, decodeBF16>(from, to, count);
  case DType::F8E4M3FN:
    return decodeAll<std::uint8_t, decode<DType::F8E4M3FN>>(from, to, count);
  case DType::F8E5M2:
    return decodeAll<std::uint8_t, decode<DType::F8E5M2>>(from, to, count);
  case DType::I32:
    return widenIntegers<std::int32_t>(from, to, count);
  case DType::I64:
    return widenIntegers<std::int64_t>(from, to, count);
  }
}

F8C_VECTORIZED void narrowAny(DType type, const float *from, void *to, std::size_t count) {
  if (type == DType::BF16)
    encodeAll<encodeBF16>(from, to, count);
  else if (type == DType::F16)
    encodeAll<encodeF16>(from, to, count);
  else if (count != 0)
    std::memcpy(to, from, count * sizeof(float));
}

/// A caller of the public API may pass any integer as a `DType`.
const NumberFormat &checkedFormatOf(DType type) {
  if (static_cast<std::size_t>(type) >= numberFormats.size())
    fail("there is no DType {}", static_cast<int>(type));
  return formatOf(type);
}

} // namespace

std::size_t sizeOf(DType type) {
  if (isInteger(type))
    return type == DType::I32 ? 4 : 8;
  return checkedFormatOf(type).bits() / 8;
}

std::string_view nameOf(DType type) {
  if (isInteger(type))
    return type == DType::I32 ? "i32" : "i64";
  return checkedFormatOf(type).name;
}

void widen(DType type, const void *from, float *to, std::size_t count) {
  widenAny(type, from, to, count);
}

void narrow(DType type, const float *from, void *to, std::size_t count) {
  if (isInteger(type))
    return (type == DType::I32 ? narrowToIntegers<std::int32_t>
                               : narrowToIntegers<std::int64_t>)(from, to, count);
  if (checkedFormatOf(type).bits() < 16)
    fail("cannot round to {}: only a cast with a scale makes float8 values", nameOf(type));
  narrowAny(type, from, to, count);
}

} // namespace f8c
