#pragma once

#include "dialects/Mlir.h"

namespace f8c::compiler {

/// Moves each reshape that joins narrow rows towards its sources, so that the ops before it run
/// over the joined rows, in the kernels of the ops after it.
///
/// A joined row holds several narrow ones, such as the heads of a token. So what was a whole row is
/// now a segment of one, and each op changes accordingly:
///
///   slice, repeat, broadcast   ->  a `step.shuffle` of the memory that is loaded
///   concat                     ->  a choice among the pieces, by a `step.column_mask`
///   row sum                    ->  `step.segment_sum`
///   column sum                 ->  that of the joined rows, and then a sum over the segments
///
/// For example, with two heads of 4 columns, `concat(-x[2:4], x[0:2])` of each head becomes:
///
///   %s = step.shuffle %x [2, 3, 0, 1] stride 4
///   %m = step.column_mask [true, true, false, false]
///   %y = select(%m, -%s, %s)
///
/// Each piece needs only half of that shuffle, and the two halves are merged into one load. Where
/// no rule applies, the narrow value is stored and then viewed. Only the order of sums changes.
void sinkReshapes(mlir::func::FuncOp function);

} // namespace f8c::compiler
