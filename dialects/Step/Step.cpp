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
  addAttributes<ExtentAttr, OriginAttr, ScalesAttr>();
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
  for (Value input : getInputs())
    if ((!hasOneRow(input) && rowsOf(input.getType()) != rowsOf(getType())) ||
        (widthOf(input) != 1 && widthOf(input) != widthOf(*this)))
      return emitOpError() << "expected inputs that spread to " << getType() << ", but got "
                           << input.getType();
  return success();
}

SmallVector<int64_t> ConcatOp::offsets() {
  int64_t next = 0;
  return llvm::map_to_vector(
      getPieces(), [&](Value piece) { return std::exchange(next, next + widthOf(piece)); });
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

RankedTensorType withWidth(Value matrix, int64_t width) {
  auto type = cast<RankedTensorType>(matrix.getType());
  SmallVector<int64_t> shape(type.getShape());
  shape.back() = width;
  return type.clone(shape);
}

ExtentAttr countBlocks(ExtentAttr extent, int64_t size) {
  if (size == 0)
    return ExtentAttr::get(extent.getContext(), 1, {}, 1);
  return ExtentAttr::get(extent.getContext(), extent.getFactor(), extent.getDims(),
                         extent.getDivisor() * size);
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

Type computeTypeOf(Type tensor) {
  Type element = getElementTypeOrSelf(tensor);
  return isa<FloatType>(element) ? Float32Type::get(tensor.getContext()) : element;
}

bool isView(Operation *op) { return isa_and_present<SliceOp, RepeatOp, ReduceRepeatsOp>(op); }

bool readsMemory(Operation *user) {
  return isView(user) || isa<GemmOp, ProbeOp, YieldOp, func::ReturnOp>(user);
}

Value storageOf(Value value) {
  while (isView(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

bool isInBackward(Operation *op) { return op->getParentOfType<BackwardOp>() != nullptr; }

BackwardOp getBackward(func::FuncOp function) {
  return dyn_cast_or_null<BackwardOp>(function.front().getTerminator()->getPrevNode());
}

SmallVector<Operation *> opsOf(func::FuncOp function) {
  SmallVector<Operation *> ops = llvm::to_vector(llvm::make_pointer_range(function.front()));
  if (BackwardOp backward = getBackward(function))
    llvm::append_range(ops, llvm::make_pointer_range(*backward.getBody()));
  return ops;
}

} // namespace f8c::step
