#include "runtime/exec/PortChecker.h"

#include "lib/support/Fail.h"
#include "lib/support/Shape.h"

namespace f8c::runtime {

void PortChecker::value(BufferId id, const TensorView &view) const {
  const Buffer &buffer = plan.buffers[id];
  if (view.isAbsent())
    fail("expected a tensor for {}, but got none", buffer.describe());
  if (view.dtype != buffer.type)
    fail("expected {} to be {}, but got {}", buffer.describe(), nameOf(buffer.type),
         nameOf(view.dtype));
  if (view.device != device && !(view.device == DeviceId() && plan.holdsOnlyEnds(id)))
    fail("expected {} to be on {}, but it is on {}", buffer.describe(), toString(device),
         toString(view.device));
  buffer.matchShape(view.shape, dims);
  if (view.strides.rank() != 0 && view.strides.rank() != view.shape.rank())
    fail("expected {} strides for {}, but got {}", view.shape.rank(), buffer.describe(),
         view.strides.rank());
  if (view.shape.elements() > 0 &&
      (!view.data || reinterpret_cast<std::uintptr_t>(view.data) % sizeOf(view.dtype) != 0))
    fail("expected {} to point at a {} element, but got the address {}", buffer.describe(),
         nameOf(view.dtype), view.data);
}

void PortChecker::gradient(const Port &port, const TensorView &view) const {
  if (view.isAbsent())
    return;
  if (!port.gradient)
    fail("{} takes no gradient, but got one", plan.buffers[port.value].describe());
  value(*port.gradient, view);
}

void PortChecker::values(const std::vector<Port> &ports, List<TensorView> views,
                         std::string_view what, const BufferSet *read) const {
  count(ports, views.size(), what);
  for (std::size_t i = 0; i < ports.size(); ++i)
    if (!read || (*read)[ports[i].value] || views[i].data)
      value(ports[i].value, views[i]);
    else if (!views[i].isAbsent())
      plan.buffers[ports[i].value].matchShape(views[i].shape, dims);
}

void PortChecker::count(const std::vector<Port> &ports, std::size_t given, std::string_view what) {
  if (given != ports.size())
    fail("expected {} {}, but got {}", ports.size(), what, given);
}

} // namespace f8c::runtime
