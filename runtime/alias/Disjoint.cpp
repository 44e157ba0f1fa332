#include "runtime/alias/Disjoint.h"

#include "lib/support/Fail.h"
#include "lib/support/Shape.h"
#include "runtime/alias/Overlap.h"

#include <algorithm>
#include <bit>
#include <tuple>

namespace f8c::runtime {
namespace {

/// Whether a view's elements fill its range, in any order.
bool fillsItsRange(const TensorView &view) {
  const ByteRange range = rangeOf(view);
  return range.end - range.begin == byteSize(view.dtype, view.shape) && !overlapsItself(view);
}

/// Takes out of `view` what it shares with `kept`, whose range does not begin later.
void subtractView(TensorView &view, const TensorView &kept) {
  if (view.isAbsent() || !overlap(view, kept))
    return;
  const ByteRange own = rangeOf(view), taken = rangeOf(kept);
  const auto bytes = static_cast<std::uintptr_t>(sizeOf(view.dtype));
  const bool isSameType = view.dtype == kept.dtype;
  const bool isSame = own == taken && view.shape.elements() == kept.shape.elements();
  if (isSameType && (isSame || (fillsItsRange(kept) && own.end <= taken.end))) {
    view = {};
  } else if (isSameType && fillsItsRange(kept) && fillsItsRange(view)) {
    const auto rest = static_cast<std::int64_t>((own.end - taken.end) / bytes);
    view = {std::bit_cast<void *>(taken.end), view.dtype, {rest}, view.device};
  } else {
    fail("cannot count each element once for the norm: the gradients {} {} and {} {} overlap in "
         "part. Let one cover the other",
         nameOf(kept.dtype), toString(kept.shape), nameOf(view.dtype), toString(view.shape));
  }
}

} // namespace

void makeDisjoint(std::vector<TensorView> &gradients) {
  struct Place {
    ByteRange range;
    TensorView *view;
  };
  // A steady step allocates nothing on the host.
  thread_local std::vector<Place> places, open;
  places.clear();
  open.clear();
  for (TensorView &view : gradients)
    places.push_back({rangeOf(view), &view});
  // Of views that begin together, the longest comes first.
  std::ranges::sort(places, [](const Place &a, const Place &b) {
    return std::tie(a.range.begin, b.range.end, a.view) <
           std::tie(b.range.begin, a.range.end, b.view);
  });
  for (const Place &place : places) {
    std::erase_if(open, [&](const Place &other) { return other.range.end <= place.range.begin; });
    for (const Place &other : open)
      subtractView(*place.view, *other.view);
    if (!place.view->isAbsent())
      open.push_back(place);
  }
}

} // namespace f8c::runtime
