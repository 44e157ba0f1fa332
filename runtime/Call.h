#pragma once

#include "runtime/alias/Overlap.h"
#include "runtime/schedule/Schedule.h"

#include <algorithm>

namespace f8c::runtime {

class Inspector;

/// One run of one pass: the sizes, what it wants, and the memory of each buffer that is the
/// caller's.
struct Call {
  enum class Kind : std::uint8_t {
    Forward,
    /// The forward pass again, which reads what is kept and leaves it alone.
    Rebuild,
    Backward,
  };

  /// A tensor of the caller's that the call reads or writes.
  struct View {
    BufferId id;
    TensorView view;
    ByteRange range;
    bool isWritten;
  };

  explicit Call(const format::PlanT &plan) : addresses(plan.buffers.size()) {
    extents.dims.resize(plan.dims);
    reset(Kind::Forward);
  }

  /// Forgets all but the capacity, and keeps its own memory.
  void reset(Kind next) {
    kind = next;
    inspector = nullptr;
    given = nullptr;
    views.clear();
    std::ranges::fill(extents.dims, Shape::dynamic);
    for (BufferSet *set : {&supplied, &accumulated, &needed})
      set->assign(addresses.size(), false);
  }

  void supply(BufferId id, void *address) {
    addresses[id] = address;
    supplied[id] = true;
  }

  const Pass &passOf(const Schedule &schedule) const {
    return kind == Kind::Backward ? schedule.backward : schedule.forward;
  }

  Kind kind = Kind::Forward;
  Extents extents;
  std::vector<View> views;
  std::vector<void *> addresses;
  BufferSet supplied, accumulated;
  /// At first what the call wants, and then all that it has to compute for that. Writes to the
  /// other buffers are switched off.
  BufferSet needed;
  /// If set, what earlier calls have left, which this one does not compute again.
  const BufferSet *given = nullptr;
  /// Set if the call goes into a numerics report.
  Inspector *inspector = nullptr;
};

} // namespace f8c::runtime
