#pragma once

/// The kernel dialect: a fused kernel as the scalar code for one element, for any target. Fusion
/// creates kernels, and each code generator chooses its own tiles, vectors and threads for them.
///
/// A kernel reaches memory only through its *refs*, the buffer arguments. Values outside
/// `kernel.elements` are *uniform*: the same for all elements. A kernel that passes the verifier
/// can be lowered without further checks of its structure.

#include "dialects/Step/Interfaces.h"
#include "lib/numerics/GroupLayout.h"

namespace f8c::kernel {

/// Returns whether `type` is a ref without padding.
bool isPlainRef(mlir::Type type);
/// Returns the type of a value that is loaded through a ref of this type.
mlir::Type loadedTypeOf(mlir::Type ref);

/// Marks an op that only reads through its ref. Every other op with a ref writes through it.
template <typename Op>
class ReadsRef : public mlir::OpTrait::TraitBase<Op, ReadsRef> {};

/// Marks an op that stores values of the model, as opposed to amaxes and scales.
template <typename Op>
class StoresValues : public mlir::OpTrait::TraitBase<Op, StoresValues> {};

/// Marks an op that raises an amax in memory, so that its buffer must start at zero.
template <typename Op>
class RaisesAmax : public mlir::OpTrait::TraitBase<Op, RaisesAmax> {};

/// Marks an op that the cost model counts as one FLOP for each element.
template <typename Op>
class OneFlop : public mlir::OpTrait::TraitBase<Op, OneFlop> {};

} // namespace f8c::kernel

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

/// A ref whose windows each launch moves to the right by `columns`, which is one of the kernel's
/// size arguments. A null ref must stay null.
struct Shift {
  mlir::Value ref, columns;
  /// Whether the ref holds the transpose, in which a column takes a whole padded row.
  bool isTransposed;
};
llvm::SmallVector<Shift> shiftsOf(FuncOp kernel);

/// Returns the kernel's refs, without its sizes.
mlir::ValueRange refsOf(FuncOp kernel);
/// Returns the ref to the groups' ends, or null unless the kernel is `ragged`.
mlir::Value endsOf(FuncOp kernel);
/// Returns how a grouped kernel moves `ref` to a group's matrix.
GroupStrides stridesOf(mlir::Value ref);

/// Returns the position of a ref among its kernel's arguments.
unsigned positionOf(mlir::Value ref);
/// Returns the block cast whose result or scale `op` stores, or null if there is none.
BlockCastOp blockCastBehind(mlir::Operation *op);
/// Returns the ops that store the result and the scale of `cast`, in order.
llvm::SmallVector<mlir::Operation *> storesOf(BlockCastOp cast);
/// Returns whether the kernel only reads through `ref`.
bool isReadOnly(mlir::Value ref);
/// Returns the sorted positions of the refs that the values written to `ref` depend on.
llvm::SmallVector<int64_t> sourcesOf(mlir::Value ref);

} // namespace f8c::kernel
