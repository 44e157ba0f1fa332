#pragma once

/// Warnings for *idle* keys: those of a cast or a recipe that have no effect.

#include "dialects/F8/F8.h"

namespace f8c::f8 {

/// Checks the cast of an `f8.quantize`, which may be null.
void warnOfIdleKeys(CastAttr cast, mlir::Location loc);

/// Checks a recipe. `locate` gives the location of an override, such as "input" or "gemm_output".
void warnOfIdleKeys(RecipeAttr recipe, llvm::function_ref<mlir::Location(llvm::StringRef)> locate);

} // namespace f8c::f8
