#pragma once

/// The C++ syntax of types, constants and arithmetic, in terms of the headers in device/.

#include "dialects/Kernel/Kernel.h"

namespace f8c::compiler::cuda {

std::string_view spell(mlir::Type type);
std::string spell(float value);
std::string spell(mlir::arith::ConstantOp constant);
/// Returns an expression for the scale that an op's attributes give for `amax`.
std::string spellScale(kernel::ScaleOp op, std::string_view amax);
std::string spellScale(kernel::BlockCastOp op, std::string_view amax);
/// Returns the `Grid` or `MxGrid` type that `store` writes to.
std::string spellGrid(kernel::StoreScalesOp store);
/// Returns the type that combines two of a reduction's values.
std::string_view spellOperator(kernel::RowReduceOp op);
/// Returns the function that performs a load with a shuffle.
std::string spellShuffle(kernel::LoadOp load);
std::string spell(kernel::ColumnMaskOp mask);
/// Returns an expression for an `arith` or `math` op. Overloads make it valid for both scalars and
/// lanes.
std::string spell(mlir::Operation *op, llvm::ArrayRef<std::string> operands);
/// Matches `truncf(extf(a) * extf(b))` on bf16, and returns `a` and `b`. Empty for any other op.
llvm::SmallVector<mlir::Value, 2> bf16FactorsOf(mlir::Operation *op);

} // namespace f8c::compiler::cuda
