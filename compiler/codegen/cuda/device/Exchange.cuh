/// Transposes and column reductions, which exchange data between a tile's rows of threads through
/// shared memory. Every thread of the block must call each function that takes a tile.
#pragma once

#include "compiler/codegen/cuda/device/Tile.cuh"

namespace f8c {

/// Returns the block's 16 KiB exchange buffer. Each use starts with a barrier, and overwrites the
/// last.
F8C_DEVICE uint4 *exchange() {
  __shared__ uint4 memory[blockThreads * threadRows];
  return memory;
}

/// Returns the slot in `exchange` for the four columns `quad` of the row of threads `down`. The XOR
/// swizzle spreads the writes of adjacent threads over all banks, and a `twist` below 8 does the
/// same for different rows.
template <typename Tile>
F8C_DEVICE unsigned slotOf(unsigned down, unsigned quad, unsigned twist = 0) {
  return down * (Tile::width / 4) + (quad ^ quad / 8 % 4 ^ twist);
}

/// A view of one column of `exchange`, starting at the row of threads `down`.
template <typename Tile>
struct Column {
  F8C_DEVICE Column(unsigned down, unsigned at, unsigned twist = 0)
      : first(reinterpret_cast<unsigned *>(exchange() + slotOf<Tile>(down, at / 4, twist)) +
              at % 4) {}
  F8C_DEVICE unsigned operator[](int below) const { return first[below * Tile::width]; }

  const unsigned *first;
};

/// Stores the transpose of a float8 tile. Each thread transposes its 4 x 4 squares of bytes in
/// registers, and the threads then exchange whole words through shared memory.
template <int Padding, int Offset = 0, int Width = 0, typename Tile, typename T>
F8C_DEVICE void storeTransposed(const Tile &tile, T *to, Patch<T> patch) {
  static_assert(sizeof(T) == 1 && Padding % 16 == 0, "only padded float8 is transposed");
  constexpr int perLine = Tile::height / 16, spread = 8 / perLine;
  if (!to)
    return;
  F8C_EACH(r, threadRows)
    patch.rows[r] = tile.clip(patch.rows[r], r);
  __syncthreads();
  F8C_EACH(square, lanes / 4) {
    const unsigned a = patch.rows[0].words[square], b = patch.rows[1].words[square];
    const unsigned c = patch.rows[2].words[square], d = patch.rows[3].words[square];
    unsigned columns[4];
    F8C_REPEAT(4, {
      const unsigned half = i < 2 ? 0x5140 : 0x7362;
      columns[i] = __byte_perm(__byte_perm(a, b, half), __byte_perm(c, d, half),
                               i % 2 == 0 ? 0x5410 : 0x7632);
    });
    exchange()[slotOf<Tile>(tile.down(), tile.across() * 4 + square, tile.down() / 4 * spread)] =
        uint4{columns[0], columns[1], columns[2], columns[3]};
  }
  __syncthreads();
  const int piece = threadIdx.x % perLine;
  const Index stride = padded<Padding>(tile.rows), along = tile.top + piece * 16;
  F8C_EACH(pass, threadRows) {
    const int line = (pass * blockThreads + threadIdx.x) / perLine;
    const Column<Tile> column(piece * 4, line, piece * spread);
    const unsigned words[4] = {column[0], column[1], column[2], column[3]};
    if (tile.left + line < padded<Padding>(Tile::columns) && along < stride)
      storeGlobal(to + (Offset + tile.left + line) * stride + along, words);
  }
}

/// Gathers each column's values from every group of `Parts` rows of threads. Calls `use(group, at,
/// column)` once for each group and each column `at` of the tile, in an unspecified thread.
template <int Parts, typename Tile, typename Use>
F8C_DEVICE void gatherColumns(const Tile &tile, const Packed<F32> &packed, Use use) {
  constexpr int count = blockThreads * lanes / Parts;
  __syncthreads();
  F8C_EACH(quad, 4) {
    const unsigned *words = packed.words + quad * 4;
    exchange()[slotOf<Tile>(tile.down(), tile.across() * 4 + quad)] =
        uint4{words[0], words[1], words[2], words[3]};
  }
  __syncthreads();
  F8C_EACH(pass, (count + blockThreads - 1) / blockThreads) {
    const int which = pass * blockThreads + threadIdx.x;
    const int at = which % Tile::width, group = which / Tile::width;
    if (which < count)
      use(group, at, Column<Tile>(group * Parts, at));
  }
}

/// Adds the threads' column sums from top to bottom, and stores one row of `to` for each band. A
/// tile that is lower than a band continues the sums that the tile above it stored. A `Width` of 0
/// stands for the kernel's columns.
template <int Padding = 1, int Offset = 0, int Width = 0, typename Tile, typename T>
F8C_DEVICE void storeSums(const Tile &tile, T *to, const Wide &sums, bool accumulate = false) {
  constexpr bool isAll = Tile::covers == Span::Strip, isLow = Tile::height < bandRows;
  constexpr int addends = (isAll || isLow ? Tile::height : bandRows) / threadRows;
  constexpr int stride = Width ? Width : Tile::columns;
  if (!to)
    return;
  if constexpr (addends == 1) {
    // A tile with one row of threads needs no exchange.
    const auto band = [&](Index) { return tile.top / bandRows; };
    Wide above = {};
    if (tile.top % bandRows != 0)
      above = widen(tile.template load<1, Offset, stride>(to, 0, band));
    tile.template store<1, Offset, stride>(to, 0, narrow<T>(above + sums), band);
  } else {
    gatherColumns<addends>(tile, narrow<F32>(sums), [&](int band, int at, Column<Tile> column) {
      const bool hasRows = isAll ? band == 0 : tile.top + band * bandRows < tile.rows;
      if (tile.left + at >= Tile::columns || !hasRows)
        return;
      T &element = to[(isAll ? 0 : tile.top / bandRows + band) * stride + Offset + tile.left + at];
      float total = isLow && tile.top % bandRows != 0 ? toFloat(element) : 0.0f;
      F8C_EACH(i, addends)
        total += __uint_as_float(column[i]);
      T rounded;
      storeRounded(rounded, total, false);
      storeRounded(element, toFloat(rounded), accumulate);
    });
  }
}

} // namespace f8c
