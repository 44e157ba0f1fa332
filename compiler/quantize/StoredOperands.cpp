#include "compiler/quantize/StoredOperands.h"

#include "compiler/support/Maps.h"
#include "dialects/Step/Verify.h"

using namespace mlir;

namespace f8c::compiler {
namespace {

/// How a GEMM applies the scales of a stored operand.
struct Fit {
  /// The cast whose results the codes and scales stand for.
  f8::Cast cast;
  bool folds;
};

/// Returns nothing if the scales are finer than a GEMM under `recipe` can apply.
std::optional<Fit> findFit(f8::RecipeAttr recipe, const GemmSide &side) {
  using enum f8::Granularity;
  f8::DequantizeOp stored = side.stored();
  std::array block = stored.getBlock();
  if (side.contractsRows)
    std::ranges::reverse(block);
  f8::Cast cast = resolveCast(recipe, side.use);
  cast.dtype = llvm::cast<FloatType>(getElementTypeOrSelf(stored.getInput()));

  // Any GEMM that takes the recipe's granularity also takes this finer one.
  const f8::Granularity own = cast.granularity;
  const f8::Granularity finer = own == Tensor ? Row : (own == Block128x128 ? Block1x128 : own);
  for (const f8::Granularity granularity : {own, finer})
    if (llvm::all_of_zip(f8::blockOf(granularity), block, step::liesInside)) {
      cast.granularity = granularity;
      cast.powerOfTwo &= stored.getPowerOfTwo();
      return Fit{.cast = cast, .folds = false};
    }
  return block[0] == 0 ? std::optional(Fit{.cast = cast, .folds = true}) : std::nullopt;
}

/// Returns what to do about scales that the recipe cannot apply.
std::string adviceForScales(const GemmSide &side, f8::GemmKind kind) {
  for (const f8::Preset preset : {f8::Preset::Blockwise, f8::Preset::Mxfp8})
    if (findFit(getPreset(side.value.getContext(), preset), side))
      return ("use the recipe " + stringifyEnum(preset)).str();
  std::string advice =
      "no recipe can, so store scales for the tensor, its rows or 128 x 128 blocks";
  if (kind != f8::GemmKind::Output)
    advice += kind == f8::GemmKind::GradInput ? ", or freeze the input" : ", or freeze the weight";
  return advice;
}

/// Returns why a float8 GEMM cannot take the stored `side`, or an empty string.
std::string findObjection(f8::RecipeAttr recipe, f8::GemmKind kind, const GemmSide &side,
                          const GemmSide &other) {
  const std::optional<Fit> fit = findFit(recipe, side);
  if (!fit) {
    const auto [rows, columns] = side.stored().getBlock();
    return ("its scales are for blocks of " + Twine(rows) + " x " + Twine(columns) +
            ", which granularity " + stringifyEnum(resolveCast(recipe, side.use).granularity) +
            " cannot apply there; " + adviceForScales(side, kind))
        .str();
  }
  if (fit->folds && other.stored())
    return "its scales differ along the dimension that is summed over, and the other operand, "
           "which is float8 already, cannot take them; pass one of the two in a wider type";
  if (!fit->folds && fit->cast.granularity == f8::Granularity::Mx32 &&
      !side.stored().getPowerOfTwo())
    return "mx32 scales are powers of two; add {power_of_two} to 'f8.dequantize' if these are, or "
           "use the recipe blockwise";
  Type otherType = other.stored() ? getElementTypeOrSelf(other.stored().getInput())
                                  : resolveCast(recipe, other.use).dtype;
  if (!isa<Float8E5M2Type>(fit->cast.dtype) || !isa<Float8E5M2Type>(otherType))
    return "";
  return "no GEMM takes two f8E5M2 operands; " +
         (other.stored()
              ? "store one as f8E4M3FN"
              : ("add " + stringifyEnum(other.use) + " = <dtype = e4m3> to the recipe").str());
}

bool isStaticMultiple(step::ExtentAttr extent, int64_t of) {
  return of == 1 || (extent.getDims().empty() && extent.getFactor() % of == 0);
}

/// Returns whether the memory of the stored scales is already `layout`.
bool isLaidOut(f8::DequantizeOp stored, const CastTable::Request &request, step::ScalesAttr layout,
               bool isLhs) {
  if (request.cast.granularity == f8::Granularity::Tensor)
    return true;
  RankedTensorType given = stored.getScale().getType();
  if (given.getRank() == 1)
    given = given.clone({given.getDimSize(0), 1});
  if (layout.getTiled() || given != gridOver(request.value, blockOf(request)))
    return false;
  // No GEMM pads the rows of a left operand that has row scales.
  if (layout.getDepth() == 0)
    return isLhs ||
           isStaticMultiple(request.transposed ? step::columnsOf(given) : step::rowsOf(given),
                            layout.getPadding());
  return layout.getByDepth() == request.transposed &&
         isStaticMultiple(step::columnsOf(given), layout.getPadding());
}

} // namespace

LogicalResult checkStoredOperands(Operation *op, f8::RecipeAttr recipe, f8::GemmKind kind,
                                  const std::array<GemmSide, 2> &sides) {
  for (const auto [side, other] : llvm::zip(sides, llvm::reverse(sides))) {
    if (!side.stored())
      continue;
    const std::string objection =
        resolveGemm(recipe, kind).highPrecision
            ? "it runs in high precision; use a recipe in which it is float8, such as tensorwise "
              "or blockwise"
            : findObjection(recipe, kind, side, other);
    if (objection.empty())
      continue;
    InFlightDiagnostic error = emitError(op->getLoc())
                               << stringifyEnum(kind) << " cannot take the float8 "
                               << stringifyEnum(firstUseOf(side.use)) << ": " << objection;
    error.attachNote(side.value.getLoc()) << "it is dequantized here";
    return error;
  }
  return success();
}

CastTable::Results StoredOperands::get(Operation *user, f8::RecipeAttr recipe, const GemmSide &side,
                                       bool isLhs) {
  f8::DequantizeOp stored = side.stored();
  const auto [cast, folds] = findFit(recipe, side).value_or(Fit{});
  const CastTable::Request request{stored.getInput(), cast, side.contractsRows};
  const step::ScalesAttr layout = layoutFor(request, target.scaleOrder);
  Value codes = getCodes(user, request, isLhs), scales = stored.getScale();
  if (folds || !isLaidOut(stored, request, layout, isLhs))
    scales = spread(user, folds ? nullptr : stored, request, layout, storageFor(request, layout));
  return {.matrix = codes, .scale = nullptr, .inverse = scales, .layout = layout};
}

Value StoredOperands::foldInto(Operation *user, f8::RecipeAttr recipe, const GemmSide &side,
                               const GemmSide &other) {
  f8::DequantizeOp stored = other.stored();
  if (!stored || !findFit(recipe, other).value_or(Fit{}).folds)
    return side.value;
  // The factors are one for each step of the sum: the row scales of the operand's transpose.
  const Type type = gridOver(side.value, side.contractsRows ? std::array<int64_t, 2>{1, 0}
                                                            : std::array<int64_t, 2>{0, 1});
  Value factors = stored.getScale();
  if (step::rowsOf(factors.getType()) != step::rowsOf(type) ||
      step::columnsOf(factors.getType()) != step::columnsOf(type)) {
    const CastTable::Request lines{stored.getInput(),
                                   {.dtype = {}, .granularity = f8::Granularity::Row},
                                   !other.contractsRows};
    factors = spread(user, stored, lines, layoutFor(lines, ScaleOrder::Plain), type);
  }
  OpBuilder builder(user);
  MapBuilder map(builder, user->getLoc(), "fold", withElement(side.value, builder.getF32Type()));
  const FloatExpr element = map.element(side.value);
  return map.finish(element * map.element(factors));
}

ImplicitLocOpBuilder StoredOperands::builderFor(Operation *user) const {
  return {user->getLoc(), step::isInBackward(user) ? static_cast<Operation *>(backward) : user};
}

Value StoredOperands::getCodes(Operation *user, const CastTable::Request &request, bool isLhs) {
  Value codes = request.value;
  const bool hasBlocks = f8::blockOf(request.cast.granularity)[1] != 0;
  // A cast's own result may be padded for blocks. Only blocks need a left operand's rows padded.
  const int64_t padding = hasBlocks ? target.blockPadding : target.padding;
  const int64_t multiple = isa<BlockArgument>(codes) ? padding : target.blockPadding;
  if (!request.transposed && isStaticMultiple(step::columnsOf(codes.getType()), multiple) &&
      ((isLhs && !hasBlocks) || isStaticMultiple(step::rowsOf(codes.getType()), multiple)))
    return codes;

  Value &copy = copies[{codes, request.transposed ? 1 : 0, padding}];
  if (copy)
    return copy;
  // Every code survives widening and a cast with a scale of 1.
  ImplicitLocOpBuilder builder = builderFor(user);
  MapBuilder map(builder, builder.getLoc(), "widen", withElement(codes, builder.getF32Type()));
  Value wide = map.finish(map.element(codes), /*transient=*/true);
  Value one = step::ScaleOp::create(builder, ValueRange(), APFloat(1.0F), /*margin=*/0,
                                    /*powerOfTwo=*/false, /*recast=*/false);
  return copy = step::CastOp::create(builder, resultTypeOf(request), one.getType(), one.getType(),
                                     wide, one, /*guess=*/nullptr, /*amax=*/nullptr,
                                     /*record=*/nullptr, /*groups=*/nullptr, request.transposed)
                    .getResult();
}

Value StoredOperands::spread(Operation *user, f8::DequantizeOp stored,
                             const CastTable::Request &request, step::ScalesAttr layout,
                             Type type) {
  auto build = [&](Value scales, std::array<int64_t, 2> block) -> Value {
    ImplicitLocOpBuilder builder = builderFor(user);
    const Type matrix = request.value.getType();
    return step::SpreadScalesOp::create(builder, type, scales, step::rowsOf(matrix),
                                        step::columnsOf(matrix), block, request.transposed, layout);
  };
  if (!stored)
    return build(nullptr, {0, 0});
  Value &grid = grids[{stored, request.transposed ? 1 : 0, layout, type}];
  if (!grid)
    grid = build(stored.getScale(), stored.getBlock());
  return grid;
}

} // namespace f8c::compiler
