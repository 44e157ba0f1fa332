#include "runtime/api/CallersMemory.h"

#include "lib/support/Fail.h"
#include "lib/support/Shape.h"

namespace f8c::runtime {

void checkBytes(const Device &device, std::span<std::byte> bytes, std::size_t count,
                std::string_view what) {
  const std::size_t multiple = device.id().kind == DeviceKind::Cuda ? alignment : 64;
  if (bytes.size() < count)
    fail("expected {} of at least {} bytes, but got {}", what, count, bytes.size());
  if (reinterpret_cast<std::uintptr_t>(bytes.data()) % multiple != 0)
    fail("expected {} that is aligned to {} bytes, but got the address {}", what, multiple,
         static_cast<void *>(bytes.data()));
}

LentScratch::LentScratch(const Device &device, std::size_t bytes, const FunctionOptions &options) {
  std::size_t room = bytes + alignment;
  own = options.scratch ? nullptr : device.allocate(room);
  void *lent = own ? own.get() : options.scratch(room);
  if (!lent)
    failOutOfMemory("the caller cannot lend {} of scratch memory", spellBytes(room));
  start = static_cast<std::byte *>(std::align(alignment, bytes, lent, room));
}

void runInLentScratch(const Executable &executable, Invocation &call, std::byte *tape,
                      const FunctionOptions &options) {
  const std::size_t staging = call.stagingBytes().value_or(0);
  const LentScratch lent(executable.device, staging + call.schedule->bytes.scratch, options);
  executable.run(call, {.scratch = lent.data() + staging, .tape = tape}, lent.data(),
                 options.stream);
}

} // namespace f8c::runtime
