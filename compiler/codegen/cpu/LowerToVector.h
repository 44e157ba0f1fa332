#pragma once

#include "compiler/codegen/Target.h"

namespace f8c::compiler::cpu {

constexpr int64_t bandRows = 128;
/// The number of values of `tilingOf`. Each tiling's strips are a quarter as wide as the previous
/// one's.
constexpr int tilings = 3;

Tile tileOf(kernel::FuncOp kernel);

/// Returns a new module with a function for each kernel and bundle of `module`, in explicit vectors
/// of `lanes` elements. Each function has the signature
///
///   void (void *const *refs, int64_t rows, uint64_t accumulate, int64_t worker, int64_t workers)
///
/// and computes that worker's share of the tiles. No result depends on `lanes` or `workers`.
mlir::OwningOpRef<mlir::ModuleOp> lowerToVector(mlir::ModuleOp module, int64_t lanes);

/// Registers `lowerToVector` as the pass `f8-lower-to-vector`.
void registerLowerToVector(mlir::DialectRegistry &registry);

} // namespace f8c::compiler::cpu
