#include "dialects/F8/IdleKeys.h"

#include "dialects/F8/Recipe.h"

using namespace mlir;

namespace f8c::f8 {
namespace {

/// Returns why `key` has no effect on `cast`, or an empty string if it has one.
std::string whyIdle(StringRef key, const Cast &cast) {
  auto needs = [&](Scaling scaling) {
    return cast.scaling == scaling ? ""
                                   : ("it is for scaling = " + stringifyEnum(scaling) +
                                      ", and this cast is " + stringifyEnum(cast.scaling))
                                         .str();
  };
  if (key == "scale")
    return needs(Scaling::Static);
  if (key == "amax" && cast.history == 1)
    return "a history of 1 has only one entry";
  if (key == "history" || key == "amax" || key == "recast")
    return needs(Scaling::Delayed);
  if (key != "margin" && key != "power_of_two")
    return "";
  if (cast.scaling == Scaling::Static)
    return "a static scale is used as given";
  return cast.granularity == Granularity::Mx32 ? "the MX format fixes the scales of mx32" : "";
}

std::string whyIdle(StringRef key, RecipeAttr recipe, Use use) {
  for (const GemmKind kind : {GemmKind::Output, GemmKind::GradInput, GemmKind::GradWeight})
    if (llvm::is_contained(operandsOf(kind), use) && resolveGemm(recipe, kind).highPrecision)
      return (stringifyEnum(kind) + " runs in high precision, and casts nothing").str();
  return whyIdle(key, resolveCast(recipe, use));
}

/// Returns whether a tensor's second use inherits `key` from `first`, and is affected by it.
bool mattersToSecondUse(StringRef key, RecipeAttr recipe, Use first) {
  for (const auto [index, own] : llvm::enumerate(recipe.getCasts()))
    if (const auto use = static_cast<Use>(index); use != first && firstUseOf(use) == first)
      return !llvm::is_contained(keysOf(own), key) && whyIdle(key, recipe, use).empty();
  return false;
}

void warn(Location loc, StringRef key, StringRef owner, const Twine &reason) {
  emitWarning(loc) << "'" << key << "' has no effect on " << owner << ": " << reason;
}

} // namespace

void warnOfIdleKeys(CastAttr cast, Location loc) {
  for (const StringRef key : keysOf(cast))
    if (const std::string reason = whyIdle(key, resolveCast(loc.getContext(), cast));
        !reason.empty())
      warn(loc, key, "f8.quantize", reason);
}

void warnOfIdleKeys(RecipeAttr recipe, function_ref<Location(StringRef)> locate) {
  for (const auto [index, keys] : llvm::enumerate(recipe.getCasts())) {
    const auto use = static_cast<Use>(index);
    for (const StringRef key : keysOf(keys))
      if (const std::string reason = whyIdle(key, recipe, use);
          !reason.empty() && !mattersToSecondUse(key, recipe, use))
        warn(locate(stringifyEnum(use)), key, stringifyEnum(use), reason);
  }
  for (const auto [index, keys] : llvm::enumerate(recipe.getGemms()))
    if (const auto kind = static_cast<GemmKind>(index);
        keys && keys.getFastAccum().has_value() && resolveGemm(recipe, kind).highPrecision)
      warn(locate(stringifyEnum(kind)), "fast_accum", stringifyEnum(kind),
           "it is for float8 GEMMs, and this one runs in high precision");
}

} // namespace f8c::f8
