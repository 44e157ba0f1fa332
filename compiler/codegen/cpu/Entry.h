#pragma once

/// The signature that LowerToVector.h gives each function, from the callee's side and the caller's.

#include "compiler/codegen/Target.h"
#include "compiler/codegen/cpu/Emitter.h"

namespace f8c::compiler::cpu {

/// For a kernel or a bundle. Leaves `emit` in its block, which it returns.
mlir::Block *createFunction(Emitter &emit, mlir::ModuleOp into, mlir::Operation *symbol);
/// The address of one ref or size in the array that such a function takes.
mlir::Value slotOf(Emitter &emit, mlir::Value arguments, int64_t position);

/// A function that only calls the bundle's parts. Each worker does its share of each in turn.
void lowerBundle(kernel::BundleOp bundle, const mlir::SymbolTable &kernels, mlir::ModuleOp into);

} // namespace f8c::compiler::cpu
