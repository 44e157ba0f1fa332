// Where a kernel's elements lie in a matrix, and the widest accesses that reach them.
#pragma once

#include "compiler/codegen/cuda/device/Lanes.cuh"
#include "lib/cuda/device/Numerics.cuh"

namespace f8c {

// Loads `Bytes` bytes into as many words as they take.
template <int Bytes>
F8C_DEVICE void loadPiece(unsigned *to, const char *from) {
  if constexpr (Bytes == 16) {
    const uint4 piece = *reinterpret_cast<const uint4 *>(from);
    to[0] = piece.x, to[1] = piece.y, to[2] = piece.z, to[3] = piece.w;
  } else if constexpr (Bytes == 8) {
    const uint2 piece = *reinterpret_cast<const uint2 *>(from);
    to[0] = piece.x, to[1] = piece.y;
  } else if constexpr (Bytes == 4) {
    to[0] = *reinterpret_cast<const unsigned *>(from);
  } else if constexpr (Bytes == 2) {
    to[0] = *reinterpret_cast<const unsigned short *>(from);
  } else {
    to[0] = *reinterpret_cast<const unsigned char *>(from);
  }
}

// Stores `Bytes` bytes from byte `offset` of some words.
template <int Bytes>
F8C_DEVICE void storePiece(const unsigned *words, int offset, char *to) {
  const unsigned *from = words + offset / 4;
  if constexpr (Bytes == 16)
    storeGlobal(to, from);
  else if constexpr (Bytes == 8)
    *reinterpret_cast<uint2 *>(to) = uint2{from[0], from[1]};
  else if constexpr (Bytes == 4)
    *reinterpret_cast<unsigned *>(to) = from[0];
  else if constexpr (Bytes == 2)
    *reinterpret_cast<unsigned short *>(to) = from[0] >> offset % 4 * 8;
  else
    *reinterpret_cast<unsigned char *>(to) = from[0] >> offset % 4 * 8;
}

// A store goes through to the L2 cache, where half a 32-byte sector costs as much as a whole one.
// So two neighbouring threads swap halves: then each has one half of its own sector and one of the
// other's, first that of the even thread's, and they store a whole sector at a time.
template <int Count>
F8C_DEVICE void shareSectors(unsigned (&words)[Count]) {
  const bool isOdd = threadIdx.x % 2 != 0;
  F8C_REPEAT(Count / 2, {
    unsigned &low = words[i / 4 * 8 + i % 4], &high = words[i / 4 * 8 + i % 4 + 4];
    const unsigned taken = __shfl_xor_sync(~0u, isOdd ? low : high, 1);
    low = isOdd ? taken : low;
    high = isOdd ? high : taken;
  });
}

// A kernel's `Columns` lie from `Offset` on, in a matrix of `Width` columns before padding.
template <typename T, int Columns, int Padding, int Offset, int Width>
struct Layout {
  static constexpr Index stride = (Width + Padding - 1) / Padding * Padding;
  // The padding goes with the matrix's last columns.
  static constexpr Index reach = Offset + Columns == Width ? stride - Offset : Columns;
  // The widest access that every row begins and ends on.
  static constexpr Index edges = (stride | Offset | reach) * sizeof(T) | 16;
  static constexpr int piece = edges & -edges;
  static constexpr int pieces = lanes * sizeof(T) / piece, perPiece = piece / sizeof(T);
  // Whether a thread has whole sectors, and lies on the same side of the edge as its neighbour.
  static constexpr bool sharesSectors =
      sizeof(T) > 1 && (stride | Offset | reach) % (2 * lanes) == 0;

  // Where a thread stores its piece `i`, from its first column on.
  static F8C_DEVICE int byteOfStore(int i) {
    const int odd = threadIdx.x % 2;
    return sharesSectors ? (i % 2 - odd) * pieces * piece + (i / 2 * 2 + odd) * piece : i * piece;
  }
  static F8C_DEVICE Index byteAt(Index row, int column) {
    return (row * stride + Offset + column) * sizeof(T);
  }
};

// Each gives the row of a matrix that a row of the kernel reads.
struct SameRow {
  F8C_DEVICE Index operator()(Index row) const { return row; }
};
struct FirstRow {
  F8C_DEVICE Index operator()(Index) const { return 0; }
};
struct Repeats {
  F8C_DEVICE Index operator()(Index row) const { return row / (run * copies) * run + row % run; }
  Index run, copies;
};
template <typename Rows>
F8C_DEVICE auto operator>>(Rows first, Repeats then) {
  return [=](Index row) { return then(first(row)); };
}

} // namespace f8c
