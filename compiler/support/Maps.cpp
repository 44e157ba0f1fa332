#include "compiler/support/Maps.h"

#include "compiler/support/IRUtils.h"

using namespace mlir;

namespace f8c::compiler {

MapBuilder::MapBuilder(OpBuilder &builder, Location loc, const Twine &name, Type type)
    : map(step::MapOp::create(builder, loc, type, name.str(), {})),
      body(ImplicitLocOpBuilder::atBlockEnd(loc, &map.getRegion().emplaceBlock())) {}

FloatExpr MapBuilder::element(Value tensor) {
  const size_t index = llvm::find(map.getInputs(), tensor) - map.getInputs().begin();
  if (index == map.getInputs().size()) {
    map.getInputsMutable().append(tensor);
    map.getBody()->addArgument(step::computeTypeOf(tensor.getType()), body.getLoc());
  }
  return {body, map.getBody()->getArgument(index)};
}

FloatExpr MapBuilder::constant(TypedAttr value) {
  return {body, arith::ConstantOp::create(body, value)};
}
FloatExpr MapBuilder::constant(float value) { return constant(body.getF32FloatAttr(value)); }

step::MapOp MapBuilder::finish(FloatExpr result, bool transient) {
  Block &block = *map.getBody();
  step::YieldOp::create(body, Value(result));
  eraseUnused(block);
  for (const unsigned index : llvm::reverse(llvm::seq(block.getNumArguments())))
    if (block.getArgument(index).use_empty()) {
      block.eraseArgument(index);
      map.getInputsMutable().erase(index);
    }
  // A target may use its fast `exp` where rounding the result to 16 bits dwarfs that one's error.
  if (getElementTypeOrSelf(map.getType()).getIntOrFloatBitWidth() == 16 && !transient)
    for (math::ExpOp exp : block.getOps<math::ExpOp>())
      exp.setFastmath(arith::FastMathFlags::afn);
  map.setTransient(transient || map.getInputs().empty() || !Value(result).getType().isF32());
  return map;
}

RankedTensorType withElement(Value tensor, Type element) {
  return cast<RankedTensorType>(tensor.getType()).clone(element);
}

Value buildConvert(OpBuilder &builder, Location loc, Value value, Type type) {
  if (value.getType() == type)
    return value;
  MapBuilder map(builder, loc, "convert", type);
  return map.finish(map.element(value));
}

Value buildCopy(OpBuilder &builder, Location loc, Value value) {
  MapBuilder map(builder, loc, "copy", value.getType());
  return map.finish(map.element(value));
}

Value buildZeros(OpBuilder &builder, Location loc, Type type) {
  MapBuilder map(builder, loc, "zeros", type);
  return map.finish(map.constant(0.0F));
}

Value buildAdd(OpBuilder &builder, Location loc, Value a, Value b) {
  MapBuilder map(builder, loc, "addf",
                 a.getType() == b.getType() ? a.getType() : withElement(a, builder.getF32Type()));
  const FloatExpr first = map.element(a);
  return map.finish(first + map.element(b));
}

Value buildRowSum(OpBuilder &builder, Location loc, Value matrix) {
  return step::RowReduceOp::create(builder, loc,
                                   step::withWidth(matrix, 1).clone(builder.getF32Type()), matrix,
                                   /*amax=*/false, /*max=*/false);
}

Value buildSumTo(OpBuilder &builder, Location loc, Value matrix, Type type, int64_t bandRows) {
  if (step::columnsOf(type) != step::columnsOf(matrix.getType()))
    matrix = buildRowSum(builder, loc, matrix);
  if (step::rowsOf(matrix.getType()) == step::rowsOf(type))
    return buildConvert(builder, loc, matrix, type);
  return buildColumnSums(builder, loc, matrix, /*groups=*/nullptr, type, bandRows);
}

Value buildColumnSums(OpBuilder &builder, Location loc, Value matrix, Value groups, Type type,
                      int64_t bandRows) {
  Type bands = step::getMatrix(step::countBlocks(step::rowsOf(matrix.getType()), bandRows),
                               step::columnsOf(type), builder.getF32Type());
  Value partial = step::ColumnSumOp::create(builder, loc, bands, matrix, groups,
                                            builder.getI64IntegerAttr(bandRows));
  return step::ColumnSumOp::create(builder, loc, type, partial, groups, IntegerAttr());
}

} // namespace f8c::compiler
