#pragma once

/// Types, constants and arithmetic as the headers in device/ write them.

#include "dialects/Kernel/Kernel.h"

namespace f8c::compiler::cuda {

std::string_view spell(mlir::Type type);
std::string spell(float value);
std::string spell(mlir::arith::ConstantOp constant);
/// The scale that an op's attributes give for `amax`.
std::string spellScale(kernel::ScaleOp op, std::string_view amax);
std::string spellScale(kernel::BlockCastOp op, std::string_view amax);
/// The type of the grid that it stores to.
std::string spellGrid(kernel::StoreScalesOp store);
/// An `arith` or `math` op. The same text serves single values and lanes, through overloads.
std::string spell(mlir::Operation *op, llvm::ArrayRef<std::string> operands);
/// The two bf16 values whose product `op` rounds to bf16, or none if it does something else.
llvm::SmallVector<mlir::Value, 2> bf16FactorsOf(mlir::Operation *op);

} // namespace f8c::compiler::cuda
