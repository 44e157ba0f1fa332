/// The narrow number formats, written apart from f8c's own.

#include "test/fake-cuda/device/Abi.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace f8c::fake {
namespace {

struct Fields {
  int exponentBits, mantissaBits;
  /// Codes with the sign clear: what an overflow becomes, and the first that is NaN.
  unsigned overflow, firstNan;

  int bias() const { return (1 << (exponentBits - 1)) - 1; }
  unsigned sign() const { return 1U << (exponentBits + mantissaBits); }
};

/// In the order of `Format`.
constexpr std::array<Fields, 4> formats = {
    {{8, 7, 0x7f80, 0x7f81}, {5, 10, 0x7c00, 0x7c01}, {4, 3, 0x7e, 0x7f}, {5, 2, 0x7b, 0x7d}}};

} // namespace

unsigned narrow(Format format, float value) {
  const Fields &to = formats[static_cast<int>(format)];
  if (std::isnan(value))
    return to.sign() - 1;
  const auto bits = std::bit_cast<unsigned>(std::abs(value));
  const int stored = static_cast<int>(bits >> 23), exponent = std::max(stored, 1) - 127 + to.bias();
  const unsigned significand = (bits & 0x7fffff) | (stored > 0 ? 0x800000 : 0);
  const int dropped = std::min(23 - to.mantissaBits + std::max(1 - exponent, 0), 26);
  const unsigned rounded =
      (significand + (1U << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
  // The leading one, and any carry, add to the exponent.
  const unsigned code = (std::max(exponent - 1, 0) << to.mantissaBits) + rounded;
  return std::min(code, to.overflow) | (std::signbit(value) ? to.sign() : 0);
}

float widen(Format format, unsigned code) {
  const Fields &from = formats[static_cast<int>(format)];
  const unsigned magnitude = code & (from.sign() - 1);
  if (magnitude >= from.firstNan)
    return std::bit_cast<float>(0x7fffffff);
  // Read as an f32, the fields give the value under f32's bias.
  const float value = format != Format::E4M3 && magnitude == from.firstNan - 1
                          ? INFINITY
                          : std::bit_cast<float>(magnitude << (23 - from.mantissaBits)) *
                                std::bit_cast<float>((254 - from.bias()) << 23);
  return (code & from.sign()) != 0 ? -value : value;
}

} // namespace f8c::fake
