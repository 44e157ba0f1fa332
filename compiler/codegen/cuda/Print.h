/// Prints scheduled kernels as CUDA C++ over the headers in device/.
#pragma once

#include "compiler/codegen/Target.h"

namespace f8c::compiler::cuda {

/// Prints a kernel as a `__global__` function.
void printEntry(kernel::FuncOp kernel, llvm::raw_ostream &stream);
/// Prints a kernel as a `__device__` function, for a bundle to call.
void printPart(kernel::FuncOp kernel, llvm::raw_ostream &stream);
/// Prints every bundle of a module. Each part is printed once, before the first bundle that calls
/// it.
void printBundles(mlir::ModuleOp module, const Target &target, llvm::raw_ostream &stream);

} // namespace f8c::compiler::cuda
