/// Row reductions of a tile, in shared memory.
///
/// The order of additions is the same for every shape of tile and of cluster, so results are
/// bit-identical across schedules. A warp adds a *chunk* of 512 columns pairwise. Chunks whose
/// numbers are equal modulo 8 are added in order, and finally those 8 totals are added in order.
#pragma once

#include "compiler/codegen/cuda/device/Tile.cuh"

namespace f8c {

/// Call `startTotals` before, and `finishTotals` after, a left-to-right sweep that adds to row
/// totals. Every thread of the block, or of the cluster, must call both.
template <typename Tile>
F8C_DEVICE void startTotals(Tile &tile) {
  tile.moveToLeftEdge();
  // Other threads may still be reading the totals of the rows above. A cluster moves down only into
  // rows of padding, so only there does it need a barrier.
  if constexpr (Tile::blocks == 1)
    __syncthreads();
  else if (tile.top >= tile.rows)
    syncCluster();
}

template <typename Tile, typename... Totals>
F8C_DEVICE void finishTotals(const Tile &tile, Totals &...totals) {
  __syncthreads();
  if constexpr (Tile::blocks > 1) {
    meetCluster();
    (totals.send(tile), ...);
    syncCluster();
    if constexpr (Tile::height < bandRows) {
      (totals.fold(tile), ...);
      __syncthreads();
    }
  }
}

/// The partial totals of a tile's rows. Each row has several slots, and chunk `n` adds to slot `n %
/// slots`. No two blocks of a cluster add to the same slot: either each block has a single tile and
/// each chunk its own slot, or tiles are one chunk wide and the cluster's size divides 8.
template <typename Total>
class RowTotals {
public:
  template <typename Tile>
  F8C_DEVICE void add(const Tile &tile, int r, Wide wide) {
    static_assert(Tile::hasAllColumns && (Tile::width >= chunkColumns || Tile::strips == 1),
                  "chunks must stay whole");
    constexpr int threads = (Tile::width < chunkColumns ? Tile::width : chunkColumns) / lanes;
    F8C_REPEAT(lanes, wide.at[i] = tile.fits(i, Tile::columns) ? wide.at[i] : Total::identity());
    const float part = reduce<Total, threads>(wide);
    const int chunk = tile.column() / chunkColumns;
    float &total = totals[firstOf<Tile>(r) + chunk % slots<Tile>];
    if (threadIdx.x % threads == 0)
      total = chunk < slots<Tile> ? part : Total::of(total, part);
  }

  /// Copies this block's slots to the other blocks of its cluster, with a thread for each slot.
  template <typename Tile>
  F8C_DEVICE void send(const Tile &tile) {
    static_assert(Tile::blocks == Tile::strips ||
                      (Tile::width == chunkColumns && chunkPeriod % Tile::blocks == 0),
                  "chunks that share a slot must be in one block");
    const unsigned column = threadIdx.x % slots<Tile> * chunkColumns;
    if (column >= Tile::columns || column / Tile::width % Tile::blocks != tile.rank())
      return;
    const float total = totals[threadIdx.x];
    // The hardware's cluster ranks follow blockIdx, even when the tiles are in reversed order.
    F8C_EACH(other, Tile::blocks - 1)
      storeInCluster(totals + threadIdx.x, (blockIdx.x + 1 + other) % Tile::blocks, total);
  }

  /// Adds a row's slots into its first 8, when every chunk has had a slot of its own.
  template <typename Tile>
  F8C_DEVICE void fold(const Tile &) {
    const int slot = threadIdx.x % slots<Tile>;
    float *own = totals + threadIdx.x;
    F8C_EACH(i, slots<Tile> / chunkPeriod)
      if (i > 0 && slot < chunkPeriod && (slot + i * chunkPeriod) * chunkColumns < Tile::columns)
        *own = Total::of(*own, own[i * chunkPeriod]);
  }

  template <typename Tile>
  F8C_DEVICE float of(const Tile &, int r) const {
    float total = Total::identity();
    F8C_EACH(i, chunkPeriod)
      if (i * chunkColumns < Tile::columns)
        total = Total::of(total, totals[firstOf<Tile>(r) + i]);
    return total;
  }

private:
  static constexpr int chunkColumns = 32 * lanes, chunkPeriod = 8;
  template <typename Tile>
  static constexpr int slots = Tile::blocks > 1             ? blockThreads / Tile::height
                               : Tile::width < chunkColumns ? 1
                                                            : chunkPeriod;

  template <typename Tile>
  static F8C_DEVICE int firstOf(int r) {
    return (Tile::down() * threadRows + r) * slots<Tile>;
  }

  float totals[blockThreads];
};

} // namespace f8c
