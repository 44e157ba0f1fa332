#pragma once

/// The memory that a framework gives or lends to the calls of functions and casters.

#include "f8c/Function.h"
#include "runtime/exec/Executable.h"

namespace f8c::runtime {

/// Throws unless `bytes` has room for `count`, and is aligned for the device's kernels. `what`
/// names it in the error, as in "a tape".
void checkBytes(const Device &device, std::span<std::byte> bytes, std::size_t count,
                std::string_view what);

/// Aligned scratch memory from `FunctionOptions::scratch`, or else from the device.
class LentScratch {
public:
  LentScratch(const Device &device, std::size_t bytes, const FunctionOptions &options);
  std::byte *data() const { return start; }

private:
  std::shared_ptr<void> own;
  std::byte *start;
};

/// Runs a bound call, with its staging memory and its scratch memory in one lent piece.
void runInLentScratch(const Executable &executable, Invocation &call, std::byte *tape,
                      const FunctionOptions &options);

} // namespace f8c::runtime
