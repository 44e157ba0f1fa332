#include "dialects/Step/Matrix.h"

#include "lib/support/Limits.h"

#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;

namespace f8c::step {
namespace {

/// `fromEnd` is 1 for the columns and 2 for the rows.
ExtentAttr extentOf(Type type, int64_t fromEnd) {
  auto tensor = cast<RankedTensorType>(type);
  const int64_t axis = tensor.getRank() - fromEnd;
  if (axis >= 0 && tensor.isDynamicDim(axis))
    return cast<ExtentAttr>(tensor.getEncoding());
  return getStaticExtent(type.getContext(), axis < 0 ? 1 : tensor.getDimSize(axis));
}

} // namespace

bool isMatrix(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || tensor.getRank() > 2)
    return false;
  if (tensor.hasStaticShape())
    return !tensor.getEncoding();
  auto extent = dyn_cast_if_present<ExtentAttr>(tensor.getEncoding());
  return tensor.getRank() == 2 && tensor.getNumDynamicDims() == 1 && extent &&
         !extent.getDims().empty();
}

bool hasStaticWidth(Type matrix) {
  const ArrayRef<int64_t> shape = cast<RankedTensorType>(matrix).getShape();
  return shape.empty() || (shape.back() >= 1 && shape.back() <= maxColumns);
}

ExtentAttr rowsOf(Type type) { return extentOf(type, 2); }
ExtentAttr columnsOf(Type type) { return extentOf(type, 1); }

int64_t widthOf(Value matrix) { return columnsOf(matrix.getType()).getFactor(); }

bool hasOneRow(Value matrix) {
  ExtentAttr rows = rowsOf(matrix.getType());
  return rows.getDims().empty() && rows.getFactor() == 1;
}

bool haveSameSize(Value a, Value b) {
  return rowsOf(a.getType()) == rowsOf(b.getType()) &&
         columnsOf(a.getType()) == columnsOf(b.getType());
}

ExtentAttr getStaticExtent(MLIRContext *context, int64_t size) {
  return ExtentAttr::get(context, size, {}, 1);
}

ExtentAttr countBlocks(ExtentAttr extent, int64_t size) {
  if (size == 0)
    return getStaticExtent(extent.getContext(), 1);
  // Any divisor that large leaves one block.
  const int64_t divisor = llvm::checkedMul(extent.getDivisor(), size).value_or(INT64_MAX);
  return ExtentAttr::get(extent.getContext(), extent.getFactor(), extent.getDims(), divisor);
}

ExtentAttr multiply(ExtentAttr extent, int64_t factor) {
  return ExtentAttr::get(extent.getContext(),
                         llvm::checkedMul(extent.getFactor(), factor).value_or(INT64_MAX),
                         extent.getDims(), extent.getDivisor());
}

RankedTensorType getMatrix(ExtentAttr rows, ExtentAttr columns, Type element) {
  Attribute encoding;
  auto sizeOf = [&](ExtentAttr extent) {
    if (extent.getDims().empty())
      return llvm::divideCeilSigned(extent.getFactor(), extent.getDivisor());
    encoding = extent;
    return ShapedType::kDynamic;
  };
  const std::array shape = {sizeOf(rows), sizeOf(columns)};
  return RankedTensorType::get(shape, element, encoding);
}

RankedTensorType withWidth(Value matrix, int64_t width) {
  auto type = cast<RankedTensorType>(matrix.getType());
  SmallVector<int64_t> shape(type.getShape().drop_back(type.getRank() > 0 ? 1 : 0));
  shape.push_back(width);
  return type.clone(shape);
}

Type computeTypeOf(Type tensor) {
  Type element = getElementTypeOrSelf(tensor);
  return isa<FloatType>(element) ? Float32Type::get(tensor.getContext()) : element;
}

} // namespace f8c::step
