#pragma once

/// Decides which kernel does what, without changing the IR.
///
/// A kernel is defined by what it must put in memory, its *tasks*. It computes the maps that they
/// depend on in registers, back to values that it loads. Tasks that share a load or a map share a
/// kernel, unless one needs the other's result through a GEMM or a reduction. A map that several
/// kernels need is computed in each, unless storing it moves fewer bytes.

#include "dialects/Step/Step.h"

namespace f8c {

/// A cast with a guess is two tasks, so that it need not wait for its amax:
///
///   kernel 1:  amax = max |x|;  q = cast(x, guess)
///   kernel 2:  exit if scale(amax) == guess;  q = cast(x, scale(amax))
enum class Stage : uint8_t { Whole, Guess, Redo };

struct Task {
  /// A map to store, a cast or a reduction; or a GEMM, which is always alone.
  mlir::Operation *op;
  Stage stage = Stage::Whole;

  /// The matrix whose elements the task takes.
  mlir::Value source() const;
};

/// What a kernel evaluates for each element.
struct Cone {
  /// Each comes after its inputs.
  llvm::SmallVector<step::MapOp> maps;
  llvm::SmallVector<mlir::Value> loads;
};

struct Group {
  llvm::SmallVector<Task> tasks;
  /// What it loads. A map is among them if an earlier group stores it; otherwise it is computed.
  llvm::DenseSet<mlir::Value> loaded = {};
  bool backward = false;

  /// Null for a kernel.
  step::GemmOp gemm() const;
  /// Whether all tasks redo a guess, so that the kernel mostly exits at once.
  bool isGuarded() const { return tasks.front().stage == Stage::Redo; }
  Cone cone() const;
};

/// The kernels and GEMMs of an expanded function, in an order in which they can run. Unless
/// `fuse`, each op is a group; constants and masks, which are never stored, are the exception.
std::vector<Group> partition(mlir::func::FuncOp function, bool fuse);

} // namespace f8c
