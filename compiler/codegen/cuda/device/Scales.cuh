/// Scales: computing them from amaxes, casting a tile with them, and storing them for a GEMM.
#pragma once

#include "compiler/codegen/cuda/device/Amaxes.cuh"
#include "compiler/codegen/cuda/device/Exchange.cuh"
#include "compiler/codegen/cuda/device/Tile.cuh"
#include "lib/numerics/ScaleLayout.h"

namespace f8c {

/// Returns the scale of `kernel.scale`. `margin` is the factor 2^-margin.
F8C_DEVICE float scaleFor(float amax, float limit, float margin, bool powerOfTwo) {
  if (magnitudeBits(amax) >= 0x7f800000)
    return __uint_as_float(0x7fc00000);
  amax = maximum(amax, 1e-12f);
  // A quotient of floats never rounds up to a power of two, so subtracting their bits gives its
  // exponent. Only the division handles a margin, which can make the scale subnormal.
  if (powerOfTwo && margin == 1.0f)
    return __uint_as_float(
        (__float_as_uint(limit) - __float_as_uint(amax) + __float_as_uint(1.0f)) & 0x7f800000);
  const float scale = limit / amax * margin;
  return powerOfTwo ? __uint_as_float(__float_as_uint(scale) & 0x7f800000) : scale;
}

/// Returns the MX scale of `kernel.block_cast`. Adding a mantissa of all ones rounds the exponent
/// up, and 0x400000 is the bits of 2^-127.
F8C_DEVICE float mxScaleFor(float amax, float limit) {
  if (magnitudeBits(amax) >= 0x7f800000)
    return __uint_as_float(0x7fc00000);
  const unsigned ratio = __float_as_uint(amax * (1.0f / limit));
  return __uint_as_float(0x7f000000 - (ratio <= 0x400000 ? 0 : (ratio + 0x7fffff) & 0x7f800000));
}

/// An unsigned row or column, because a signed division by a power of two takes several
/// instructions.
using Position = unsigned long long;

/// `Grid` and `MxGrid` are the two kinds of destination of `kernel.store_scales`. `offer` takes the
/// scale at a row and a column of the kernel, and stores it if a block begins at that element. The
/// kernel's columns start at `Offset`, in a matrix that is `Width` wide.
template <int BlockRows, int BlockColumns, bool Inverse, bool Transposed, int Padding, int Offset,
          int Width>
struct Grid {
  static constexpr bool isTiled = false, hasCellInEachRow = BlockRows == 1;

  template <typename Tile>
  static F8C_DEVICE void offer(const Tile &tile, F32 *to, Position row, unsigned column,
                               float scale) {
    // A block size of 0 covers a whole dimension, so it is replaced by one larger than any matrix.
    constexpr Position high = BlockRows ? BlockRows : 1ll << 48;
    constexpr unsigned wide = BlockColumns ? BlockColumns : 1 << 30;
    const Position rows = tile.rows, down = row / high, across = (Offset + column) / wide;
    constexpr ScaleLayout layout = {BlockRows, BlockColumns, Padding, /*byDepth=*/Transposed};
    const ScaleLayout::Strides strides = layout.stridesFor(rows, Width);
    F32 *cell = to + (down * strides.row + across * strides.depth);
    if (to && row < rows && column < Tile::columns && row % high == 0 &&
        (Offset + column) % wide == 0)
      cell->bits = __float_as_uint(Inverse ? 1.0f / scale : scale);
  }
};

template <bool Transposed, int Offset, int Width>
struct MxGrid {
  static constexpr bool isTiled = true, hasCellInEachRow = !Transposed;

  template <typename Tile>
  static F8C_DEVICE void offer(const Tile &tile, F32 *to, Position row, unsigned column,
                               float scale) {
    // In the GEMM's operand, `outer` is the row and `inner` is the position along k.
    const Position outer = Transposed ? Offset + column : row,
                   outers = Transposed ? Width : tile.rows;
    const Position inner = Transposed ? row : Offset + column,
                   inners = Transposed ? tile.rows : Width;
    // The address precedes the branch, so that most of it is computed once for all of a thread's
    // rows.
    unsigned char *first =
        reinterpret_cast<unsigned char *>(to) + MxTiles::lineOf(outer, inner, inners);
    const int quarter = MxTiles::quarterOf(outer), block = MxTiles::quarterOf(inner);
    const int quarters = outer / 32 == (outers - 1) / 32 ? 4 : quarter + 1;
    const int blocks = inner + 32 >= inners ? 4 : block + 1;
    if (!to || inner % 32 != 0 || row >= padded<32>(tile.rows) ||
        column >= padded<32>(Tile::columns))
      return;
    const unsigned exponent = __float_as_uint(scale) >> 23;
    first[quarter * 4 + block] =
        outer >= outers ? 0 : (exponent == 0 || exponent == 255 ? 255 : 254 - exponent);

    // The last MX tiles may reach past every thread, so the blocks at the edge zero their padding.
    if (quarters - quarter + blocks - block > 2) {
      F8C_IN_TURN(i, 16)
        if (i / 4 >= quarter && i / 4 < quarters && i % 4 >= block && i % 4 < blocks &&
            i != quarter * 4 + block)
          first[i] = 0;
    }
  }
};

/// The scales of a tile whose blocks span `Rows` rows, or all rows if `Rows` is 0. Shared memory
/// holds one scale for each column of each row of blocks, until the next `measure` or `take`. Every
/// thread of the block must call each method.
template <int Rows>
struct ColumnScales {
  /// Computes the scales of blocks that are `Columns` wide. `rule` maps an amax to its scale.
  template <int Columns, typename Tile, typename T, typename Rule>
  static F8C_DEVICE void measure(const Tile &tile, const Patch<T> &patch, Rule rule) {
    Packed<T> largest = {};
    F8C_EACH(r, threadRows)
      measureColumns(tile, largest, r, patch.rows[r]);
    Wide wide = widen(largest);
    if constexpr (Columns > 1)
      wide = splat(reduce<Amax, Columns / lanes>(wide));
    joinColumns<Rows>(tile, wide, [&](int group, int column, unsigned amax) {
      at<Tile>(group * Rows, column) = __float_as_uint(rule(__uint_as_float(amax)));
    });
    __syncthreads();
  }

