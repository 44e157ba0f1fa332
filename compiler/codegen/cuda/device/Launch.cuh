// What a launch does once. Here and in a tile, a null pointer switches a write off; it is null for
// the whole block, so barriers may follow the test.
#pragma once

#include "lib/cuda/device/Numerics.cuh"

namespace f8c {

// One of the blocks that share a kernel's tiles.
struct Worker {
  unsigned index, count;
};

F8C_DEVICE Worker thisBlock() { return {blockIdx.x, gridDim.x}; }
F8C_DEVICE Worker thisBlockFromEnd() { return {gridDim.x - 1 - blockIdx.x, gridDim.x}; }

// Grouped order, for a block to each tile: successive blocks go down a group of tiles before they
// move right. The rows below the last whole group keep the plain order.
template <unsigned Strips>
F8C_DEVICE Worker inGroups(Worker worker) {
  constexpr unsigned high = 16, tiles = high * Strips;
  const unsigned within = worker.index % tiles, first = worker.index - within;
  if (worker.count - first >= tiles)
    worker.index = first + within % high * Strips + within / high;
  return worker;
}

// Which of some parts of a bundle a block works for; a negative number if for none.
struct Turn {
  F8C_DEVICE explicit operator bool() const { return part >= 0; }

  template <typename T, typename... Others>
  F8C_DEVICE T pick(T chosen, Others... others) const {
    int other = 0;
    ((chosen = ++other == part ? others : chosen), ...);
    return chosen;
  }

  int part;
};

// Goes on through the next parts of a bundle, which have a block for each tile, and stops at this
// block's. The index of a block that has had its turn wraps around.
template <int TileRows, int Strips, typename... Rows>
F8C_DEVICE Turn takeTurn(Worker &worker, Rows... ofParts) {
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

// As signed integers, so that -1 can stand for "nothing yet".
F8C_DEVICE void record(F32 *to, float amax, Index rows, Worker worker) {
  if (to && rows > 0 && isFirstThread(worker) && __float_as_int(amax) > static_cast<int>(to->bits))
    to->bits = __float_as_uint(amax);
}

F8C_DEVICE void countGuess(F32 *record, bool hit, Index rows, Worker worker) {
  if (record && rows > 0 && isFirstThread(worker))
    record[1].bits += 1, record[2].bits += hit;
}

F8C_DEVICE void publishAmax(F32 *to, unsigned amax) {
  if (!to)
    return;
  amax = blockMax(amax);
  if (threadIdx.x == 0)
    atomicMax(&to->bits, amax);
}

} // namespace f8c
