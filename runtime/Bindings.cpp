#include "runtime/Bindings.h"

#include "lib/Fail.h"
#include "lib/Shape.h"

namespace f8c::runtime {
namespace {

/// What kernels and cuBLASLt need of a pointer.
constexpr std::uintptr_t viewAlignment = 16;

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

} // namespace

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

void *Bindings::stage(std::size_t bytes) {
  if (!leases.emplace_back(shared.pools().staging.take(bytes, use)))
    fail("a captured call cannot allocate, and this one has a view that needs a copy, or an absent "
         "result gradient; run it once on the same stream first");
  return leases.back().get();
}

std::optional<TensorView> Bindings::supply(BufferId id, const TensorView &view, bool accumulate) {
  if (isUsableInPlace(view)) {
    call.supply(id, view.data, accumulate);
    return std::nullopt;
  }
  void *address = stage(byteSize(view.dtype, view.shape));
  call.supply(id, address, accumulate);
  return withStrides({address, view.dtype, view.shape, view.device});
}

void Bindings::read(BufferId id, const TensorView &view) {
  if (const std::optional<TensorView> packed = supply(id, view, false))
    backend.copy(*packed, withStrides(view), stream);
}

void Bindings::write(BufferId id, const TensorView &view, bool accumulate) {
  const std::optional<TensorView> packed = supply(id, view, accumulate);
  if (!packed)
    return;
  outputs.emplace_back(withStrides(view), *packed);
  if (accumulate)
    backend.copy(*packed, outputs.back().first, stream);
}

void Bindings::readZeros(BufferId id, std::size_t bytes) {
  call.supply(id, stage(bytes));
  backend.zero(call.addresses[id], bytes, stream);
}

void Bindings::run(Executor &executor) {
  const Schedule &schedule = executor.scheduleFor(call.request);
  const Pool::Lease arena = shared.pools().scratch.take(schedule.bytes, use);
  if (!arena)
    fail("a captured call cannot allocate, and its stream has too little scratch memory; reserve "
         "the layer's largest token count on that stream first");
  executor.run(call, schedule, arena.get(), stream);
  for (const auto &[view, packed] : outputs)
    backend.copy(view, packed, stream);
}

} // namespace f8c::runtime
