#pragma once

/// The f8 dialect, in which users write a model: the forward pass, with a scaling recipe on each
/// linear layer. It is f8c's only public dialect, so whatever a release has accepted must keep its
/// meaning. docs/dialect.md is its reference.

#include "dialects/Mlir.h"

namespace f8c::f8 {

/// Attributes of a model's arguments and results.
constexpr llvm::StringLiteral nameAttr = "f8.name", frozenAttr = "f8.frozen";
/// On a function or a module: the recipe of the linear layers that have none.
constexpr llvm::StringLiteral recipeAttr = "f8.recipe";
/// On a module that is no longer a model: the last phase of the compiler that ran on it.
constexpr llvm::StringLiteral phaseAttr = "f8.phase";

/// Reports that the attribute `name` has no meaning at `loc`, and lists the valid attributes.
mlir::LogicalResult refuseAttribute(mlir::Location loc, llvm::StringRef name);

/// Returns whether `type` is bf16, f16 or f32. f8c calls these *wide*, as opposed to float8.
bool isWide(mlir::Type type);
/// Returns whether `type` is f8E4M3FN or f8E5M2.
bool isFloat8(mlir::Type type);

/// Returns whether `type` is i32 or i64, the types of labels, group ends and choices.
bool isIndex(mlir::Type type);

class RecipeAttr;
/// Returns `own` unless it is null, and otherwise the recipe that a linear layer at `op` inherits.
RecipeAttr recipeOrDefault(mlir::Operation *op, RecipeAttr own);

/// Returns whether `op` is in a model as the user wrote it, on which no phase has run.
bool isInModel(mlir::Operation *op);

/// Checks that verifiers share. Each reports its error on `op`.
mlir::LogicalResult expectType(mlir::Operation *op, const llvm::Twine &what, mlir::Type expected,
                               mlir::Type got);
mlir::LogicalResult expectLastDimension(mlir::Operation *op, mlir::RankedTensorType input);
mlir::LogicalResult verifyEnds(mlir::Operation *op, mlir::RankedTensorType ends);
mlir::LogicalResult verifyNoUnknownAttributes(mlir::Operation *op);

/// Refuses discardable attributes. MLIR would keep them, so a misspelt `recipe` would go unnoticed.
template <typename Op>
class NoUnknownAttributes : public mlir::OpTrait::TraitBase<Op, NoUnknownAttributes> {
public:
  static mlir::LogicalResult verifyTrait(mlir::Operation *op) {
    return verifyNoUnknownAttributes(op);
  }
};

} // namespace f8c::f8

#include "dialects/F8/F8Dialect.h.inc"
#include "dialects/F8/F8Enums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "dialects/F8/F8Attributes.h.inc"

#include "dialects/F8/Interfaces.h.inc"
#define GET_OP_CLASSES
#include "dialects/F8/F8Ops.h.inc"
