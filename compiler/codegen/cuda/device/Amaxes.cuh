/// Amax reductions over parts of a tile: along its rows, and down its columns. Every thread of the
/// block must call these functions.
#pragma once

#include "compiler/codegen/cuda/device/Exchange.cuh"
#include "compiler/codegen/cuda/device/Tile.cuh"

namespace f8c {

/// Returns the amax of the aligned run of `Columns` elements, in row `r`, that contains this
/// thread's lanes.
template <int Columns, typename Tile, typename T>
F8C_DEVICE float amaxAlong(const Tile &tile, int r, const Packed<T> &packed) {
  unsigned amax = 0;
  tile.measure(amax, r, packed);
  return reduce<Amax, Columns / lanes>(__uint_as_float(amax));
}

/// The columns of a row that one warp has.
template <typename Tile>
constexpr int warpColumns = Tile::width < 32 * lanes ? Tile::width : 32 * lanes;

/// Sets `own` to the amax of the warp's part of row `r`, in the threads whose own row that is.
template <typename Tile, typename T>
F8C_DEVICE void measureRow(const Tile &tile, float &own, int r, const Packed<T> &packed) {
  const float amax = amaxAlong<warpColumns<Tile>>(tile, r, packed);
  own = r == tile.ownRow() ? amax : own;
}

/// Raises the row amaxes in `to`. All tiles across a matrix raise the same few cache lines at the
/// same time, so a warp's atomics are one coalesced instruction.
template <typename Tile>
F8C_DEVICE void publishRowAmaxes(const Tile &tile, F32 *to, float own) {
  const Index row = tile.row(tile.ownRow());
  if (to && row < tile.rows && tile.quadColumn() % warpColumns<Tile> == 0)
    atomicMax(&to[row].bits, __float_as_uint(own));
}

/// Raises each lane of `largest` to the magnitude in row `r`.
template <typename Tile, typename T>
F8C_DEVICE void measureColumns(const Tile &tile, Packed<T> &largest, int r, Packed<T> packed) {
  if (!tile.isInside(r))
    return;
  packed = tile.trim(packed);
  F8C_REPEAT(Packed<T>::wordCount, raiseToMagnitudes<T>(largest.words[i], packed.words[i]));
}

/// Reduces the threads' column maxima within each group of `Rows` rows. Calls `use(group, at,
/// amax)` once for each group and each column `at` of the tile, in an unspecified thread.
template <int Rows, typename Tile, typename Use>
F8C_DEVICE void joinColumns(const Tile &tile, const Wide &largest, Use use) {
  constexpr int parts = Rows / threadRows;
  static_assert(Rows <= Tile::height, "a block must lie in one tile");
  Packed<F32> magnitudes;
  F8C_REPEAT(lanes, magnitudes.words[i] = magnitudeBits(largest.at[i]));
  gatherColumns<parts>(tile, magnitudes, [&](int group, int at, Column<Tile> column) {
    unsigned amax = 0;
    F8C_EACH(i, parts)
      amax = larger(amax, column[i]);
    use(group, at, amax);
  });
}

/// Raises the column amaxes in `to` with one atomic each. An atomic whose result is unused does not
/// stall its thread, whereas testing the old value first would wait for a load.
template <int Offset, typename Tile, typename T>
F8C_DEVICE void publishColumnAmaxes(const Tile &tile, F32 *to, const Packed<T> &largest) {
  if (!to)
    return;
  joinColumns<Tile::height>(tile, widen(largest), [&](int, int at, unsigned amax) {
    if (tile.left + at < Tile::columns)
      atomicMax(&to[Offset + tile.left + at].bits, amax);
  });
}

} // namespace f8c
