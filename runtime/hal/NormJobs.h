#pragma once

/// The arguments of the builtin kernels for the gradients' norm, for both host and device code.
///
/// Squares are summed in f64, which holds the square of any f32 and the sum of 2^700 of them. So a
/// sum is finite exactly if all of its elements are.
///
/// The tensors are cut into tiles, which are numbered across all of them, and tile i is added to
/// slot `i % slots`. One worker owns a slot, and adds its tiles in order. So the result does not
/// depend on timing, threads, strides or addresses.

#include "f8c/DType.h"
#include "lib/support/HostDevice.h"

namespace f8c::runtime {

/// One rank's share of the result.
struct NormPart {
  double sumOfSquares;
  /// Nonzero if the caller had set the overflow flag.
  float wasFlagged, unused;
};

/// Adds the squares of one tensor's elements to the slots.
struct SquaresJob {
  static constexpr int slots = 1024, tileElements = 8192, maxRank = 8;

  F8C_HOST_DEVICE long long tiles() const { return (count + tileElements - 1) / tileElements; }
  /// Returns the first of this tensor's tiles that goes to `slot`. It may be past the last.
  F8C_HOST_DEVICE long long firstTileOf(int slot) const {
    return (slot + slots - firstSlot) % slots;
  }
  /// Returns where the element with this row-major index lies, in elements from `from`.
  F8C_HOST_DEVICE long long offsetOf(long long index) const {
    if (isPacked)
      return index;
    long long offset = 0;
    for (int axis = maxRank - 1; axis >= 0; --axis) {
      offset += index % sizes[axis] * strides[axis];
      index /= sizes[axis];
    }
    return offset;
  }

  const void *from;
  /// Unused axes have a size of 1.
  long long count, sizes[maxRank], strides[maxRank];
  /// The slot of the first tile.
  int firstSlot;
  DType type;
  bool isPacked;
};

/// Adds up the ranks' parts in order, and writes the norm and the overflow flag.
struct FinishNormJob {
  template <typename SquareRoot>
  F8C_HOST_DEVICE void run(SquareRoot squareRoot) const {
    constexpr double largestF32 = 0x1.fffffep127, largestF64 = 0x1.fffffffffffffp1023;
    double sum = 0;
    bool wasFlagged = false;
    for (int rank = 0; rank < ranks; ++rank) {
      sum += parts[rank].sumOfSquares;
      wasFlagged |= parts[rank].wasFlagged != 0;
    }
    const bool isFinite = sum <= largestF64;
    const double root = squareRoot(sum);
    *norm = static_cast<float>(isFinite && root > largestF32 ? largestF32 : root);
    *flag = wasFlagged || !isFinite ? 1.0F : 0.0F;
  }

  const NormPart *parts;
  float *norm, *flag;
  int ranks;
};

} // namespace f8c::runtime
