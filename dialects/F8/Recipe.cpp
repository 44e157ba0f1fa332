#include "dialects/F8/Recipe.h"

using namespace mlir;

namespace f8c::f8 {
namespace {

void merge(Cast &cast, CastAttr keys) {
  if (!keys)
    return;
  if (keys.getDtype())
    cast.dtype = llvm::cast<FloatType>(keys.getDtype());
  if (keys.getScale())
    cast.scale = keys.getScale().getValue().convertToFloat();
  cast.granularity = keys.getGranularity().value_or(cast.granularity);
  cast.scaling = keys.getScaling().value_or(cast.scaling);
  cast.history = keys.getHistory().value_or(cast.history);
  cast.amax = keys.getAmax().value_or(cast.amax);
  cast.margin = keys.getMargin().value_or(cast.margin);
  cast.powerOfTwo = keys.getPowerOfTwo().value_or(cast.powerOfTwo);
  cast.recast = keys.getRecast().value_or(cast.recast);
}

Cast dropIdleKeys(const Cast &cast) {
  Cast kept{cast.dtype, cast.granularity, cast.scaling};
  if (cast.scaling == Scaling::Static) {
    kept.scale = cast.scale;
  } else if (cast.granularity != Granularity::Mx32) {
    kept.margin = cast.margin;
    kept.powerOfTwo = cast.powerOfTwo;
  }
  if (cast.scaling == Scaling::Delayed) {
    kept.history = cast.history;
    kept.amax = cast.amax;
    kept.recast = cast.recast;
  }
  return kept;
}

Cast presetCast(MLIRContext *context, Preset preset, Use use) {
  Cast cast{Float8E4M3FNType::get(context)};
  switch (preset) {
  case Preset::Delayed:
  case Preset::DelayedSaturating:
    cast.scaling = Scaling::Delayed;
    cast.recast = preset == Preset::Delayed;
    [[fallthrough]];
  case Preset::Tensorwise:
  case Preset::TensorwisePow2:
  case Preset::None:
    cast.powerOfTwo = preset == Preset::TensorwisePow2;
    if (firstUseOf(use) == Use::GradOutput)
      cast.dtype = Float8E5M2Type::get(context);
    break;
  case Preset::Rowwise:
  case Preset::RowwiseWithGwHp:
    if (preset == Preset::Rowwise || use != Use::WeightForGradInput)
      cast.granularity = Granularity::Row;
    cast.powerOfTwo = true;
    break;
  case Preset::Blockwise:
    cast.granularity =
        firstUseOf(use) == Use::Weight ? Granularity::Block128x128 : Granularity::Block1x128;
    cast.powerOfTwo = true;
    break;
  case Preset::Mxfp8:
    cast.granularity = Granularity::Mx32;
    break;
  }
  return cast;
}

Cast resolveCast(MLIRContext *context, Preset preset, ArrayRef<CastAttr> overrides, Use use) {
  Cast cast = presetCast(context, preset, use);
  merge(cast, overrides[static_cast<unsigned>(firstUseOf(use))]);
  merge(cast, overrides[static_cast<unsigned>(use)]);
  return dropIdleKeys(cast);
}

Gemm resolveGemm(Preset preset, ArrayRef<GemmAttr> overrides, GemmKind kind) {
  const Gemm gemm{.fastAccum = kind == GemmKind::Output,
                  .highPrecision = preset == Preset::None || (preset == Preset::RowwiseWithGwHp &&
                                                              kind == GemmKind::GradWeight)};
  GemmAttr keys = overrides[static_cast<unsigned>(kind)];
  if (!keys)
    return gemm;
  return {keys.getFastAccum().value_or(gemm.fastAccum),
          keys.getHighPrecision().value_or(gemm.highPrecision), keys.getDtype()};
}

bool somePresetPairs(MLIRContext *context, Granularity a, Granularity b) {
  for (unsigned preset = 0; preset <= getMaxEnumValForPreset(); ++preset)
    for (unsigned kind = 0; kind < numGemms; ++kind) {
      const auto [left, right] = operandsOf(static_cast<GemmKind>(kind));
      const Granularity l = presetCast(context, static_cast<Preset>(preset), left).granularity;
      const Granularity r = presetCast(context, static_cast<Preset>(preset), right).granularity;
      if (std::minmax(l, r) == std::minmax(a, b))
        return true;
    }
  return false;
}

} // namespace

Cast resolveCast(MLIRContext *context, CastAttr cast) {
  Cast resolved{Float8E4M3FNType::get(context)};
  merge(resolved, cast);
  return dropIdleKeys(resolved);
}

Cast resolveCast(RecipeAttr recipe, Use use) {
  return resolveCast(recipe.getContext(), recipe.getPreset(), recipe.getCasts(), use);
}

Gemm resolveGemm(RecipeAttr recipe, GemmKind kind) {
  return resolveGemm(recipe.getPreset(), recipe.getGemms(), kind);
}

RecipeAttr getPreset(MLIRContext *context, Preset preset) {
  return RecipeAttr::get(context, preset, std::array<CastAttr, numUses>(),
                         std::array<GemmAttr, numGemms>());
}

RecipeAttr withDefaultType(RecipeAttr recipe, Use use, FloatType dtype) {
  MLIRContext *context = recipe.getContext();
  SmallVector<CastAttr> casts(recipe.getCasts());
  for (const Use each : {firstUseOf(use), use})
    if (CastAttr keys = casts[static_cast<unsigned>(each)]; keys && keys.getDtype())
      return recipe;
  // A tensor's second use inherits from its first, so both are spelled out.
  for (unsigned index = 0; index < numUses; ++index) {
    const auto each = static_cast<Use>(index);
    if (firstUseOf(each) != firstUseOf(use))
      continue;
    const Type type = each == use ? dtype : resolveCast(recipe, each).dtype;
    const CastAttr keys =
        casts[index] ? casts[index] : CastAttr::get(context, {}, {}, {}, {}, {}, {}, {}, {}, {});
    casts[index] = CastAttr::get(context, type, keys.getGranularity(), keys.getScaling(),
                                 keys.getScale(), keys.getHistory(), keys.getAmax(),
                                 keys.getMargin(), keys.getPowerOfTwo(), keys.getRecast());
  }
  return RecipeAttr::get(context, recipe.getPreset(), casts, recipe.getGemms());
}

std::array<Use, 2> operandsOf(GemmKind kind) {
  if (kind == GemmKind::Output)
    return {Use::Input, Use::Weight};
  if (kind == GemmKind::GradInput)
    return {Use::GradOutput, Use::WeightForGradInput};
  return {Use::GradOutputForGradWeight, Use::InputForGradWeight};
}

Use firstUseOf(Use use) { return static_cast<Use>(static_cast<unsigned>(use) % 3); }

std::array<int64_t, 2> blockOf(Granularity granularity) {
  constexpr std::array<std::array<int64_t, 2>, 5> blocks = {
      {{0, 0}, {1, 0}, {1, 128}, {128, 128}, {1, 32}}};
  return blocks.at(static_cast<size_t>(granularity));
}

SmallVector<int64_t> scaleShape(RankedTensorType matrix, Granularity granularity) {
  if (granularity == Granularity::Tensor)
    return {};
  SmallVector<int64_t> shape;
  for (const auto [size, block] : llvm::zip(matrix.getShape(), blockOf(granularity)))
    if (block == 0)
      shape.push_back(1);
    else
      shape.push_back(ShapedType::isDynamic(size) ? size : llvm::divideCeilSigned(size, block));
  return shape;
}

float largestFinite(Type type) {
  return APFloat::getLargest(cast<FloatType>(type).getFloatSemantics()).convertToFloat();
}

LogicalResult verifyCast(function_ref<InFlightDiagnostic()> emitError, const Cast &cast,
                         StringRef what) {
  if (cast.scaling == Scaling::Dynamic || cast.granularity == Granularity::Tensor)
    return success();
  return emitError() << "expected tensor granularity for the " << stringifyEnum(cast.scaling)
                     << " scaling of " << what << ", but got " << stringifyEnum(cast.granularity);
}

LogicalResult RecipeAttr::verify(function_ref<InFlightDiagnostic()> emitError, Preset preset,
                                 ArrayRef<CastAttr> casts, ArrayRef<GemmAttr> gemms) {
  assert(casts.size() == numUses && gemms.size() == numGemms);
  // A preset is valid by itself, and offers no attribute to take the context from.
  SmallVector<Attribute> overrides(casts.begin(), casts.end());
  llvm::append_range(overrides, gemms);
  llvm::erase(overrides, Attribute());
  if (overrides.empty())
    return success();
  MLIRContext *context = overrides.front().getContext();

  for (const GemmKind kind : {GemmKind::Output, GemmKind::GradInput, GemmKind::GradWeight}) {
    if (resolveGemm(preset, gemms, kind).highPrecision)
      continue;
    const auto [left, right] = operandsOf(kind);
    const Cast a = resolveCast(context, preset, casts, left);
    const Cast b = resolveCast(context, preset, casts, right);
    if (failed(verifyCast(emitError, a, stringifyEnum(left))) ||
        failed(verifyCast(emitError, b, stringifyEnum(right))))
      return failure();
    if (isa<Float8E5M2Type>(a.dtype) && isa<Float8E5M2Type>(b.dtype))
      return emitError() << "expected at most one f8E5M2 operand in " << stringifyEnum(kind)
                         << ", but both " << stringifyEnum(left) << " and " << stringifyEnum(right)
                         << " are f8E5M2";
    if (!somePresetPairs(context, a.granularity, b.granularity))
      return emitError() << "expected a pair of granularities that some preset has in "
                         << stringifyEnum(kind) << ", but got " << stringifyEnum(a.granularity)
                         << " and " << stringifyEnum(b.granularity);
  }
  return success();
}

} // namespace f8c::f8
