#include "dialects/F8/IdleKeys.h"
#include "dialects/F8/Recipe.h"
#include "dialects/F8/Syntax.h"

#include "dialects/F8/F8Dialect.cpp.inc"

#include "dialects/F8/Interfaces.cpp.inc"
#define GET_OP_CLASSES
#include "dialects/F8/F8Ops.cpp.inc"

using namespace mlir;

namespace f8c::f8 {
namespace {

LogicalResult verifyName(Operation *op, NamedAttribute attribute) {
  if (isa<StringAttr>(attribute.getValue()))
    return success();
  return op->emitError() << "expected " << nameAttr << " to be a string, but got "
                         << attribute.getValue();
}

template <typename Norm>
LogicalResult verifyNorm(Norm norm) {
  RankedTensorType input = norm.getInput().getType();
  if (failed(expectLastDimension(norm, input)))
    return failure();
  if (const double eps = norm.getEps().convertToDouble();
      !(eps >= 0 && eps <= std::numeric_limits<float>::max()))
    return norm.emitOpError() << "expected eps to be a finite f32 and not negative, but got "
                              << eps;
  if (norm.getAffine().size() > 2)
    return norm.emitOpError() << "expected at most an input, a gain and a shift, but got "
                              << norm->getNumOperands() << " operands";
  for (const auto [type, name] :
       llvm::zip(norm.getAffine().getTypes(), std::array{"the gain", "the shift"}))
    if (failed(
            expectType(norm, name, cast<ShapedType>(type).clone({input.getShape().back()}), type)))
      return failure();
  return expectType(norm, "the result", norm.getType().clone(input.getShape()), norm.getType());
}

/// `matrix` is the shape of one matrix of the weight, and `experts` the dimensions before it.
LogicalResult verifyLinear(LinearOpInterface op, SmallVector<int64_t> experts,
                           ArrayRef<int64_t> matrix) {
  auto input = cast<RankedTensorType>(op.getInput().getType()),
       result = cast<RankedTensorType>(op->getResultTypes()[0]);
  const int64_t out = matrix[op.getTransposed() ? 1 : 0], in = matrix[op.getTransposed() ? 0 : 1];
  if (input.getRank() == 0 || input.getShape().back() != in)
    return op.emitOpError() << "expected the input's last dimension to be " << in << " for weight "
                            << op.getWeight().getType() << ", but got " << input;
  experts.push_back(out);
  if (Value bias = op.getBias();
      bias && failed(expectType(op, "the bias", cast<ShapedType>(bias.getType()).clone(experts),
                                bias.getType())))
    return failure();

  SmallVector<int64_t> shape(input.getShape());
  shape.back() = out;
  if (failed(expectType(op, "the result", result.clone(shape), result)))
    return failure();
  Type written = resolveGemm(op.getRecipeOrDefault(), GemmKind::Output).dtype;
  return written ? expectType(op, "the dtype of gemm_output", result.getElementType(), written)
                 : success();
}

bool hasOneElement(RankedTensorType type) {
  return llvm::all_of(type.getShape(), [](int64_t size) { return size == 1; });
}

/// Returns the size of the blocks of which `count` cover `size`, with 0 for all.
std::optional<int64_t> findBlockSide(int64_t size, int64_t count) {
  if (count == 1 || count == size)
    return count == 1 ? 0 : 1;
  for (const int64_t side : {128, 32})
    if (ShapedType::isStatic(size) && count == llvm::divideCeilSigned(size, side))
      return side;
  return std::nullopt;
}

/// Returns the rows and columns of `codes`, of rank 2 or more, that share an element of `scale`.
std::optional<std::array<int64_t, 2>> findBlock(RankedTensorType codes, RankedTensorType scale) {
  const ArrayRef<int64_t> sizes = codes.getShape(), counts = scale.getShape();
  if (hasOneElement(scale))
    return {{0, 0}};
  if (sizes.size() == 2 && counts.size() == 1 && scale.hasStaticShape() && counts[0] == sizes[0])
    return {{1, 0}};
  if (counts.size() != sizes.size() ||
      (sizes.size() > 2 && counts.drop_back() != sizes.drop_back()))
    return std::nullopt;
  const std::optional<int64_t> rows = sizes.size() > 2 ? 1 : findBlockSide(sizes[0], counts[0]),
                               columns = findBlockSide(sizes.back(), counts.back());
  if (!rows || !columns)
    return std::nullopt;
  return {{*rows, *columns}};
}

} // namespace

LogicalResult expectType(Operation *op, const Twine &what, Type expected, Type got) {
  if (got == expected)
    return success();
  return op->emitOpError() << "expected " << what << " to be " << expected << ", but got " << got;
}

LogicalResult expectLastDimension(Operation *op, RankedTensorType input) {
  if (input.getRank() > 0 && ShapedType::isStatic(input.getShape().back()))
    return success();
  return op->emitOpError() << "expected an input with a static last dimension, but got " << input;
}

bool isInModel(Operation *op) {
  auto module = op->getParentOfType<ModuleOp>();
  return !module || !module->hasAttr(phaseAttr);
}

bool isWide(Type type) { return isa<BFloat16Type, Float16Type, Float32Type>(type); }
bool isFloat8(Type type) { return isa<Float8E4M3FNType, Float8E5M2Type>(type); }

bool isIndex(Type type) { return type.isSignlessInteger(32) || type.isSignlessInteger(64); }

LogicalResult verifyNoUnknownAttributes(Operation *op) {
  if (op->getDiscardableAttrs().empty())
    return success();
  InFlightDiagnostic error = op->emitOpError("expected ");
  const ArrayRef<StringAttr> known = op->getName().getAttributeNames();
  if (known.empty())
    error << "no attribute";
  llvm::interleave(
      known, [&](StringAttr name) { error << "'" << name.getValue() << "'"; },
      [&] { error << " or "; });
  return error << ", but got '" << op->getDiscardableAttrs().begin()->getName().getValue() << "'";
}

LogicalResult refuseAttribute(Location loc, StringRef name) {
  return emitError(loc) << "the attribute '" << name << "' has no meaning here; f8c reads "
                        << recipeAttr << " on a function or module, and " << nameAttr << " and "
                        << frozenAttr << " on an argument or result";
}

LogicalResult F8Dialect::verifyOperationAttribute(Operation *op, NamedAttribute attribute) {
  // `NoUnknownAttributes` gives f8's own ops a better error, which lists their attributes.
  if (op->getDialect() == this)
    return success();
  if (attribute.getName() == phaseAttr && isa<ModuleOp>(op) &&
      isa<StringAttr>(attribute.getValue()))
    return success();
  if (attribute.getName() != recipeAttr || !isa<ModuleOp, func::FuncOp>(op))
    return refuseAttribute(op->getLoc(), attribute.getName());
  if (isa<RecipeAttr>(attribute.getValue()))
    return success();
  return emitError(op->getLoc()) << "expected " << recipeAttr
                                 << " to be a recipe such as #f8.recipe<rowwise>, but got "
                                 << attribute.getValue();
}

/// `port` is "an argument" or "a result".
static LogicalResult verifyPortAttribute(Operation *op, NamedAttribute attribute, StringRef port) {
  if (attribute.getName() == nameAttr)
    return verifyName(op, attribute);
  if (attribute.getName() != frozenAttr)
    return op->emitError() << "expected " << nameAttr << " or " << frozenAttr << " on " << port
                           << ", but got " << attribute.getName().getValue();
  if (!isa<UnitAttr>(attribute.getValue()))
    return op->emitError() << "expected " << frozenAttr << " to have no value, but got "
                           << attribute.getValue();
  return success();
}

LogicalResult F8Dialect::verifyRegionArgAttribute(Operation *op, unsigned, unsigned,
                                                  NamedAttribute attribute) {
  return verifyPortAttribute(op, attribute, "an argument");
}

LogicalResult F8Dialect::verifyRegionResultAttribute(Operation *op, unsigned, unsigned,
                                                     NamedAttribute attribute) {
  return verifyPortAttribute(op, attribute, "a result");
}

LogicalResult ParamOp::verify() {
  if (!getType().hasStaticShape())
    return emitOpError() << "expected a static shape, but got " << getType();
  if (isFloat8(getType().getElementType()) && !getFrozen())
    return emitOpError("expected a float8 parameter to be {frozen}; to train it, give it a wider "
                       "type, which the recipe casts");
  return success();
}

RecipeAttr recipeOrDefault(Operation *op, RecipeAttr own) {
  for (Operation *outer = op->getParentOp(); outer && !own; outer = outer->getParentOp())
    own = outer->getAttrOfType<RecipeAttr>(recipeAttr);
  return own ? own : getPreset(op->getContext(), Preset::Tensorwise);
}

LogicalResult LinearOp::verify() {
  RankedTensorType weight = getWeight().getType();
  if (weight.getRank() != 2 || !weight.hasStaticShape())
    return emitOpError() << "expected the weight to be a static "
                         << (getTransposed() ? "[in, out]" : "[out, in]") << " matrix, but got "
                         << weight;
  return verifyLinear(*this, {}, weight.getShape());
}

Value GroupedLinearOp::getGroups() { return getEnds(); }

LogicalResult GroupedLinearOp::verify() {
  if (failed(verifyEnds(*this, getEnds().getType())))
    return failure();
  const int64_t count = getEnds().getType().getDimSize(0);
  RankedTensorType weight = getWeight().getType();
  SmallVector<int64_t> shape(weight.getShape());
  // Later phases have the experts' matrices one below the other.
  if (!isInModel(*this) && shape.size() == 2 && shape[0] % count == 0)
    shape = {count, shape[0] / count, shape[1]};
  if (shape.size() != 3 || !weight.hasStaticShape() || shape[0] != count)
    return emitOpError() << "expected the weight to be a static [" << count
                         << (getTransposed() ? ", in, out]" : ", out, in]") << " for " << count
                         << " ends, but got " << weight;
  return verifyLinear(*this, {count}, ArrayRef(shape).drop_front());
}

LogicalResult QuantizeOp::verify() {
  RankedTensorType input = getInput().getType();
  if (input.getRank() != 2)
    return emitOpError() << "expected an input of rank 2, but got " << input;
  // Warn only in a model, since each later phase verifies the op again.
  if (isInModel(*this))
    warnOfIdleKeys(getCastAttr(), getLoc());
  const Cast cast = resolveCast(getContext(), getCastAttr());
  if (getAmax() && !hasOneElement(getAmax().getType()))
    return emitOpError() << "expected the amax to be one element, but got " << getAmax().getType();
  if (getAmax() && cast.granularity != Granularity::Tensor)
    return emitOpError()
           << "expected tensor granularity for a cast that is given its amax, but got "
           << stringifyEnum(cast.granularity);
  Type scale = getScale().getType().clone(scaleShape(input, cast.granularity),
                                          Float32Type::get(getContext()));
  return success(
      succeeded(verifyCast([&] { return emitOpError(); }, cast, "the cast")) &&
      succeeded(expectType(*this, "the result", input.clone(cast.dtype), getResult().getType())) &&
      succeeded(expectType(*this, "the scale", scale, getScale().getType())));
}

LogicalResult DequantizeOp::verify() {
  RankedTensorType codes = getInput().getType();
  if (codes.getRank() < 2)
    return emitOpError() << "expected an input of rank 2 or more, but got " << codes;
  if (failed(expectLastDimension(*this, codes)))
    return failure();
  if (!findBlock(codes, getScale().getType()))
    return emitOpError() << "expected a scale for the tensor, or for each row, column or block of "
                         << "128 x 128, 1 x 128 or 1 x 32 of " << codes << ", but got "
                         << getScale().getType();
  return expectType(*this, "the result", codes.clone(getType().getElementType()), getType());
}

std::array<int64_t, 2> DequantizeOp::getBlock() {
  return findBlock(getInput().getType(), getScale().getType()).value_or(std::array<int64_t, 2>());
}

LogicalResult GeluOp::verify() {
  if (getApproximate() == "none" || getApproximate() == "tanh")
    return success();
  return emitOpError() << R"(expected approximate to be "none" or "tanh", but got )"
                       << getApproximateAttr();
}

LogicalResult RmsNormOp::verify() { return verifyNorm(*this); }
LogicalResult LayerNormOp::verify() { return verifyNorm(*this); }

LogicalResult BroadcastOp::verify() {
  RankedTensorType like = getLike().getType();
  if (auto input = dyn_cast<RankedTensorType>(getInput().getType())) {
    if (input.getRank() > like.getRank())
      return emitOpError() << "expected a rank of at most that of " << like << ", but got "
                           << input;
    for (const auto [axis, from, to] :
         llvm::enumerate(input.getShape(), like.getShape().take_back(input.getRank())))
      if (from != 1 && from != to)
        return emitOpError() << "expected dimension " << axis << " of " << input
                             << " to be 1 or to match " << like;
  }
  return expectType(*this, "the result", like, getType());
}

} // namespace f8c::f8
