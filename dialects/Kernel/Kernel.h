#pragma once

#include "dialects/Mlir.h"

#include "dialects/Kernel/KernelDialect.h.inc"

#define GET_TYPEDEF_CLASSES
#include "dialects/Kernel/KernelTypes.h.inc"

#define GET_OP_CLASSES
#include "dialects/Kernel/KernelOps.h.inc"

namespace f8c::kernel {

/// The floor under an amax, which keeps the scale of an all-zero tensor finite.
constexpr float smallestAmax = 1e-12F;

struct BundleOp::Part {
  FuncOp kernel;
  int64_t rows;
  /// For each of the kernel's refs, its position among the bundle's.
  llvm::SmallVector<unsigned> positions;
};

/// Where a kernel's columns lie in the matrix that an op accesses.
struct Window {
  int64_t offset, width;
};
Window windowOf(mlir::Operation *access);

/// A ref whose windows a launch moves by `columns`, a size. A null ref must stay null.
struct Shift {
  mlir::Value ref, columns;
  /// Whether the ref holds the transpose, in which a column takes a whole padded row.
  bool isTransposed;
};
llvm::SmallVector<Shift> shiftsOf(FuncOp kernel);

/// The position of a ref among its kernel's operands.
unsigned positionOf(mlir::Value ref);
/// Null unless `op` stores one of the results of a block cast.
BlockCastOp blockCastBehind(mlir::Operation *op);
/// Those stores, in order.
llvm::SmallVector<mlir::Operation *> storesOf(BlockCastOp cast);
/// Whether the kernel only reads through `ref`.
bool isReadOnly(mlir::Value ref);
/// The positions of the refs that the values written to `ref` are computed from, in order.
llvm::SmallVector<int64_t> sourcesOf(mlir::Value ref);

} // namespace f8c::kernel
