/// The assignment of blocks to tiles and to the parts of a bundle, and the writes that a launch
/// makes only once.
///
/// In all device headers a null pointer switches a write off. The pointer is uniform across the
/// block, so a barrier may follow the test.
#pragma once

#include "lib/cuda/device/Numerics.cuh"

namespace f8c {

/// A block's position among the `count` blocks that share a kernel's tiles.
struct Worker {
  unsigned index, count;
};

F8C_DEVICE Worker thisBlock() { return {blockIdx.x, gridDim.x}; }
F8C_DEVICE Worker thisBlockFromEnd() { return {gridDim.x - 1 - blockIdx.x, gridDim.x}; }

/// Remaps a block's index into grouped order, in which successive blocks go down a group of tiles
/// before they move right. The launch must have one block for each tile. Rows below the last whole
/// group keep the row-major order.
template <unsigned Strips>
F8C_DEVICE Worker inGroups(Worker worker) {
  constexpr unsigned high = 16, tiles = high * Strips;
  const unsigned within = worker.index % tiles, first = worker.index - within;
  if (worker.count - first >= tiles)
    worker.index = first + within % high * Strips + within / high;
  return worker;
}

/// The part of a bundle that a block works on, among the parts that share one kernel. `part` is
/// negative if the block works on none of them.
struct PartChoice {
  F8C_DEVICE explicit operator bool() const { return part >= 0; }

  template <typename T, typename... Others>
  F8C_DEVICE T pick(T chosen, Others... others) const {
    int other = 0;
    ((chosen = ++other == part ? others : chosen), ...);
    return chosen;
  }

  int part;
};

/// Finds a block's part among the next parts of a bundle, given their row counts. Each part has one
/// block for each tile, and `worker` becomes the block's position within its part. In later calls
/// the unsigned index of a block that has found its part wraps around, and so matches no other.
template <int TileRows, int Strips, typename... Rows>
F8C_DEVICE PartChoice findPart(Worker &worker, Rows... ofParts) {
  int part = -1;
  const auto takes = [&](Index rows) {
    ++part;
    worker.index -= worker.count;
    worker.count = Strips;
    if constexpr (TileRows > 0)
      worker.count *= rows > 0 ? (rows + TileRows - 1) / TileRows : 1;
    return worker.index < worker.count;
  };
  return {(takes(ofParts) || ...) ? part : -1};
}

F8C_DEVICE bool isFirstThread(Worker worker) { return worker.index == 0 && threadIdx.x == 0; }

F8C_DEVICE void writeOnce(F32 *to, float value, Worker worker) {
  if (to && isFirstThread(worker))
    to->bits = __float_as_uint(value);
}

/// Raises a step's recorded amax. The bits are compared as signed integers, so that -1 can stand
/// for "none yet".
F8C_DEVICE void record(F32 *to, float amax, Index rows, Worker worker) {
  if (to && rows > 0 && isFirstThread(worker) && __float_as_int(amax) > static_cast<int>(to->bits))
    to->bits = __float_as_uint(amax);
}

/// Counts a speculative cast, and whether its guess held, in the two words after a step's amax.
F8C_DEVICE void countGuess(F32 *record, bool hit, Index rows, Worker worker) {
  if (record && rows > 0 && isFirstThread(worker))
    record[1].bits += 1, record[2].bits += hit;
}

/// Raises `to` to the block's largest `amax`, with one atomic. Every thread must call it.
F8C_DEVICE void publishAmax(F32 *to, unsigned amax) {
  if (!to)
    return;
  amax = blockMax(amax);
  if (threadIdx.x == 0)
    atomicMax(&to->bits, amax);
}

} // namespace f8c
