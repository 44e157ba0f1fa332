#pragma once

#include "compiler/fusion/KernelBuilder.h"

namespace f8c::compiler {

/// Lowers the `step.cast` roots of one kernel. Besides the cast itself, that takes uniform code: to
/// compute each scale from its amaxes, to check a guessed scale, and to update the scaling state.
class CastLowering {
public:
  explicit CastLowering(KernelBuilder &builder) : builder(builder), uniform(builder.uniform) {}

  /// Adds the scales that `root` writes to `results`, and the scaling state to `updates`.
  static void listScalarWrites(step::CastOp cast, const FusionRoot &root,
                               llvm::SetVector<mlir::Value> &results,
                               llvm::SetVector<mlir::Value> &updates);

  void lower(step::CastOp cast, const FusionRoot &root);

  /// Returns an i1 that holds if every guess was right, or null if no recast has been lowered.
  mlir::Value getGuard() const { return guessesHold; }

private:
  void writeScalars(step::CastOp cast, const FusionRoot &root, mlir::Value scale);
  /// Returns the value of a `step.scale` in the kernel.
  mlir::Value scaleOf(mlir::Value scale);
  /// Returns the scale that the settings of `op` give for `amax`.
  mlir::Value scaleFor(step::ScaleOp op, mlir::Value amax);
  /// Returns the amax that `op` takes its scale from: the history's or the measured one.
  mlir::Value amaxOf(step::ScaleOp op);
  /// Returns whether the scale for the amax `past` suits a tensor whose amax is `measured`. The
  /// result is false if `measured` is not finite.
  mlir::Value fits(step::ScaleOp op, mlir::Value past, mlir::Value measured);
  mlir::Value read(mlir::Value scalar);
  mlir::Value constant(float value);
  mlir::Value isEqual(mlir::Value a, mlir::Value b);
  mlir::Value isAtMost(mlir::Value a, mlir::Value b);

  KernelBuilder &builder;
  mlir::ImplicitLocOpBuilder &uniform;
  /// Maps the function's scales and amaxes to their values in the kernel.
  llvm::DenseMap<mlir::Value, mlir::Value> scalars;
  /// Caches `amaxOf`.
  llvm::DenseMap<mlir::Operation *, mlir::Value> chosenAmaxes;
  /// The two layouts of a cast share a scale and a record. These hold the scales that the guard
  /// already checks, and the records that are already written.
  llvm::DenseSet<mlir::Value> guarded, recorded;
  mlir::Value guessesHold;
};

} // namespace f8c::compiler
