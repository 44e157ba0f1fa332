#pragma once

#include "runtime/schedule/RematPlan.h"
#include "runtime/schedule/Sizes.h"

namespace f8c::runtime {

/// The blocks of memory that a call is given.
enum class Region : std::uint8_t {
  /// Lasts for one call.
  Scratch,
  /// Lasts from a forward call to its backward call.
  Tape,
  /// Holds the values of `CastPolicy::Cache`. All schedules of one plan lay it out alike.
  Cache,
};

template <typename T>
struct ByRegion {
  T &operator[](Region region) {
    return region == Region::Scratch ? scratch : region == Region::Tape ? tape : cache;
  }
  const T &operator[](Region region) const { return const_cast<ByRegion &>(*this)[region]; }

  T scratch = {}, tape = {}, cache = {};
};

/// The size of each region.
using Footprint = ByRegion<std::size_t>;

struct Place {
  Region region = Region::Scratch;
  std::size_t offset = 0;
};

/// The places of all the buffers of a pass that are not the caller's.
struct Layout {
  /// A kernel may read a buffer for a write that is switched off. If the pass never makes that
  /// buffer, its place is the start of the scratch memory, which is large enough.
  std::vector<Place> ofBuffers;
  /// The workspace of each scheduled step.
  std::vector<Place> ofWorkspaces;
  /// Each region starts with this many bytes of amaxes, so that one fill clears them.
  Footprint zeroed;
};

/// A rematerialization plan with its buffers assigned. A call that wants fewer outputs leaves
/// writes out, and finds the remaining buffers at the same places.
///
/// Backward treats the tape as a part of its arena, and reuses each saved value's memory after its
/// last read. Forward does not, so that `Layer::rebuild` can run it again on a live tape.
struct Schedule : RematPlan {
  Schedule(const DependencyGraph &graph, const Sizes &sizes, RematPlan remat);

  Layout forwardLayout, backwardLayout;
  Footprint bytes;
  /// The arguments and parameters that backward reads.
  BufferSet borrowed;
};

} // namespace f8c::runtime
