#pragma once

#include "dialects/Step/Step.h"

namespace f8c::compiler {

/// Moves slices towards their sources and concats towards their users, so that a split and its
/// gradient are not materialized. The results are bit-identical.
///
///   slice(map(a, b))         ->  map(slice(a), slice(b))
///   map(concat(a, b), c)     ->  concat(map(a, slice(c)), map(b, slice(c)))
///
/// Afterwards only kernels read views, except that a repeat may read a repeat. Any other user of a
/// view gets a copy.
void arrangeViews(mlir::func::FuncOp function);

} // namespace f8c::compiler
