#pragma once

/// Tensor types as matrices, whose rows and columns are extents.

#include "dialects/Mlir.h"

#define GET_ATTRDEF_CLASSES
#include "dialects/Step/StepAttributes.h.inc"

namespace f8c::step {

/// Returns whether `type` is a tensor of rank 2 at most that is either static, or of rank 2 with
/// one dynamic dimension and that dimension's extent as its encoding. The functions below take only
/// such types.
bool isMatrix(mlir::Type type);
/// Returns whether a matrix has a static number of columns, from 1 to `maxColumns`.
bool hasStaticWidth(mlir::Type matrix);

ExtentAttr rowsOf(mlir::Type type);
ExtentAttr columnsOf(mlir::Type type);
/// Returns the columns of a matrix that has a static width.
int64_t widthOf(mlir::Value matrix);
bool hasOneRow(mlir::Value matrix);
/// Returns whether the two have the same rows and columns, whatever their ranks and elements.
bool haveSameSize(mlir::Value a, mlir::Value b);

ExtentAttr getStaticExtent(mlir::MLIRContext *context, int64_t size);
/// Returns how many blocks of `size` cover `extent`: one if `size` is 0.
ExtentAttr countBlocks(ExtentAttr extent, int64_t size);

/// Returns `extent` times `factor`. `extent` must have no divisor.
ExtentAttr multiply(ExtentAttr extent, int64_t factor);

/// Returns a type of rank 2. At most one of the extents may be dynamic.
mlir::RankedTensorType getMatrix(ExtentAttr rows, ExtentAttr columns, mlir::Type element);
/// Returns the type of `matrix` with `width` columns.
mlir::RankedTensorType withWidth(mlir::Value matrix, int64_t width);
/// Returns the type in which a map's block sees an element of `tensor`: f32, or i1 for a mask.
mlir::Type computeTypeOf(mlir::Type tensor);

} // namespace f8c::step
