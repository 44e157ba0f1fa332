#pragma once

#include "dialects/Step/Step.h"

namespace f8c::compiler {

/// Rewrites an expanded function, with the same bits, so that splits cost no memory:
///
///   slice(map(a, b))         ->  map(slice(a), slice(b))
///   map(concat(a, b), c)     ->  concat(map(a, slice(c)), map(b, slice(c)))
///
/// Afterwards only kernels read views, and only a repeat may be of another view, a repeat.
void arrangeViews(mlir::func::FuncOp function);

} // namespace f8c::compiler
