#pragma once

#include "dialects/Step/Step.h"

namespace f8c::compiler {

/// Moves slices towards their sources and concats towards their users, so that neither is
/// materialized. The results are bit-identical.
///
///   slice(map(a, b))         ->  map(slice(a), slice(b))
///   map(concat(a, b), c)     ->  concat(map(a, slice(c)), map(b, slice(c)))
///
/// Afterwards each user of a view that `step::canReadView` refuses has a copy.
void arrangeViews(mlir::func::FuncOp function);

/// Returns whether each view of `map` should get its own clone of the maps behind it, instead of
/// reading its stored result.
bool isCheapToClone(step::MapOp map);

} // namespace f8c::compiler
