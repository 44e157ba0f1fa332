#pragma once

/// Alias analysis of the caller's tensors.
///
/// The caller passes raw views, and any two may share memory. This folder finds out which do:
/// - `overlap` compares two views, and `ViewIndex` looks up many by address.
/// - `Borrows` refuses a write to a tensor that a live tape will read in backward.
/// - `GradientTracker` recognizes tied weights, so that their gradients are summed.
///
/// An overlap must never be missed, so a search that gives up reports one. Only addresses, shapes
/// and strides are examined: nothing here reads a tensor's memory or calls a device.

#include "f8c/TensorView.h"

namespace f8c::runtime {

/// The addresses from a view's lowest byte up to, but not including, `end`.
struct ByteRange {
  bool isEmpty() const { return begin == end; }
  bool operator==(const ByteRange &) const = default;

  std::uintptr_t begin = 0, end = 0;
};

/// Returns an empty range if the view is absent or has no elements.
ByteRange rangeOf(const TensorView &view);

/// Whether two views have a byte in common. Views that interleave, such as column slices of one
/// matrix, do not. Strides so irregular that the search gives up count as an overlap.
bool overlap(const TensorView &a, const TensorView &b);
/// Whether two elements of a view share memory, as under a stride of zero.
bool overlapsItself(const TensorView &view);

} // namespace f8c::runtime
