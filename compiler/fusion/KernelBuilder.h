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
  mlir::Value readRef(mlir::Value value);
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

  OutlinedKernel finish() && { return std::move(outlined); }

  /// `uniform` inserts what runs once, and `each` what runs for each element.
  mlir::ImplicitLocOpBuilder uniform, each;

private:
  mlir::Value addRef(mlir::Value value);

  const TargetTraits &target;
  const int64_t columns;
  OutlinedKernel outlined;
  llvm::DenseMap<mlir::Value, mlir::Value> writeRefs, readRefs, elements;
};

} // namespace f8c::compiler
