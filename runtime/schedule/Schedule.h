#pragma once

#include "runtime/schedule/Order.h"
#include "runtime/schedule/Sizes.h"

namespace f8c::runtime {

enum class Region : std::uint8_t {
  /// It lasts for one call.
  Scratch,
  /// It lasts from a forward call to its backward call.
  Tape,
  /// It has the weights' casts that a layer holds for all of its tapes, if it keeps casts. All
  /// schedules of a flow lay it out alike.
  Shared,
};

template <typename T>
struct ByRegion {
  T &operator[](Region region) {
    return region == Region::Scratch ? scratch : region == Region::Tape ? tape : shared;
  }
  const T &operator[](Region region) const { return const_cast<ByRegion &>(*this)[region]; }

  T scratch = {}, tape = {}, shared = {};
};

/// The size of each region.
using Footprint = ByRegion<std::size_t>;

struct Place {
  Region region = Region::Scratch;
  std::size_t offset = 0;
};

/// Where a pass finds all that is not the caller's.
struct Layout {
  /// A kernel may read a buffer for a write that is switched off. If the pass never makes that
  /// buffer, it is at the start of the scratch memory, which is large enough.
  std::vector<Place> ofBuffers;
  /// For each task.
  std::vector<Place> ofWorkspaces;
  /// Each region starts with the amaxes that the pass measures, which one fill clears.
  Footprint zeroed;
};

/// An order, and a place for everything in it. A call that wants less leaves writes out, and finds
/// the rest at the same places.
///
/// Backward takes the tape as a part of its arena, and reuses each value's room after its last
/// read. Forward does not, so that any of it can run again while the tape is whole.
struct Schedule : Order {
  Schedule(const Flow &flow, const Sizes &sizes, Order order);

  Layout forwardLayout, backwardLayout;
  Footprint bytes;
  /// The arguments and parameters that backward reads.
  BufferSet borrowed;
};

} // namespace f8c::runtime
