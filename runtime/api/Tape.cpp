#include "lib/support/Fail.h"
#include "runtime/api/TapeImpl.h"

namespace f8c {

Tape::Impl &Tape::Impl::check(const std::unique_ptr<Impl> &tape) {
  if (!tape)
    fail("the tape is empty or has already been used");
  return *tape;
}

BufferId Tape::Impl::argumentAt(std::size_t index) const {
  if (index >= arguments.size())
    fail("the tape has {} arguments, so there is none at position {}", arguments.size(), index);
  return variant->executable.plan.arguments[index].value;
}

void Tape::Impl::setArgument(std::size_t index, const TensorView &view) {
  const BufferId id = argumentAt(index);
  arguments[index] = view;
  if (memory.schedule->borrowed[id])
    borrows.borrow(id, view);
}

void Tape::Impl::clear() {
  borrows.close();
  memory.block.reset(); // A lease must go before its pool.
  memory = {};
  ends.clear();
  observer.reset();
  variant.reset();
}

Tape::Tape() = default;
Tape::Tape(Tape &&) noexcept = default;
Tape &Tape::operator=(Tape &&other) noexcept {
  runtime::replaceImpl(impl, std::move(other.impl));
  return *this;
}
Tape::~Tape() { runtime::replaceImpl(impl); }

bool Tape::needsArgument(std::size_t index) const {
  const Impl &tape = Impl::check(impl);
  return tape.memory.schedule->borrowed[tape.argumentAt(index)];
}

void Tape::dropArgument(std::size_t index) { Impl::check(impl).setArgument(index, {}); }

void Tape::supplyArgument(std::size_t index, const TensorView &view) {
  Impl &tape = Impl::check(impl);
  const runtime::PortChecker check{tape.variant->executable.plan, tape.context->device.id(),
                                   tape.size.dims};
  check.value(tape.argumentAt(index), view);
  tape.setArgument(index, view);
}

} // namespace f8c
