#pragma once

/// The plan dialect: buffers, and the ordered steps that read and write them. It is the compiler's
/// last form, from which the artifact's plan is exported. The runtime decides where each buffer
/// lies and which values are recomputed.

#include "dialects/Step/Step.h"

#include "dialects/Plan/PlanDialect.h.inc"
#include "dialects/Plan/PlanEnums.h.inc"

#include "dialects/Plan/Interfaces.h.inc"

#define GET_OP_CLASSES
#include "dialects/Plan/PlanOps.h.inc"

namespace f8c::plan {

/// Returns the buffer that a step's operand is, or that it is a chunk of.
BufferOp bufferBehind(mlir::Value operand);

} // namespace f8c::plan
