#pragma once

/// What to write instead, for the mistakes of people who know PyTorch or other dialects but not
/// MLIR's syntax. MLIR's own errors name the token that its parser expected, which seldom says so.

#include "dialects/Mlir.h"

#include <string>

namespace f8c::compiler {

/// Returns a clause for an error about the unknown op `name`. It names the op to write instead, or
/// else lists all ops.
std::string adviceForOp(mlir::MLIRContext *context, llvm::StringRef name);

/// Returns an error `message` of MLIR's parser with any advice. The error lies at `offset` in
/// `text`.
std::string withAdvice(mlir::MLIRContext *context, llvm::StringRef message, llvm::StringRef text,
                       size_t offset);

} // namespace f8c::compiler
