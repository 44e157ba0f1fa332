#pragma once

/// Groups of rows, which ops treat as matrices of their own. lib/numerics/GroupLayout.h has the
/// idea behind their layout.
///
/// An op with groups takes them as its last operand, a `tensor<Exi32>`. Its types are those that it
/// would have if one group had all the rows, and `stridesOf` says what memory it really takes.

#include "dialects/Step/Step.h"
#include "lib/numerics/GroupLayout.h"

namespace f8c::step {

/// Returns the groups of an op that is no view, or null if it has none.
mlir::Value groupsOf(mlir::Operation *op);
int64_t countOf(mlir::Value groups);
/// Returns whether the groups have a table of ends in memory, and so any sizes.
bool isRagged(mlir::Value groups);

/// Returns the layout of a value of which each group has its own, or nothing for any other value.
/// A float8 matrix is padded to multiples of `padding`.
std::optional<GroupStrides> stridesOf(mlir::Value value, int64_t padding);
/// Returns the layout of a matrix whose groups of rows follow each other with no gaps.
GroupStrides packedStridesOf(mlir::Value matrix);

} // namespace f8c::step
