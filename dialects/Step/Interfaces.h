#pragma once

/// The traits and interfaces through which passes see ops. Interfaces.td documents each method.

#include "dialects/Mlir.h"

#include <array>
#include <optional>

namespace f8c::step {

/// Marks an op that is never computed: kernels load its elements from its first operand's memory.
template <typename Op>
class View : public mlir::OpTrait::TraitBase<Op, View> {};

/// Marks an op that the runtime performs between kernels, with all of its operands in memory.
template <typename Op>
class RuntimeCall : public mlir::OpTrait::TraitBase<Op, RuntimeCall> {};

/// The arguments of a kernel's entry point, in order.
struct Signature {
  /// The element types of the buffers that the kernel writes, and of those that it only reads.
  llvm::SmallVector<mlir::Type> writes, reads;
  /// The number of i64 sizes that follow the buffers.
  size_t sizes = 0;
};

} // namespace f8c::step

#include "dialects/Step/Interfaces.h.inc"
