/// Addressing of a kernel's elements in a matrix, and the widest loads and stores that its
/// alignment allows.
#pragma once

#include "compiler/codegen/cuda/device/Lanes.cuh"
#include "lib/cuda/device/Numerics.cuh"

namespace f8c {

/// Loads `Bytes` bytes, at most 16, in one access. A piece smaller than a word is zero-extended.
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

/// Stores `Bytes` bytes of `words`, starting at byte `offset`, in one access.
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

/// Exchanges words between each even thread and its odd neighbour, so that their stores are
/// coalesced.
///
/// Stores write through to the L2 cache, where half of a 32-byte sector costs as much as a whole
/// one. After the exchange each thread holds one half of both threads' sectors, the even thread's
/// sector first. Each store instruction of the pair then fills a whole sector.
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

/// The addressing of a window of `Columns` columns that starts at column `Offset`, in a matrix that
/// is `Width` columns wide before padding.
template <typename T, int Columns, int Padding, int Offset, int Width>
struct Layout {
  static constexpr Index stride = (Width + Padding - 1) / Padding * Padding;
  /// The columns that the window accesses. The matrix's last window also covers the padding.
  static constexpr Index reach = Offset + Columns == Width ? stride - Offset : Columns;
  /// `piece` is the widest access, in bytes, to which the start and the end of every row are
  /// aligned.
  static constexpr Index edges = (stride | Offset | reach) * sizeof(T) | 16;
  static constexpr int piece = edges & -edges;
  static constexpr int pieces = lanes * sizeof(T) / piece, perPiece = piece / sizeof(T);
  /// Whether `shareSectors` applies: each thread has whole sectors, and a pair of threads never
  /// straddles the window's edge.
  static constexpr bool sharesSectors =
      sizeof(T) > 1 && (stride | Offset | reach) % (2 * lanes) == 0;

  /// Returns the offset in bytes of a thread's store number `i`, relative to its first column.
  static F8C_DEVICE int byteOfStore(int i) {
    const int odd = threadIdx.x % 2;
    return sharesSectors ? (i % 2 - odd) * pieces * piece + (i / 2 * 2 + odd) * piece : i * piece;
  }
  static F8C_DEVICE Index byteAt(Index row, int column) {
    return (row * stride + Offset + column) * sizeof(T);
  }
};

/// `SameRow` and the structs after it map a row of the kernel to the row of a matrix that it
/// reads. `>>` composes such maps.
struct SameRow {
  F8C_DEVICE Index operator()(Index row) const { return row; }
};
struct FirstRow {
  F8C_DEVICE Index operator()(Index) const { return 0; }
};
struct RowsFrom {
  F8C_DEVICE Index operator()(Index row) const { return first + row; }
  Index first;
};
/// The kernel has `rows` rows, from `first` on, and `index` has no elements for any others.
template <unsigned Divisor, int Stride>
struct Gather {
  F8C_DEVICE Index operator()(Index row) const {
    return row < rows ? index[(first + row) * Stride].value / Divisor : 0;
  }
  const I32 *index;
  Index first, rows;
};
struct Repeats {
  /// Divisions in 64 bits would take a fifth of a kernel that applies RoPE.
  F8C_DEVICE Index operator()(Index row) const {
    if (row < run)
      return row;
    if ((row | run * copies) >> 32 != 0)
      return row / (run * copies) * run + row % run;
    const unsigned low = row, length = run, period = run * copies;
    return low / period * length + low % length;
  }
  Index run, copies;
};
template <typename Rows>
F8C_DEVICE auto operator>>(Rows first, Repeats then) {
  return [=](Index row) { return then(first(row)); };
}

} // namespace f8c
