#pragma once

#include "compiler/support/TargetTraits.h"
#include "dialects/Mlir.h"
#include "f8c/Compiler.h"

namespace f8c::compiler {

/// Runs the passes on a model, up to and including the phase `last`, one of `phaseNames`. With
/// `isForReports` the result is the plan for numerics reports, which has probes and fuses nothing.
mlir::LogicalResult runPipeline(mlir::ModuleOp module, const CompileOptions &options,
                                TargetTraits target, llvm::StringRef last = "plan",
                                bool isForReports = false);

/// Registers f8c's dialects, each of its passes, and the whole pipeline as `f8-pipeline`, for tools
/// that run them by name.
void registerDialectsAndPasses(mlir::DialectRegistry &registry);

} // namespace f8c::compiler
