#pragma once

#include "dialects/F8/F8.h"

#include "dialects/Step/StepDialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "dialects/Step/StepAttributes.h.inc"

#define GET_OP_CLASSES
#include "dialects/Step/StepOps.h.inc"

namespace f8c::step {

/// Attributes of a flattened function's arguments and results: the shape that the caller sees, in
/// which -1 - i stands for dynamic dimension i; that an argument is a parameter; that a result
/// takes no gradient.
constexpr llvm::StringLiteral shapeAttr = "step.shape", parameterAttr = "step.parameter",
                              noGradAttr = "step.no_grad";

/// The rows that one partial column sum covers, which is the height of a tile on every target.
constexpr int64_t bandRows = 128;

ExtentAttr rowsOf(mlir::Type type);
ExtentAttr columnsOf(mlir::Type type);
/// At most one of the extents may be dynamic.
mlir::RankedTensorType getMatrix(ExtentAttr rows, ExtentAttr columns, mlir::Type element);

/// The type in which a map's block sees an element of `tensor`.
mlir::Type computeTypeOf(mlir::Type tensor);

bool isInBackward(mlir::Operation *op);
/// Null before differentiation.
BackwardOp getBackward(mlir::func::FuncOp function);

} // namespace f8c::step
