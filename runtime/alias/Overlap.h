#pragma once

/// Which of the caller's tensors share memory. The runtime asks in order to refuse a write that
/// would destroy a value that is still needed, and to recognise a weight that layers share.

#include "f8c/TensorView.h"

namespace f8c::runtime {

/// The addresses from a view's lowest byte up to, but not including, `end`.
struct ByteRange {
  bool isEmpty() const { return begin == end; }
  bool operator==(const ByteRange &) const = default;

  std::uintptr_t begin = 0, end = 0;
};

/// It is empty if the view is absent or has no elements.
ByteRange rangeOf(const TensorView &view);

/// Whether two views have a byte in common. Views that interleave, such as column slices of one
/// matrix, do not. Strides so irregular that the search gives up count as an overlap.
bool overlap(const TensorView &a, const TensorView &b);
/// Whether two elements of a view share memory, as under a stride of zero.
bool overlapsItself(const TensorView &view);

} // namespace f8c::runtime
