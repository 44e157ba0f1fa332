#pragma once

#include "dialects/Mlir.h"

namespace f8c::compiler {

/// Returns whether `value` is an integer argument that nothing but losses take. All of its
/// dimensions count as rows, so the last may be dynamic.
bool isLabels(mlir::Value value);

/// Replaces `f8.reshape` and `f8.concat` by ops of the step dialect. The block's types must be flat
/// already.
///
/// A caller's tensor can be read as any matrix of its elements. So each argument and result becomes
/// the matrix that needs no copy, and whose rows are whole tokens.
void flattenViews(mlir::func::FuncOp function);

} // namespace f8c::compiler
