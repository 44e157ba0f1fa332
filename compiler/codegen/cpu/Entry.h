#pragma once

/// The calling convention of generated functions, which LowerToVector.h specifies.

#include "compiler/codegen/Target.h"
#include "compiler/codegen/cpu/Emitter.h"

namespace f8c::compiler::cpu {

/// Creates the function for a kernel or a bundle. Returns its entry block, and moves `emit` there.
mlir::Block *createFunction(Emitter &emit, mlir::ModuleOp into, mlir::Operation *symbol);
/// Creates the function that computes one group of a kernel with groups, as `createFunction` does.
/// It takes one more argument, the group's first row. The kernel's entry point, which is created
/// too, calls it for each of a worker's `tile`s.
mlir::Block *createGroupFunction(Emitter &emit, mlir::ModuleOp into, kernel::FuncOp kernel,
                                 Tile tile);

/// Returns the address of one ref or size in the array that a generated function takes.
mlir::Value slotOf(Emitter &emit, mlir::Value arguments, int64_t position);

/// Lowers a bundle to a function that calls its parts in order. Each worker computes its share of
/// every part.
void lowerBundle(kernel::BundleOp bundle, const mlir::SymbolTable &kernels, mlir::ModuleOp into);

} // namespace f8c::compiler::cpu
