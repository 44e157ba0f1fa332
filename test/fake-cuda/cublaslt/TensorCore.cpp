#include "test/fake-cuda/cublaslt/TensorCore.h"

#include "lib/numerics/Formats.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <type_traits>

namespace f8c::fake {
namespace {

/// Truncates toward zero to `bits` fraction bits.
[[gnu::always_inline]] inline double keepBits(double value, int bits) {
  return std::bit_cast<double>(std::bit_cast<std::uint64_t>(value) & (~0ULL << (52 - bits)));
}

/// These loops are much of the time that tests take on the stand-ins. Each loop over the lanes
/// becomes a few vector instructions.
template <typename Real>
[[gnu::always_inline]] inline Sums sumInSteps(const TensorCore &core, Factors<Real> rows,
                                              Factors<Real> column, std::int64_t count) {
  // Only doubles meet subnormal sums, infinities and NaNs.
  constexpr bool isGeneral = std::is_same_v<Real, double>;
  // An int holds 16 aligned products, each of which is under 2^27.
  using Aligned = std::conditional_t<isGeneral, double, int>;
  const int batch = std::min(core.depth, 16);
  const Real one = static_cast<Real>(1 << core.termBits);
  const Real least = std::ldexp(Real{1}, isGeneral ? core.leastExponent : -100);
  const double subnormalUnit = std::ldexp(1.0, -126 - core.resultBits);
  auto truncate = [](Real value) {
    return static_cast<Aligned>(isGeneral ? std::trunc(value) : value);
  };

  Sums sums{};
  for (std::int64_t step = 0; step < count; step += core.depth) {
    std::array<Real, lanes> largest, toUnits;
    std::array<double, lanes> units;
    for (int i = 0; i < lanes; ++i) {
      const float power = std::bit_cast<float>(std::bit_cast<unsigned>(sums[i]) & 0x7f800000);
      largest[i] = sums[i] == 0 ? least : std::clamp(power, 0x1p-126F, 0x1p127F);
    }
    for (std::int64_t l = step; l < step + core.depth; ++l)
#pragma omp simd
      for (int i = 0; i < lanes; ++i) {
        const Real power = rows.powers[(l * lanes) + i] * column.powers[l];
        largest[i] = largest[i] > power ? largest[i] : power;
      }
    for (int i = 0; i < lanes; ++i) {
      toUnits[i] = one / largest[i];
      units[i] = truncate(sums[i] * toUnits[i]);
    }
    for (std::int64_t first = step; first < step + core.depth; first += batch) {
      std::array<Aligned, lanes> part{};
      for (std::int64_t l = first; l < first + batch; ++l)
#pragma omp simd
        for (int i = 0; i < lanes; ++i)
          part[i] += truncate(rows.values[(l * lanes) + i] * column.values[l] * toUnits[i]);
      for (int i = 0; i < lanes; ++i)
        units[i] += part[i];
    }
    for (int i = 0; i < lanes; ++i) {
      double sum = units[i] * (largest[i] * (1 / one));
      if (isGeneral && std::abs(sum) < 0x1p-126)
        sum = std::trunc(sum / subnormalUnit) * subnormalUnit;
      // The addition turns -0 into +0.
      sums[i] = static_cast<float>(keepBits(sum, core.resultBits) + 0.0);
    }
  }
  return sums;
}

F8C_VECTORIZED Sums sumDoubles(const TensorCore &core, Factors<double> rows, Factors<double> column,
                               std::int64_t count) {
  return sumInSteps(core, rows, column, count);
}

F8C_VECTORIZED Sums sumFloats(const TensorCore &core, Factors<float> rows, Factors<float> column,
                              std::int64_t count) {
  return sumInSteps(core, rows, column, count);
}

} // namespace

TensorCore::TensorCore(int capability, bool isFloat8) {
  const bool isAda = capability < 90, isCoarse = isFloat8 && capability < 100;
  depth = (isAda ? 8 : 16) * (isFloat8 ? 2 : 1);
  termBits = isCoarse ? 13 : (isAda ? 24 : 25);
  resultBits = isCoarse ? 13 : 23;
  leastExponent = isAda ? -132 : -133;
}

Sums TensorCore::sum(Factors<double> rows, Factors<double> column, std::int64_t count) const {
  return sumDoubles(*this, rows, column, count);
}

Sums TensorCore::sum(Factors<float> rows, Factors<float> column, std::int64_t count) const {
  return sumFloats(*this, rows, column, count);
}

} // namespace f8c::fake
