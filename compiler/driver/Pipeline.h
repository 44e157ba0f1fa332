#pragma once

#include "compiler/codegen/Target.h"
#include "f8c/Compiler.h"

namespace f8c::compiler {

/// Takes a model up to and including the phase `last`, one of `phaseNames`. A plan for reports
/// fuses nothing, and has probes.
mlir::LogicalResult runPipeline(mlir::ModuleOp module, const CompileOptions &options,
                                TargetTraits target, llvm::StringRef last = "plan",
                                bool isForReports = false);

/// For tools that run passes by name.
void registerDialectsAndPasses(mlir::DialectRegistry &registry);

} // namespace f8c::compiler
