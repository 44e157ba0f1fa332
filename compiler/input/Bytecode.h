#pragma once

#include "dialects/Mlir.h"

#include <string>

namespace f8c::compiler {

/// Returns whether `bytes` begin as MLIR bytecode does.
bool isBytecode(llvm::StringRef bytes);

/// Prints MLIR bytecode as text with its locations, so that it meets the same checks and limits as
/// any other model. `context` must have the dialects loaded, and stays unchanged. Throws an `Error`
/// that mentions `name`.
///
/// Bytecode has no checksum, and MLIR's reader trusts it: a damaged file can crash the reader, or
/// make it allocate without bound. So the reader runs in a short-lived child process.
std::string bytecodeToText(mlir::MLIRContext *context, llvm::StringRef bytes,
                           const std::string &name);

} // namespace f8c::compiler
