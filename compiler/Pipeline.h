#pragma once

#include "dialects/Mlir.h"
#include "f8c/Compiler.h"

namespace f8c {

/// Adds the passes from a model up to and including the phase `last`, one of `phases`.
void buildPipeline(mlir::OpPassManager &passes, const CompileOptions &options, int64_t padding,
                   llvm::StringRef last = "plan");

/// For tools that run passes by name.
void registerDialectsAndPasses(mlir::DialectRegistry &registry);

} // namespace f8c
