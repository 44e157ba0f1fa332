#include "dialects/Step/Step.h"

#include "dialects/Step/StepDialect.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "dialects/Step/StepAttributes.cpp.inc"

#define GET_OP_CLASSES
#include "dialects/Step/StepOps.cpp.inc"

using namespace mlir;

namespace f8c::step {
namespace {

/// `fromEnd` is 1 for the columns and 2 for the rows.
ExtentAttr extentOf(Type type, int64_t fromEnd) {
  auto tensor = cast<RankedTensorType>(type);
  const int64_t axis = tensor.getRank() - fromEnd;
  if (axis >= 0 && tensor.isDynamicDim(axis))
    return cast<ExtentAttr>(tensor.getEncoding());
  return ExtentAttr::get(type.getContext(), axis < 0 ? 1 : tensor.getDimSize(axis), {}, 1);
}

} // namespace

void StepDialect::initialize() {
  addAttributes<ExtentAttr>();
  addOperations<
#define GET_OP_LIST
#include "dialects/Step/StepOps.cpp.inc"
      >();
}

Attribute ExtentAttr::parse(AsmParser &parser, Type) {
  int64_t factor = 1, divisor = 1;
  SmallVector<unsigned> dims;
  if (parser.parseLess())
    return {};
  do {
    StringRef name;
    if (failed(parser.parseOptionalKeyword(&name))) {
      if (parser.parseInteger(factor))
        return {};
    } else if (!name.consume_front("d") || name.getAsInteger(10, dims.emplace_back())) {
      parser.emitError(parser.getNameLoc(), "expected a number, or a dimension such as d0");
      return {};
    }
  } while (succeeded(parser.parseOptionalStar()));
  if ((succeeded(parser.parseOptionalKeyword("ceildiv")) && parser.parseInteger(divisor)) ||
      parser.parseGreater())
    return {};
  return get(parser.getContext(), factor, dims, divisor);
}

void ExtentAttr::print(AsmPrinter &printer) const {
  llvm::ListSeparator times(" * ");
  raw_ostream &os = printer.getStream() << "<";
  for (const unsigned dim : getDims())
    os << times << "d" << dim;
  if (getFactor() != 1 || getDims().empty())
    os << times << getFactor();
  if (getDivisor() != 1)
    os << " ceildiv " << getDivisor();
  os << ">";
}

LogicalResult MapOp::verifyRegions() {
  const SmallVector<Type> expected = llvm::map_to_vector(getInputs().getTypes(), computeTypeOf);
  if (!llvm::equal(getBody()->getArgumentTypes(), expected) ||
      !llvm::equal(getBody()->getTerminator()->getOperandTypes(),
                   ArrayRef(computeTypeOf(getType()))))
    return emitOpError(
        "expected its block to take and yield f32 for each float, and i1 for a mask");
  for (Type input : getInputs().getTypes())
    if (rowsOf(input) != rowsOf(getType()) || columnsOf(input) != columnsOf(getType()))
      return emitOpError() << "expected inputs as large as " << getType() << ", but got " << input;
  return success();
}

ExtentAttr rowsOf(Type type) { return extentOf(type, 2); }
ExtentAttr columnsOf(Type type) { return extentOf(type, 1); }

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

Type computeTypeOf(Type tensor) {
  Type element = getElementTypeOrSelf(tensor);
  return isa<FloatType>(element) ? Float32Type::get(tensor.getContext()) : element;
}

bool isInBackward(Operation *op) { return op->getParentOfType<BackwardOp>() != nullptr; }

BackwardOp getBackward(func::FuncOp function) {
  return dyn_cast_or_null<BackwardOp>(function.front().getTerminator()->getPrevNode());
}

} // namespace f8c::step
