#pragma once

#include "compiler/Target.h"
#include "f8c/Compiler.h"

namespace f8c {

/// Takes a model up to and including the phase `last`, one of `phaseNames`.
mlir::LogicalResult runPipeline(mlir::ModuleOp module, const CompileOptions &options,
                                TargetTraits target, llvm::StringRef last = "plan");

/// For tools that run passes by name.
void registerDialectsAndPasses(mlir::DialectRegistry &registry);

} // namespace f8c
