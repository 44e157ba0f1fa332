#include "runtime/hal/cpu/Widen.h"

#include "lib/numerics/Formats.h"
#include "lib/support/Shape.h"
#include "runtime/hal/cpu/Prefetch.h"
#include "runtime/hal/cpu/Threads.h"

#include <immintrin.h>

#include <bit>

#define F8C_AVX2 __attribute__((target("avx2,f16c")))
#define F8C_AVX512 __attribute__((target("avx512f,avx512bw,avx512vl,bmi2")))

namespace f8c::runtime::cpu {
namespace {

/// A vector is one cache line. A panel interleaves its 64 rows in words of 4 bytes.
constexpr int vectorBytes = 64, wordBytes = 4, words = vectorBytes / wordBytes, panelRows = 64;

/// Multiplies each `depth` values by the next of `inverses`.
F8C_VECTORIZED void scaleBlocks(float *values, std::int64_t count, std::int64_t depth,
                                const float *inverses, std::int64_t stride) {
  for (std::int64_t first = 0; first < count; first += depth, inverses += stride) {
    const float inverse = *inverses;
    for (std::int64_t i = first; i < std::min(count, first + depth); ++i)
      values[i] *= inverse;
  }
}

/// Turns sign-extended float8 codes into f16s. An e5m2 code is the high byte of an f16. An e4m3
/// code, placed one bit lower, is the f16 of 2^-8 times its value, subnormals included, provided
/// that the top exponent bit is set only for NaN.
template <DType From, typename Vector>
[[gnu::always_inline]] inline void makeHalves(Vector &codes) {
  using Lanes [[gnu::vector_size(sizeof(Vector))]] = std::uint16_t;
  Lanes bits = reinterpret_cast<Lanes>(codes) << (From == DType::F8E5M2 ? 8 : 7);
  if (From == DType::F8E4M3FN)
    bits ^= (bits + 0x80) & 0x4000;
  codes = reinterpret_cast<Vector>(bits);
}

/// Widens float8 with F16C. The portable `widen` is slower, since it cannot assume that extension.
template <DType From>
F8C_AVX2 void widenCodes(const std::byte *from, float *to, std::int64_t count) {
  constexpr int lanes = 8;
  std::int64_t i = 0;
#pragma GCC unroll 4
  for (; i + lanes <= count; i += lanes) {
    __m128i halves = _mm_cvtepi8_epi16(_mm_loadu_si64(from + i));
    makeHalves<From>(halves);
    const __m256 values = _mm256_cvtph_ps(halves);
    _mm256_storeu_ps(to + i, From == DType::F8E4M3FN ? values * 256 : values);
  }
  widen(From, from + i, to + i, count - i);
}

template <DType From, DType To, bool HasBlocks>
class Widener {
public:
  explicit Widener(const Operand &from) : from(from) {}

  F8C_AVX512 void writeRow(std::int64_t row, std::byte *to) const {
    const Widener own = *this; // A local copy cannot alias the stores.
    const std::int64_t k = from.k;
    const float *inverses = inversesOf(row);
    for (std::int64_t column = 0; column < k; column += lanes) {
      const __mmask32 mask = own.maskAt(column);
      const std::int64_t first = (row * k) + column;
      prefetch(own.from.data, first + prefetchBytes);
      prefetch(to, (first * bytes) + prefetchBytes);
      _mm512_mask_storeu_epi16(to + (first * bytes), mask, own.widen(row, column, mask, inverses));
    }
  }

  // Rows may map to one cache set, so each cache line is consumed before other rows are touched.
  // Walking down a panel defeats the hardware's prefetcher, so the next panel is prefetched in
  // address order.
  F8C_AVX512 void writePanel(std::int64_t panel, std::byte *to) const {
    const Widener own = *this;
    const std::int64_t first = panel * panelRows, depth = roundUp(from.k, lanes);
    std::array<const float *, panelRows> inverses;
    for (int i = 0; i < panelRows; ++i)
      inverses[i] = inversesOf(std::min(first + i, from.rows - 1));
    std::int64_t ahead = (first + panelRows) * from.k;
    for (std::int64_t left = 0; left < depth; left += vectorBytes)
      for (int top = 0; top < panelRows; top += words) {
        for (int i = 0; i < words; ++i, ahead += vectorBytes)
          prefetch(own.from.data, ahead);
        for (std::int64_t column = left; column < std::min(left + vectorBytes, depth);
             column += lanes)
          own.turn(first + top, column, &inverses[top],
                   to + (((first * depth) + (column * panelRows)) * bytes) + (top * wordBytes));
      }
  }

private:
  static constexpr int bytes = To == DType::F32 ? 4 : 2, lanes = vectorBytes / bytes;

  const float *inversesOf(std::int64_t row) const {
    return HasBlocks ? from.inverses + (row / from.grid.rows * strides.row) : nullptr;
  }

  F8C_AVX512 __mmask32 maskAt(std::int64_t column) const {
    return _bzhi_u32(~0U, std::min<std::int64_t>(from.k - column, lanes));
  }

  /// Applies the factor of 256 and `inverse` separately, because their product may not fit an f32.
  F8C_AVX512 static __m512i toFloats(__m256i halves, float inverse) {
    __m512 values = _mm512_cvtph_ps(halves);
    values = From == DType::F8E4M3FN ? values * 256 : values;
    return _mm512_castps_si512(HasBlocks ? values * inverse : values);
  }

