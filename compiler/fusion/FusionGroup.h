#pragma once

/// A kernel is defined by what it must put in memory, its *roots*. It computes the maps and row
/// reductions that they depend on in registers, back to values that it loads.

#include "compiler/support/TargetTraits.h"
#include "dialects/Step/Step.h"

namespace f8c::compiler {

/// A cast with a guess is two roots, so that it need not wait for its amax:
///
///   kernel 1:  amax = max |x|;  q = cast(x, guess)
///   kernel 2:  exit if scale(amax) == guess;  q = cast(x, scale(amax))
enum class Stage : uint8_t { Whole, Guess, Redo };

struct FusionRoot {
  /// A map or concat to store, a cast or a reduction; or a GEMM or probe, which is always alone.
  mlir::Operation *op;
  Stage stage = Stage::Whole;
  /// Set if the root takes only one piece of a concat, so that the concat need never exist.
  std::optional<unsigned> piece = {};
  /// Where that piece begins.
  int64_t firstColumn = 0;
  /// For people: why a map is stored although only kernels read it.
  llvm::StringRef reason = {};

  /// The matrix that `op` takes the elements of.
  mlir::Value whole() const;
  /// That, or the root's piece of it.
  mlir::Value source() const;
  /// The amaxes that a cast of whole rows is given; null for any other root.
  mlir::Value rowAmaxes() const;
};

constexpr llvm::StringLiteral reusedReason = "later kernels load what is dearer to compute again";

/// What a kernel evaluates for each element.
struct BackwardSlice {
  /// Maps and row reductions, each after its inputs.
  llvm::SmallVector<mlir::Operation *> ops;
  llvm::SmallVector<mlir::Value> loads;
};

/// Goes back from `roots` to the values that no kernel can compute, or that `isLoaded`.
BackwardSlice findBackwardSlice(llvm::ArrayRef<FusionRoot> roots,
                                llvm::function_ref<bool(mlir::Value)> isLoaded);

/// The roots of one kernel. Their sources all have one size.
struct FusionGroup {
  llvm::SmallVector<FusionRoot> roots;
  /// What it loads. A map or row reduction is among them if an earlier group stores it.
  llvm::DenseSet<mlir::Value> loaded = {};
  bool backward = false;
  /// Whether it had to turn a root away: for want of registers, or for the shape of its tile.
  bool isFull = false, hasWrongTile = false;

  /// The GEMM or probe that the runtime does itself; null for a kernel.
  mlir::Operation *call() const;
  /// Whether all roots redo a guess, so that the kernel mostly exits at once.
  bool isGuarded() const { return roots.front().stage == Stage::Redo; }
  /// A matrix of the size that the kernel runs over.
  mlir::Value domain() const { return roots.front().source(); }
  BackwardSlice backwardSlice() const;
  /// The bytes that `value` takes for each element of the domain: none if it is spread over it.
  int64_t bytesOf(mlir::Value value) const;
};

/// The multiple to which a matrix is padded in memory: 1 unless it is float8 that f8c owns.
int64_t paddingOf(mlir::Value matrix, const TargetTraits &target);

/// Whether any of those reads the result of `op`.
bool mustBeStored(mlir::Operation *op);

} // namespace f8c::compiler
