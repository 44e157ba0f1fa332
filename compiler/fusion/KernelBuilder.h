#pragma once

#include "compiler/fusion/FusionGroup.h"
#include "compiler/fusion/OutlinedKernel.h"

namespace f8c::compiler {

/// Builds one kernel: its arguments, and the mapping from the function's values to the kernel's.
class KernelBuilder {
public:
  /// Starts an empty kernel for `group`, with a ref for each of `results` and then of `updates`.
  KernelBuilder(const FusionGroup &group, const TargetTraits &target,
                llvm::SetVector<mlir::Value> results, llvm::SetVector<mlir::Value> updates);

  /// Returns the ref through which the kernel writes `value`, or null if it does not write it.
  mlir::Value writeRef(mlir::Value value) const { return writeRefs.lookup(value); }
  /// Returns the ref through which the kernel reads `value`, adding an argument at the first call.
  /// In a kernel with groups, the ref points at the group's own part of `value`. `value` is in
  /// memory, or is a reshape of such a value.
  mlir::Value readRef(mlir::Value value) { return readRef(value, /*isWhole=*/false); }
  /// As `readRef`, but the ref points at the top of `value` in every group.
  mlir::Value wholeRef(mlir::Value value) { return readRef(value, /*isWhole=*/groups != nullptr); }
  /// Adds a size argument, to which each launch passes `extent`.
  mlir::Value addSize(step::ExtentAttr extent);

  /// Returns the window that puts the kernel's columns at `offset` in `matrix`, or null if the
  /// kernel covers `matrix` exactly.
  mlir::DenseI64ArrayAttr windowIn(mlir::Value matrix, int64_t offset);
  /// Returns the window of a root's piece in its concat, or null if the root takes no piece.
  mlir::DenseI64ArrayAttr windowOf(const FusionRoot &root);

  /// Records that `element` is the current element of `matrix`.
  void define(mlir::Value matrix, mlir::Value element) { elements[matrix] = element; }
  /// Returns the current element of `matrix`, which must be defined, in the matrix's own type.
  mlir::Value element(mlir::Value matrix) const { return elements.at(matrix); }
  /// Returns that element as f32, or as i1 for a mask.
  mlir::Value widened(mlir::Value matrix);

  OutlinedKernel finish() &&;

  /// `uniform` inserts what runs once, and `each` what runs for each element.
  mlir::ImplicitLocOpBuilder uniform, each;

private:
  mlir::Value readRef(mlir::Value value, bool isWhole);
  mlir::Value addRef(mlir::Value value, bool isWhole);

  const TargetTraits &target;
  const mlir::Value domain, groups;
  const int64_t columns;
  /// The three numbers of each ref's `GroupStrides`.
  llvm::SmallVector<int64_t> strides;
  OutlinedKernel outlined;
  llvm::DenseMap<mlir::Value, mlir::Value> writeRefs, elements;
  /// By the storage, the width that it is read with, and whether the ref is whole.
  llvm::DenseMap<std::tuple<mlir::Value, int64_t, int>, mlir::Value> readRefs;
};

} // namespace f8c::compiler
