#pragma once

#include "dialects/F8/F8.h"

#include "dialects/Step/StepDialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "dialects/Step/StepAttributes.h.inc"

#define GET_OP_CLASSES
#include "dialects/Step/StepOps.h.inc"

namespace f8c::step {

/// Attributes of a flattened function's arguments and results: the shape that the caller sees, in
/// which -1 - i stands for dynamic dimension i; that an argument is a parameter; that its
/// gradient is f32; that a result takes no gradient.
constexpr llvm::StringLiteral shapeAttr = "step.shape", parameterAttr = "step.parameter",
                              f32GradientAttr = "step.f32_gradient", noGradAttr = "step.no_grad";
/// An attribute of a flattened function: the `derived` dimensions of its plan, three numbers each.
constexpr llvm::StringLiteral derivedDimsAttr = "step.derived_dims";

ExtentAttr rowsOf(mlir::Type type);
ExtentAttr columnsOf(mlir::Type type);
/// The columns of a wide matrix, which are always static.
int64_t widthOf(mlir::Value matrix);
bool hasOneRow(mlir::Value matrix);
/// Whether the two have the same rows and columns, whatever their ranks and elements.
bool haveSameSize(mlir::Value a, mlir::Value b);
/// `matrix`'s type with other columns.
mlir::RankedTensorType withWidth(mlir::Value matrix, int64_t width);
/// How many blocks of `size` cover `extent`; one if `size` is 0.
ExtentAttr countBlocks(ExtentAttr extent, int64_t size);
/// At most one of the extents may be dynamic.
mlir::RankedTensorType getMatrix(ExtentAttr rows, ExtentAttr columns, mlir::Type element);

/// The type in which a map's block sees an element of `tensor`.
mlir::Type computeTypeOf(mlir::Type tensor);

/// A view is never computed: kernels load it from the memory of its operand.
bool isView(mlir::Operation *op);
/// A GEMM, a probe, a view and the caller cannot take a value from a kernel's registers.
bool readsMemory(mlir::Operation *user);
/// The value whose memory holds `value`.
mlir::Value storageOf(mlir::Value value);

bool isInBackward(mlir::Operation *op);
/// Null before differentiation.
BackwardOp getBackward(mlir::func::FuncOp function);
/// Those of the forward pass, then those of the backward pass.
llvm::SmallVector<mlir::Operation *> opsOf(mlir::func::FuncOp function);

} // namespace f8c::step
