#include "compiler/input/Passes.h"
#include "compiler/input/Source.h"
#include "compiler/support/Phase.h"
#include "dialects/F8/Recipe.h"

using namespace mlir;

namespace f8c::compiler {
#define GEN_PASS_DEF_REPLACERECIPESPASS
#include "compiler/input/Passes.h.inc"

namespace {

f8::RecipeAttr withDtypesOf(f8::RecipeAttr recipe, f8::RecipeAttr old) {
  MLIRContext *context = recipe.getContext();
  SmallVector<f8::GemmAttr> gemms(recipe.getGemms());
  for (auto [gemm, oldGemm] : llvm::zip_equal(gemms, old.getGemms()))
    if (oldGemm && oldGemm.getDtype())
      gemm = f8::GemmAttr::get(context, gemm ? gemm.getFastAccum() : std::nullopt,
                               gemm ? gemm.getHighPrecision() : std::nullopt, oldGemm.getDtype());
  return f8::RecipeAttr::get(context, recipe.getPreset(), recipe.getCasts(), gemms);
}

struct ReplaceRecipes : impl::ReplaceRecipesPassBase<ReplaceRecipes> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(expectPhase(*this, getOperation(), {"model"})))
      return signalPassFailure();
    f8::RecipeAttr replacement = parseRecipe(&getContext(), recipe);
    if (!replacement)
      return signalPassFailure();
    getOperation().walk([&](f8::LinearOpInterface linear) {
      if (f8::RecipeAttr old = linear.getRecipeOrDefault(); old.getPreset() != f8::Preset::None)
        linear.setRecipeAttr(withDtypesOf(replacement, old));
    });
  }
};

} // namespace

} // namespace f8c::compiler
