#pragma once

/// What cast and recipe attributes mean, once presets, overrides and defaults are merged.

#include "dialects/F8/F8.h"

namespace f8c::f8 {

constexpr unsigned numUses = getMaxEnumValForUse() + 1, numGemms = getMaxEnumValForGemmKind() + 1;

/// A cast with every key filled in. Keys with no effect hold their defaults, so casts that give
/// the same bytes compare equal.
struct Cast {
  mlir::FloatType dtype;
  Granularity granularity = Granularity::Tensor;
  Scaling scaling = Scaling::Dynamic;
  float scale = 1;
  int64_t history = 16;
  AmaxRule amax = AmaxRule::Max;
  int64_t margin = 0;
  bool powerOfTwo = false;
  bool recast = true;

  bool operator==(const Cast &) const = default;
};

struct Gemm {
  bool fastAccum = false;
  bool highPrecision = false;
  /// Null for the default, which is the type of the tensor that the GEMM writes or differentiates.
  mlir::Type dtype = {};
};

/// Returns the keys that `cast`, which may be null, spells out.
llvm::SmallVector<llvm::StringRef> keysOf(CastAttr cast);

/// Fills in the defaults of `cast`, which may be null.
Cast resolveCast(mlir::MLIRContext *context, CastAttr cast);
Cast resolveCast(RecipeAttr recipe, Use use);
Gemm resolveGemm(RecipeAttr recipe, GemmKind kind);

RecipeAttr getPreset(mlir::MLIRContext *context, Preset preset);
/// Returns `recipe` with `dtype` for one use, unless an override already gives that use a type.
/// Every other use keeps its cast.
RecipeAttr withDefaultType(RecipeAttr recipe, Use use, mlir::FloatType dtype);

/// Returns the left and right operands of a GEMM.
std::array<Use, 2> operandsOf(GemmKind kind);
/// Returns `input`, `weight` or `grad_output`: the use whose override `use` inherits.
Use firstUseOf(Use use);

/// Returns the rows and columns that share a scale, with 0 for all.
std::array<int64_t, 2> blockOf(Granularity granularity);
/// Returns the shape of the grid of scales for `matrix`.
llvm::SmallVector<int64_t> scaleShape(mlir::RankedTensorType matrix, Granularity granularity);

/// Returns the largest finite value of a float8 type.
float largestFinite(mlir::Type type);

/// Checks that the keys of a cast go together; `what` names it in the error.
mlir::LogicalResult verifyCast(llvm::function_ref<mlir::InFlightDiagnostic()> emitError,
                               const Cast &cast, llvm::StringRef what);

} // namespace f8c::f8