  /// Returns one vector of `To`. All of its elements must lie in one scale block.
  F8C_AVX512 __m512i widen(std::int64_t row, std::int64_t column, __mmask32 mask,
                           const float *inverses) const {
    const float inverse = HasBlocks ? inverses[(column >> depthBits) * strides.depth] : 1;
    __m512i halves = _mm512_cvtepi8_epi16(_mm256_maskz_loadu_epi8(
        mask, static_cast<const std::byte *>(from.data) + (row * from.k) + column));
    makeHalves<From>(halves);
    const __m512i low = toFloats(_mm512_castsi512_si256(halves), inverse);
    if (To == DType::F32)
      return low;
    static constexpr std::array<std::uint16_t, 32> odd = {
        1,  3,  5,  7,  9,  11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31,
        33, 35, 37, 39, 41, 43, 45, 47, 49, 51, 53, 55, 57, 59, 61, 63};
    return _mm512_permutex2var_epi16(low, _mm512_loadu_si512(odd.data()),
                                     toFloats(_mm512_extracti64x4_epi64(halves, 1), inverse));
  }

  /// Widens a square of words, and writes it transposed.
  F8C_AVX512 void turn(std::int64_t top, std::int64_t column, const float *const *inverses,
                       std::byte *to) const {
    __m512i rows[2][words];
    const __mmask32 mask = maskAt(column);
#pragma GCC unroll 16
    for (int i = 0; i < words; ++i)
      rows[0][i] = widen(top + i, column, top + i < from.rows ? mask : 0, inverses[i]);
    // Each perfect shuffle rotates the bits of (row, column) by one; four of them swap the two.
    const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(words / 2));
#pragma GCC unroll 64
    for (int step = 0; step < 4 * words; ++step) {
      const int i = step % words, before = step / words % 2;
      rows[1 - before][i] = _mm512_permutex2var_epi32(rows[before][i / 2], i % 2 == 0 ? low : high,
                                                      rows[before][(i + words) / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < words; ++i) {
      prefetch(to, (i * panelRows * wordBytes) + (2 * prefetchBytes));
      _mm512_storeu_si512(to + (i * panelRows * wordBytes), rows[0][i]);
    }
  }

  const Operand from;
  const ScaleLayout::Strides strides = from.grid.stridesFor(from.rows, from.k);
  const int depthBits = std::countr_zero(static_cast<std::uint64_t>(from.grid.depth));
};

/// Calls `write(widener, piece)` for each piece.
template <DType To, typename Write>
void widenPieces(const Operand &from, std::int64_t pieces, const Write &write) {
  auto run = [&](const auto &widener) {
    inParallel(pieces, from.rows * from.k, [&](std::int64_t worker, std::int64_t workers) {
      for (std::int64_t i = pieces * worker / workers, last = pieces * (worker + 1) / workers;
           i < last; ++i)
        write(widener, i);
    });
  };
  using enum DType;
  if (from.type == F8E4M3FN)
    from.grid.hasBlocks() ? run(Widener<F8E4M3FN, To, true>(from))
                          : run(Widener<F8E4M3FN, To, false>(from));
  else
    from.grid.hasBlocks() ? run(Widener<F8E5M2, To, true>(from))
                          : run(Widener<F8E5M2, To, false>(from));
}

} // namespace

void widenToF32(const Operand &from, void *to) {
  constexpr std::int64_t runLength = 1024;
  const ScaleLayout &grid = from.grid;
  const ScaleLayout::Strides strides = grid.stridesFor(from.rows, from.k);
  forEachRun(
      from.rows, from.k, runLength, [&](std::int64_t row, std::int64_t column, std::int64_t count) {
        const std::int64_t first = (row * from.k) + column;
        float *values = static_cast<float *>(to) + first;
        const auto *codes = static_cast<const std::byte *>(from.data) + (first * sizeOf(from.type));
        if (from.type == DType::F8E4M3FN)
          widenCodes<DType::F8E4M3FN>(codes, values, count);
        else if (from.type == DType::F8E5M2)
          widenCodes<DType::F8E5M2>(codes, values, count);
        else
          widen(from.type, codes, values, count);
        if (grid.hasBlocks())
          scaleBlocks(values, count, grid.depth,
                      from.inverses + (row / grid.rows * strides.row) +
                          (column / grid.depth * strides.depth),
                      strides.depth);
      });
}

void widenToBF16(const Operand &from, void *to) {
  widenPieces<DType::BF16>(from, from.rows, [&](const auto &widener, std::int64_t row) {
    widener.writeRow(row, static_cast<std::byte *>(to));
  });
}

void widenToPanels(const Operand &from, void *to, DType type) {
  auto write = [&](const auto &widener, std::int64_t panel) {
    widener.writePanel(panel, static_cast<std::byte *>(to));
  };
  if (const std::int64_t panels = ceilDiv(from.rows, panelRows); type == DType::F32)
    widenPieces<DType::F32>(from, panels, write);
  else
    widenPieces<DType::BF16>(from, panels, write);
}

} // namespace f8c::runtime::cpu
