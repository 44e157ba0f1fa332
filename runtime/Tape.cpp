#include "runtime/Tape.h"

#include "lib/support/Fail.h"
#include "runtime/PortChecker.h"

namespace f8c {

void Tape::Impl::check(const Impl *tape) {
  if (!tape)
    fail("the tape is empty or has already been used");
}

BufferId Tape::Impl::argumentAt(std::size_t index) const {
  if (index >= arguments.size())
    fail("the tape has {} arguments, so there is none at position {}", arguments.size(), index);
  return variant->executor->scheduler.flow.arguments[index];
}

void Tape::Impl::setArgument(std::size_t index, const TensorView &view) {
  const BufferId id = argumentAt(index);
  arguments[index] = view;
  if (memory.schedule->borrowed[id])
    borrows.borrow(id, view);
}

void Tape::Impl::clear() {
  borrows.close();
  memory.block.reset(); // Before its pool.
  memory = {};
  inspector.reset();
  variant.reset();
}

Tape::Tape() = default;
Tape::Tape(Tape &&) noexcept = default;
Tape &Tape::operator=(Tape &&) noexcept = default;
Tape::~Tape() = default;

bool Tape::needsArgument(std::size_t index) const {
  Impl::check(impl.get());
  return impl->memory.schedule->borrowed[impl->argumentAt(index)];
}

void Tape::dropArgument(std::size_t index) {
  Impl::check(impl.get());
  impl->setArgument(index, {});
}

void Tape::supplyArgument(std::size_t index, const TensorView &view) {
  Impl::check(impl.get());
  Impl &tape = *impl;
  const runtime::PortChecker check{tape.variant->executor->plan(), tape.shared->device.id(),
                                   tape.extents.dims};
  check.value(tape.argumentAt(index), view);
  tape.setArgument(index, view);
}

} // namespace f8c
