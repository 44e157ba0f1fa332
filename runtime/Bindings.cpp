#include "runtime/Bindings.h"

#include "lib/Fail.h"
#include "lib/Shape.h"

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

void checkView(const format::BufferT &buffer, const TensorView &view, DeviceId device, Dims &dims) {
  if (view.isAbsent())
    fail("expected a tensor for {}, but got none", describe(buffer));
  if (view.dtype != typeOf(buffer))
    fail("expected {} to be {}, but got {}", describe(buffer), nameOf(typeOf(buffer)),
         nameOf(view.dtype));
  if (view.device != device)
    fail("expected {} to be on {}, but it is on {}", describe(buffer), toString(device),
         toString(view.device));
  matchShape(buffer, view.shape, dims);
  if (view.strides.rank() != 0 && view.strides.rank() != view.shape.rank())
    fail("expected {} strides for {}, but got {}", view.shape.rank(), describe(buffer),
         view.strides.rank());
  if (view.shape.elements() > 0 &&
      (!view.data || reinterpret_cast<std::uintptr_t>(view.data) % sizeOf(view.dtype) != 0))
    fail("expected {} to point at a {} element, but got the address {}", describe(buffer),
         nameOf(view.dtype), view.data);
}

void Bindings::bind(BufferId id, const TensorView &view, bool goesIn, bool goesOut) {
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

void Bindings::allocate(const Use &use) {
  std::size_t bytes = 0;
  for (const Copy &copy : copies)
    bytes += aligned(copy.bytes);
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
  Backend &backend = backendOf(shared.device);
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
