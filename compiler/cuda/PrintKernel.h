#pragma once

#include "dialects/Kernel/Kernel.h"

namespace f8c::cuda {

/// Prints one kernel as CUDA C++ over the headers in device/. Its parameters are its refs, the
/// number of rows and the accumulate mask. It runs on any number of blocks of 256 threads.
void printKernel(kernel::FuncOp kernel, llvm::raw_ostream &stream);

} // namespace f8c::cuda
