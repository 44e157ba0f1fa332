#pragma once

/// Types, constants and arithmetic as the headers in device/ write them.

#include "dialects/Mlir.h"

namespace f8c::cuda {

std::string_view spell(mlir::Type type);
std::string spell(float value);
std::string spell(mlir::arith::ConstantOp constant);
/// An `arith` or `math` op. The same text serves single values and lanes, through overloads.
std::string spell(mlir::Operation *op, llvm::ArrayRef<std::string> operands);

} // namespace f8c::cuda
