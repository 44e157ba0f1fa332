#pragma once

/// Kernels as C++ over the headers in device/.

#include "compiler/codegen/cuda/Tiling.h"

namespace f8c::compiler::cuda {

/// As a `__global__` function, and as one that a bundle calls.
void printEntry(kernel::FuncOp kernel, const BlockShape &shape, llvm::raw_ostream &stream);
void printPart(kernel::FuncOp kernel, const BlockShape &shape, llvm::raw_ostream &stream);
/// Each after those of its parts that no earlier one has.
void printBundles(mlir::ModuleOp module, const Target &target, int capability,
                  llvm::raw_ostream &stream);

} // namespace f8c::compiler::cuda
