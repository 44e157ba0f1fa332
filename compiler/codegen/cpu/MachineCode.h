#pragma once

/// Compiles vector IR to machine code, with LLVM and lld in this process.

#include "dialects/Mlir.h"

namespace f8c::compiler::cpu {

/// Each function consumes `module`, which must come from `lowerToVector`. `level` is a feature
/// level as LLVM spells it, such as "x86-64-v3".
std::string toLlvmIr(mlir::ModuleOp module, llvm::StringRef level);
std::string toAssembly(mlir::ModuleOp module, llvm::StringRef level);
std::string toSharedObject(mlir::ModuleOp module, llvm::StringRef level);

} // namespace f8c::compiler::cpu
