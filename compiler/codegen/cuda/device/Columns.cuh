/// The values that follow from an element's column: its number, masks, and shuffled loads.
#pragma once

#include "compiler/codegen/cuda/device/Tile.cuh"

namespace f8c {

/// A list of constants.
template <int... Values>
struct Table {
  static constexpr unsigned size = sizeof...(Values);
  /// A chain of selects. NVRTC puts an array in local memory, even if only such a chain reads it.
  static F8C_DEVICE int at(unsigned index) {
    int value = 0;
    unsigned position = 0;
    ((value = position++ == index ? Values : value), ...);
    return value;
  }
};

template <typename Tile>
F8C_DEVICE Wide columnNumbers(const Tile &tile) {
  Wide numbers;
  F8C_REPEAT(lanes, numbers.at[i] = static_cast<float>(tile.column()) + i);
  return numbers;
}

/// `Bits` has a bit for each lane, for one period of threads along a row. If `IsUniform`, the bits
/// of each thread are all the same.
template <bool IsUniform, typename Bits, typename Tile>
F8C_DEVICE Mask columnMask(const Tile &tile) {
  const int bits = Bits::at(static_cast<unsigned>(tile.column()) / lanes % Bits::size);
  Mask mask;
  F8C_REPEAT(lanes, mask.at[i] = (bits >> (IsUniform ? 0 : i) & 1) != 0);
  return mask;
}

/// Loads this thread's lanes of row `r` from a matrix of `Width` columns. The other template
/// arguments are the members of `kernel::Granules`.
template <int Width, int Spanned, int Stride, typename Pattern, typename Offsets, typename Tile,
          typename T, typename Rows = SameRow>
F8C_DEVICE Packed<T> loadShuffled(const Tile &tile, const T *from, int r, Rows source = {}) {
  constexpr int size = Pattern::size, bytes = Spanned * sizeof(T), piece = bytes < 16 ? bytes : 16;
  constexpr int perWord = Packed<T>::perWord, bits = 8 * sizeof(T);
  const T *row = from + source(tile.row(r)) * Width;
  Packed<T> packed = {};
  F8C_EACH(own, lanes / size) {
    const unsigned granule = static_cast<unsigned>(tile.column()) / size + own;
    const char *first = reinterpret_cast<const char *>(row + granule / Offsets::size * Stride +
                                                       Offsets::at(granule % Offsets::size));
    unsigned loaded[(bytes + 3) / 4] = {};
    if (tile.row(r) < tile.rows && tile.fits(own * size, Tile::columns))
      F8C_REPEAT(bytes / piece, loadPiece<piece>(loaded + i * 4, first + i * piece));
    F8C_REPEAT(size, {
      const int at = Pattern::at(i), lane = own * size + i;
      const unsigned element = loaded[at / perWord] >> at % perWord * bits & ~0u >> (32 - bits);
      packed.words[lane / perWord] |= element << lane % perWord * bits;
    });
  }
  return packed;
}

} // namespace f8c
