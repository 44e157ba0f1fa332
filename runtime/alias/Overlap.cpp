#include "runtime/alias/Overlap.h"

#include "lib/support/Shape.h"

#include <algorithm>
#include <span>

namespace f8c::runtime {
namespace {

/// The byte offsets `i * stride`, for i from 0 to `most`.
struct Term {
  std::int64_t stride = 0, most = 0;
};

/// Decides whether an offset is a sum of one value from each term: a bounded linear Diophantine
/// equation, solved by depth-first search.
class OffsetSearch {
public:
  /// Adds the terms whose sums are the offsets of a view's bytes from its lowest one.
  void add(const TensorView &view) {
    const auto bytes = static_cast<std::int64_t>(sizeOf(view.dtype));
    const Shape strides = view.strides.rank() > 0 ? view.strides : packedStrides(view.shape);
    add({.stride = 1, .most = bytes - 1});
    for (std::size_t axis = 0; axis < strides.rank(); ++axis)
      add({.stride = std::abs(strides[axis]) * bytes, .most = view.shape[axis] - 1});
  }

  bool reaches(std::int64_t offset) { return reaches(offset, mergeTerms()); }

private:
  /// Inserts a term, keeping the terms sorted by stride.
  void add(Term term) {
    if (term.stride == 0 || term.most == 0)
      return;
    std::size_t position = count++;
    for (; position > 0 && terms.at(position - 1).stride > term.stride; --position)
      terms.at(position) = terms.at(position - 1);
    terms.at(position) = term;
  }

  /// Joins neighbours that leave no gap between them. Packed views then become a single term.
  std::span<const Term> mergeTerms() {
    std::size_t merged = 0;
    for (const Term term : std::span(terms).first(count)) {
      Term *last = merged > 0 ? &terms.at(merged - 1) : nullptr;
      if (last && term.stride % last->stride == 0 && term.stride / last->stride <= last->most + 1)
        last->most += term.stride / last->stride * term.most;
      else
        terms.at(merged++) = term;
    }
    return std::span(terms).first(merged);
  }

  /// Tries each multiple of the largest stride whose remainder the smaller strides can still reach.
  /// Returns true if the search runs out of tries.
  bool reaches(std::int64_t offset, std::span<const Term> rest) {
    if (rest.empty())
      return offset == 0;
    const auto [stride, most] = rest.back();
    rest = rest.first(rest.size() - 1);
    std::int64_t reach = 0;
    for (const Term &term : rest)
      reach += term.stride * term.most;
    for (std::int64_t multiple = ceilDiv(std::max<std::int64_t>(offset - reach, 0), stride);
         multiple <= std::min(most, offset / stride); ++multiple)
      if (--triesLeft < 0 || reaches(offset - (multiple * stride), rest))
        return true;
    return false;
  }

  std::array<Term, 2 * (Shape::maxRank + 1)> terms;
  std::size_t count = 0;
  std::int64_t triesLeft = 1 << 22;
};

} // namespace

ByteRange rangeOf(const TensorView &view) {
  if (view.isAbsent() || view.shape.elements() == 0)
    return {};
  const auto first = reinterpret_cast<std::uintptr_t>(view.data);
  if (view.strides.rank() == 0)
    return {.begin = first, .end = first + byteSize(view.dtype, view.shape)};
  ByteRange range{.begin = first, .end = first + sizeOf(view.dtype)};
  for (std::size_t axis = 0; axis < view.strides.rank(); ++axis)
    (view.strides[axis] < 0 ? range.begin : range.end) +=
        static_cast<std::uintptr_t>(view.strides[axis]) * (view.shape[axis] - 1) *
        sizeOf(view.dtype);
  return range;
}

// A view's set of offsets is symmetric: it is the same measured up from the first byte or down from
// the last. So the views overlap if an offset of `a` plus an offset of `b` equals the distance from
// the first byte of `a` to the last byte of `b`.
bool overlap(const TensorView &a, const TensorView &b) {
  const ByteRange ofA = rangeOf(a), ofB = rangeOf(b);
  if (a.device != b.device || ofA.end <= ofB.begin || ofB.end <= ofA.begin)
    return false;
  OffsetSearch search;
  search.add(a);
  search.add(b);
  return search.reaches(static_cast<std::int64_t>(ofB.end - 1 - ofA.begin));
}

// Two elements at one address differ along some axis. They still coincide when both are shifted
// along that axis until one has index 0, so it is enough to compare the first slice with the rest.
bool overlapsItself(const TensorView &view) {
  for (std::size_t axis = 0; axis < view.strides.rank(); ++axis)
    if (const std::int64_t size = view.shape[axis];
        size > 1 && overlap(slice(view, axis, 0, 1), slice(view, axis, 1, size - 1)))
      return true;
  return false;
}

} // namespace f8c::runtime
