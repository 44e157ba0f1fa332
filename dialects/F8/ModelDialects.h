#pragma once

#include "dialects/Mlir.h"

namespace f8c::f8 {

/// Registers the dialects that a model is written in: f8, func, arith and math.
void registerModelDialects(mlir::DialectRegistry &registry);

} // namespace f8c::f8
