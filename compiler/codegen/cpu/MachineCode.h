#pragma once

/// From vector IR to machine code, through LLVM and lld in this process.

#include "dialects/Mlir.h"

namespace f8c::compiler::cpu {

/// Each consumes `module`, which `lowerToVector` made. `level` is a feature level in LLVM's
/// spelling, such as "x86-64-v3".
std::string toLlvmIr(mlir::ModuleOp module, llvm::StringRef level);
std::string toAssembly(mlir::ModuleOp module, llvm::StringRef level);
std::string toSharedObject(mlir::ModuleOp module, llvm::StringRef level);

} // namespace f8c::compiler::cpu
