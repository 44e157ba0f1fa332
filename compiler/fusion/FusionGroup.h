#pragma once

/// The data that partitioning builds and outlining consumes. Passes.h has a worked example.

#include "compiler/support/TargetTraits.h"
#include "dialects/Step/Step.h"

namespace f8c::compiler {

/// A cast with a guessed scale is speculated: it becomes two roots, so that it need not wait for
/// its amax.
///
///   Guess:   amax = max |x|;  q = cast(x, guess)
///   Recast:  exit if scale(amax) == guess;  q = cast(x, scale(amax))
///
/// Every other root is `Whole`.
enum class Stage : uint8_t { Whole, Guess, Recast };

/// An op whose results a kernel writes to memory, or a runtime call, which is alone in its group.
struct FusionRoot {
  mlir::Operation *op;
  Stage stage = Stage::Whole;
  /// Set if the op's domain is a concat and this root handles only one piece of it.
  std::optional<unsigned> piece = {};
  /// The first column of `piece` in the concat.
  int64_t firstColumn = 0;
  /// Why fusion chose to store a map that only kernels read, for `f8c explain`.
  llvm::StringRef reason = {};

  /// Returns `op` by its interface, or null for a runtime call. The two methods below need one.
  step::FusibleOpInterface fusible() const { return mlir::dyn_cast<step::FusibleOpInterface>(op); }
  /// Returns the op's whole domain.
  mlir::Value whole() const { return fusible().getDomain(); }
  /// Returns the matrix that this root iterates over: the domain, or its piece of it.
  mlir::Value source() const;
};

/// The `reason` of a map that is stored to save bytes. Materialization may undo such a store.
constexpr llvm::StringLiteral reusedReason = "later kernels load what is dearer to compute again";

/// What a kernel evaluates in registers for each element of its domain.
struct BackwardSlice {
  /// Recomputable ops, in topological order.
  llvm::SmallVector<mlir::Operation *> ops;
  /// The values at the slice's boundary, which the kernel loads.
  llvm::SmallVector<mlir::Value> loads;
};

/// Walks back from `roots`, and stops at values that are not recomputable or that `isLoaded`.
BackwardSlice findBackwardSlice(llvm::ArrayRef<FusionRoot> roots,
                                llvm::function_ref<bool(mlir::Value)> isLoaded);

/// The roots of one kernel, whose sources all have one size; or one runtime call.
struct FusionGroup {
  llvm::SmallVector<FusionRoot> roots;
  /// The values that the kernel loads. A recomputable value is here if an earlier group stores it.
  llvm::DenseSet<mlir::Value> loaded = {};
  bool backward = false;
  /// Whether the group refused a root for lack of registers, or because no tile would suit both.
  bool isFull = false, hasWrongTile = false;

  /// Returns the group's runtime call, or null if the group is a kernel.
  mlir::Operation *call() const;
  /// Returns whether the roots are recasts, so that the kernel exits at once if the guesses held.
  bool isGuarded() const { return roots.front().stage == Stage::Recast; }
  /// Returns a matrix of the size that the kernel iterates over.
  mlir::Value domain() const { return roots.front().source(); }
  BackwardSlice backwardSlice() const;
  /// Returns how the roots cut the rows into groups, which is null if they take all rows together.
  /// Returns nothing if all roots are row-wise, and so would suit any groups.
  std::optional<mlir::Value> rowGroups() const;
  /// Returns the bytes that `value` moves for each element of the domain. A value that is broadcast
  /// or repeated stays in cache, and counts as zero.
  int64_t bytesOf(mlir::Value value) const;
};

/// Returns the multiple to which a matrix is padded in memory. Only float8 that the caller does not
/// see is padded.
int64_t paddingOf(mlir::Value matrix, const TargetTraits &target);

/// Returns whether some user needs a result of `op` in memory, whatever fusion decides.
bool mustBeStored(mlir::Operation *op);

} // namespace f8c::compiler
