#pragma once

/// The position in memory of each scale of a GEMM's operand, for both host and device code.
///
/// An operand has `count` rows of `k` elements. An element is at (`row`, `along`).

#include "lib/support/HostDevice.h"

namespace f8c {

/// The swizzled layout of cuBLASLt's MX mode, which has one exponent byte for each 32 elements
/// along k.
///
/// The operand is cut into tiles of 128 x 128 elements, in row-major order. The scales of a tile
/// form 32 lines of 16 bytes. Line `i` holds the 4 scales of row `i`, then those of rows `i + 32`,
/// `i + 64` and `i + 96`. Bytes beyond the operand's edge must be zero.
///
/// `Int` lets a kernel compute in an unsigned type, where these divisions are plain shifts.
struct MxTiles {
  template <typename Int>
  static F8C_HOST_DEVICE Int tilesIn(Int size) {
    return (size + 127) / 128;
  }
  static F8C_HOST_DEVICE std::int64_t bytesFor(std::int64_t count, std::int64_t k) {
    return tilesIn(count) * tilesIn(k) * 512;
  }

  /// Returns the byte for the bits of an f32: NaN unless that is a power of two from 2^-127 on.
  static F8C_HOST_DEVICE unsigned encode(unsigned bits) {
    if (bits == 0x400000)
      return 0;
    return bits != 0 && (bits & 0x807FFFFF) == 0 ? bits >> 23 : 255;
  }

  /// The offset of the line that holds an element's scale.
  template <typename Int>
  static F8C_HOST_DEVICE Int lineOf(Int row, Int along, Int k) {
    return ((row / 128 * tilesIn(k) + along / 128) * 512) + (row % 32 * 16);
  }
  /// Which quarter of its tile a row, or a position along k, lies in.
  template <typename Int>
  static F8C_HOST_DEVICE int quarterOf(Int index) {
    return index / 32 % 4;
  }
  /// The offset of an element's scale.
  static F8C_HOST_DEVICE std::int64_t offsetOf(std::int64_t row, std::int64_t along,
                                               std::int64_t k) {
    return lineOf(row, along, k) + (quarterOf(row) * 4) + quarterOf(along);
  }

  /// The inverse of `lineOf`: the element whose scale is the first in the line of this number.
  struct Element {
    std::int64_t row, along;
  };
  static F8C_HOST_DEVICE Element firstIn(std::int64_t line, std::int64_t k) {
    return {(line / 32 / tilesIn(k) * 128) + (line % 32), line / 32 % tilesIn(k) * 128};
  }
};

/// The granularity of an operand's inverse scales, and their order in memory.
struct ScaleLayout {
  /// One scale covers this many rows, and this many elements along k. 0 stands for all.
  std::int64_t rows = 0, depth = 0;
  /// The scales form a row-major matrix of f32, whose rows start at multiples of `padding`. The
  /// matrix has a row for each block of rows or, if `byDepth`, for each block along k.
  std::int64_t padding = 1;
  bool byDepth = false;
  /// Whether the scales are instead exponent bytes, in `MxTiles`.
  bool tiled = false;
  bool powersOfTwo = false;

  /// Whether the scales change along k, and so cannot be applied to the GEMM's product.
  F8C_HOST_DEVICE bool hasBlocks() const { return depth != 0; }

  /// The distances, in f32, from a scale to that of the next block of rows and along k.
  struct Strides {
    std::int64_t row, depth;
  };
  /// Returns the strides for an operand of this size. They mean nothing if the layout is tiled.
  F8C_HOST_DEVICE Strides stridesFor(std::int64_t count, std::int64_t k) const {
    if (!hasBlocks())
      return {rows, 0};
    return byDepth ? Strides{1, padded(blocksIn(count, rows))}
                   : Strides{padded(blocksIn(k, depth)), 1};
  }

  /// Returns the size of an operand's scales, padding included.
  F8C_HOST_DEVICE std::int64_t bytesFor(std::int64_t count, std::int64_t k) const {
    if (tiled)
      return MxTiles::bytesFor(count, k);
    const std::int64_t down = blocksIn(count, rows), along = blocksIn(k, depth);
    return 4 * (byDepth ? along * padded(down) : down * padded(along));
  }

#ifndef __CUDACC__
  auto operator<=>(const ScaleLayout &) const = default;
#endif

private:
  // These two divide unsigned numbers, which a kernel with a constant layout does by shifts.
  static F8C_HOST_DEVICE std::int64_t blocksIn(unsigned long size, unsigned long block) {
    return block == 0 ? 1 : (size + block - 1) / block;
  }
  F8C_HOST_DEVICE std::int64_t padded(std::int64_t size) const {
    return blocksIn(size, padding) * padding;
  }
};

/// A `ScaleLayout` at one size of operand, with its strides computed once.
struct ScaleIndexer {
  static F8C_HOST_DEVICE ScaleIndexer of(const ScaleLayout &layout, std::int64_t count,
                                         std::int64_t k) {
    return {layout.rows == 0 ? count : layout.rows, layout.hasBlocks() ? layout.depth : k, k,
            layout.stridesFor(count, k), layout.tiled};
  }

  /// Returns the position of an element's scale: in bytes if `tiled`, and otherwise in f32.
  F8C_HOST_DEVICE std::int64_t indexOf(std::int64_t row, std::int64_t along) const {
    return tiled ? MxTiles::offsetOf(row, along, k)
                 : (row / rows * strides.row) + (along / depth * strides.depth);
  }

  /// The size of a block. Neither is 0, unless the operand is empty.
  std::int64_t rows, depth;
  std::int64_t k;
  ScaleLayout::Strides strides;
  bool tiled;
};

} // namespace f8c
