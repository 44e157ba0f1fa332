#pragma once

#include "dialects/Mlir.h"

namespace f8c::compiler {

/// Replaces `f8.route`, `f8.dispatch` and `f8.combine` by ops of the step dialect, and gives each
/// `f8.grouped_linear` ends that the runtime has checked. The block's types must be flat already.
/// The old ops stay, with no uses but each other.
void flattenRouting(mlir::Block &body);

} // namespace f8c::compiler