  /// Computes the scales of whole columns, from the `amaxes` that an earlier kernel stored.
  template <int Offset, typename Tile, typename Rule>
  static F8C_DEVICE void take(const Tile &tile, const F32 *amaxes, Rule rule) {
    __syncthreads();
    for (int column = threadIdx.x; column < Tile::width; column += blockThreads) {
      const bool isInside = tile.left + column < Tile::columns;
      at<Tile>(0, column) =
          __float_as_uint(rule(isInside ? toFloat(amaxes[Offset + tile.left + column]) : 0.0f));
    }
    __syncthreads();
  }

  template <typename To, typename Tile, typename T>
  static F8C_DEVICE Patch<To> cast(const Tile &tile, const Patch<T> &patch) {
    Packed<F32> scales;
    F8C_EACH(quad, 4) {
      const uint4 four = memory()[slotOf<Tile>(tile.down() * threadRows, tile.across() * 4 + quad)];
      unsigned *words = scales.words + quad * 4;
      words[0] = four.x, words[1] = four.y, words[2] = four.z, words[3] = four.w;
    }
    Patch<To> result;
    F8C_EACH(r, threadRows) {
      // The empty asm hides that a row-wise cast has widened the same words. Otherwise the compiler
      // keeps those widened values alive, in twice the registers.
      Packed<T> row = patch.rows[r];
      F8C_REPEAT(Packed<T>::wordCount, asm volatile("" : "+r"(row.words[i])));
      result.rows[r] = narrow<To>(widen(row) * widen(scales));
    }
    return result;
  }

  template <typename Grid, typename Tile>
  static F8C_DEVICE void store(const Tile &tile, F32 *to) {
    auto offer = [&](unsigned row, unsigned column) {
      Grid::offer(tile, to, tile.top + row, tile.left + column,
                  __uint_as_float(at<Tile>(row, column)));
    };
    if constexpr (Grid::hasCellInEachRow) {
      F8C_IN_TURN(r, threadRows)
        offer(tile.down() * threadRows + r, tile.across() * lanes);
    } else if constexpr (Grid::isTiled) {
      // Adjacent threads write adjacent bytes: first down the tile, and then 32 columns further.
      constexpr unsigned high = Tile::height / 32, wide = Tile::width / 32;
      for (unsigned which = threadIdx.x; which < most; which += blockThreads)
        offer(which % high * 32, which / high % wide * 32 + which / (high * wide));
    } else {
      for (unsigned which = threadIdx.x; which < Tile::height / groupRows<Tile>() * Tile::width;
           which += blockThreads)
        offer(which / Tile::width * groupRows<Tile>(), which % Tile::width);
    }
  }

private:
  /// The most scales that a tile has: one for each 32 elements.
  static constexpr int most = blockThreads * threadRows * lanes / 32;

  static F8C_DEVICE uint4 *memory() {
    __shared__ uint4 scales[most / 4];
    return scales;
  }
  template <typename Tile>
  static F8C_DEVICE constexpr unsigned groupRows() {
    return Rows ? Rows : Tile::height;
  }
  template <typename Tile>
  static F8C_DEVICE unsigned slotOf(unsigned row, unsigned quad) {
    static_assert(Tile::height >= 32, "a wider tile has too many columns");
    return f8c::slotOf<Tile>(row / groupRows<Tile>(), quad);
  }
  template <typename Tile>
  static F8C_DEVICE unsigned &at(unsigned row, unsigned column) {
    return reinterpret_cast<unsigned *>(memory())[slotOf<Tile>(row, column / 4) * 4 + column % 4];
  }
};

} // namespace f8c
