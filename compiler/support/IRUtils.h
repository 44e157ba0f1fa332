#pragma once

#include "dialects/Mlir.h"

namespace f8c::compiler {

/// Returns the name of an argument or result: its `f8.name`, or else `arg0`, `result0` and so on.
mlir::StringAttr argumentName(mlir::func::FuncOp function, unsigned index);
mlir::StringAttr resultName(mlir::func::FuncOp function, unsigned index);

/// Erases the pure ops of `block` that nothing uses.
void eraseUnused(mlir::Block &block);
/// Erases the unused pure ops of a function's backward and forward passes.
void eraseUnused(mlir::func::FuncOp function);

} // namespace f8c::compiler
