#pragma once

/// The step dialect: a training step as a function over matrices. The compiler holds a model in
/// this form from `f8-flatten` until `f8-plan`.
///
/// After `f8-expand`, passes know most ops only by their kind, which Interfaces.td defines:
///
///   fusible        A kernel computes it: maps, reductions and casts.
///   view           A kernel loads its elements from the memory of its operand.
///   runtime call   The runtime performs it between kernels: GEMMs, probes, routing and so on.
///
/// A new fusible op or view needs its definition in Step.td, its verifier and interface methods in
/// Ops.cpp or Views.cpp, its lowering in compiler/fusion/Outline.cpp, and a pass that creates it.

#include "dialects/F8/F8.h"
#include "dialects/Step/Interfaces.h"
#include "dialects/Step/Matrix.h"

#include "dialects/Step/StepDialect.h.inc"

#define GET_OP_CLASSES
#include "dialects/Step/StepOps.h.inc"

namespace f8c::step {

/// On each argument and result of a flattened function: the shape that the caller sees, in which
/// -1 - i stands for dynamic dimension i.
constexpr llvm::StringLiteral shapeAttr = "step.shape";
/// On an argument: that it is a parameter, and that its gradient is f32.
constexpr llvm::StringLiteral parameterAttr = "step.parameter",
                              f32GradientAttr = "step.f32_gradient";
/// On a result: that it takes no gradient.
constexpr llvm::StringLiteral noGradAttr = "step.no_grad";
/// On a flattened function: its derived dimensions, which count the blocks along other dynamic
/// dimensions. Each takes three numbers: its own index, the other's index, and the block size.
constexpr llvm::StringLiteral derivedDimsAttr = "step.derived_dims";

/// `isView`, `isRecomputable` and `isTransient` accept null, the defining op of a block argument.
bool isView(mlir::Operation *op);
bool isRecomputable(mlir::Operation *op);
bool isTransient(mlir::Operation *op);

/// Returns whether `user` needs its operands in memory, and so cannot take them from a kernel's
/// registers. Views, runtime calls and the terminators that return outputs do.
bool readsMemory(mlir::Operation *user);
/// Returns whether `user` can take the result of `view` without a copy. Kernels can, any view can
/// take a reshape, and a repeat can also take a repeat or a shuffle.
bool canReadView(mlir::Operation *user, mlir::Operation *view);
/// Returns the value whose memory holds `value`, looking through views.
mlir::Value storageOf(mlir::Value value);

/// Returns whether a `step.segment_sum` can have this size: a power of two that is at least what a
/// GPU's thread holds of a row, and at most the width of the narrowest tile.
inline bool isSegmentSize(int64_t size) {
  return size >= 16 && size <= 128 && llvm::isPowerOf2_64(size);
}

bool isInBackward(mlir::Operation *op);
/// Returns the function's backward pass, or null before differentiation.
BackwardOp getBackward(mlir::func::FuncOp function);
/// Returns the ops of the forward pass, then those of the backward pass.
llvm::SmallVector<mlir::Operation *> opsOf(mlir::func::FuncOp function);

} // namespace f8c::step
