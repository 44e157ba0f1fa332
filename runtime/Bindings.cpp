#include "runtime/Bindings.h"

#include "lib/support/Fail.h"
#include "lib/support/Shape.h"
#include "runtime/alias/Borrows.h"

namespace f8c::runtime {
namespace {

/// What kernels and cuBLASLt need of a pointer.
constexpr std::uintptr_t viewAlignment = 16;

} // namespace

TensorView withStrides(TensorView view) {
  if (view.strides.rank() == 0)
    view.strides = packedStrides(view.shape);
  return view;
}

bool isUsableInPlace(const TensorView &view) {
  const Shape packed = packedStrides(view.shape);
  bool usable = reinterpret_cast<std::uintptr_t>(view.data) % viewAlignment == 0;
  for (std::size_t axis = 0; axis < view.strides.rank(); ++axis)
    usable &= view.shape[axis] == 1 || view.strides[axis] == packed[axis];
  return usable || view.shape.elements() == 0;
}

void Bindings::bind(BufferId id, const TensorView &view, bool goesIn, bool goesOut) {
  call.views.push_back({.id = id, .view = view, .range = rangeOf(view), .isWritten = goesOut});
  if (isUsableInPlace(view))
    call.supply(id, view.data);
  else
    copies.push_back({id, withStrides(view), goesIn, goesOut, byteSize(view.dtype, view.shape)});
}

void Bindings::read(BufferId id, const TensorView &view) { bind(id, view, true, false); }

void Bindings::write(BufferId id, const TensorView &view, bool accumulate) {
  bind(id, view, accumulate, true);
  call.needed[id] = true;
  call.accumulated[id] = accumulate;
}

void Bindings::standIn(BufferId id) {
  copies.push_back(
      {id, {}, true, false, byteSize(*executor.plan().buffers[id], call.extents.dims)});
}

void Bindings::readGradient(const Port &port, const TensorView &view) {
  if (port.gradient && view.isAbsent())
    standIn(*port.gradient);
  else if (port.gradient)
    read(*port.gradient, view);
}

void Bindings::writeGradient(const Port &port, const Gradient &gradient) {
  if (port.gradient && !gradient.view.isAbsent())
    write(*port.gradient, gradient.view, gradient.accumulate);
}

void Bindings::refuseOverlaps() {
  const auto &buffers = executor.plan().buffers;
  std::vector<Call::View> &views = call.views;
  std::ranges::sort(views, {}, [](const Call::View &each) { return each.range.begin; });
  for (auto first = views.begin(); first != views.end(); ++first)
    for (auto second = first + 1; second != views.end() && second->range.begin < first->range.end;
         ++second)
      if ((first->isWritten || second->isWritten) && overlap(first->view, second->view)) {
        const auto [written, other] =
            first->isWritten ? std::pair(first, second) : std::pair(second, first);
        fail("{} overlaps {}, and no call works in place; write it to other memory",
             describe(*buffers[written->id]), describe(*buffers[other->id]));
      }
  for (const Call::View &each : views) {
    if (!each.isWritten)
      continue;
    if (overlapsItself(each.view))
      fail("expected each element of {} to have memory of its own, but got the strides {}",
           describe(*buffers[each.id]), toString(each.view.strides));
    Borrows::refuseWrite(each.view, *buffers[each.id]);
  }
}

std::size_t Bindings::copyBytes() const {
  std::size_t bytes = 0;
  for (const Copy &copy : copies)
    bytes += aligned(copy.bytes);
  return bytes;
}

void Bindings::borrow(const std::function<void *(std::size_t)> &lend) {
  refuseOverlaps();
  const std::size_t copied = copyBytes(), bytes = copied + schedule.bytes.scratch;
  std::size_t room = bytes + alignment;
  void *first = lend(room);
  if (!first)
    failOutOfMemory("the caller cannot lend {} of scratch memory", spellBytes(room));
  auto *start = static_cast<std::byte *>(std::align(alignment, bytes, first, room));
  staging = {start, [](std::byte *) {}};
  scratch = {start + copied, [](std::byte *) {}};
}

void Bindings::allocate(SharedState &shared, const Use &use) {
  refuseOverlaps();
  fence = use.fence;
  if (shared.graph && shared.graph->isCaptured)
    for (const Call::View &each : call.views)
      if (each.isWritten)
        shared.graph->memory.writes.emplace_back(each.view, executor.plan().buffers[each.id].get());
  const std::size_t bytes = copyBytes();
  auto take = [&] {
    try {
      if (!copies.empty())
        staging = shared.pools().staging.take(bytes, use);
      scratch = shared.pools().scratch.take(schedule.bytes.scratch, use);
      return true;
    } catch (const NoRoom &) {
      staging = nullptr;
      return false;
    }
  };
  bool fits = take();
  // The block for the copies may have been larger than they need.
  if (!fits && !copies.empty()) {
    shared.ledger->freeIdle();
    fits = take();
  }
  if (!fits) {
    if (bytes > shared.memory.copyBytes)
      fail("the memory budget has no room for this call's copies of strided or misaligned views, "
           "and zeros for absent tensors; set MemoryOptions::copyBytes to {} before the forward "
           "pass",
           bytes);
    failOverBudget(shared.memory.budget.value_or(0),
                   shared.ledger->busyBytes() + bytes + schedule.bytes.scratch);
  }
  if (!copies.empty() && !staging)
    fail("a captured call cannot allocate, and this one has a view that needs a copy, or an absent "
         "result gradient; run it once on the same stream first");
  if (!scratch)
    fail("a captured call cannot allocate, and its stream has too little scratch memory; reserve "
         "the layer's largest token count on that stream first");
}

void Bindings::run(ByRegion<std::byte *> regions, Stream stream) {
  runFenced(fence.get(), stream, [&] { enqueue(regions, stream); });
}

void Bindings::enqueue(ByRegion<std::byte *> regions, Stream stream) {
  auto packedOf = [&](const Copy &copy) {
    return withStrides(
        {call.addresses[copy.id], copy.view.dtype, copy.view.shape, copy.view.device});
  };
  for (std::byte *next = staging.get(); const Copy &copy : copies) {
    call.supply(copy.id, std::exchange(next, next + aligned(copy.bytes)));
    if (copy.view.isAbsent())
      backend.zero(call.addresses[copy.id], copy.bytes, stream);
    else if (copy.goesIn)
      backend.copy(packedOf(copy), copy.view, stream);
  }
  regions.scratch = scratch.get();
  executor.run(call, schedule, regions, stream);
  for (const Copy &copy : copies)
    if (copy.goesOut)
      backend.copy(copy.view, packedOf(copy), stream);
}

} // namespace f8c::runtime
