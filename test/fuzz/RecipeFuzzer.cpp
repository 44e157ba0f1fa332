#include "compiler/input/Source.h"
#include "dialects/F8/Recipe.h"
#include "lib/support/Limits.h"
#include "test/fuzz/Fuzzer.h"

using namespace mlir;

namespace {

/// A context is slow to make and keeps every attribute, so each serves a number of inputs.
MLIRContext *sharedContext() {
  static std::optional<f8c::compiler::Source> source;
  static unsigned uses = 0;
  if (uses++ % 1024 == 0 || !source)
    source.emplace("", "recipe");
  return source->context();
}

} // namespace

void f8c::test::fuzz(std::string_view input) {
  MLIRContext *context = sharedContext();
  bool hasError = false;
  const ScopedDiagnosticHandler handler(context, [&](Diagnostic &error) {
    hasError |= error.getSeverity() == DiagnosticSeverity::Error && !error.str().empty();
  });
  const f8::RecipeAttr recipe = compiler::parseRecipe(context, input);
  require(!recipe == hasError, "it gives either a recipe or an error");
  if (!recipe)
    return;

  for (unsigned use = 0; use < f8::numUses; ++use) {
    const f8::Cast cast = f8::resolveCast(recipe, static_cast<f8::Use>(use));
    require(f8::isFloat8(cast.dtype) && cast.scale > 0 && std::isfinite(cast.scale) &&
                cast.history > 0 && cast.history <= maxHistory && cast.margin >= 0 &&
                cast.margin <= maxMargin,
            "every key of a cast is in range");
  }
  std::string text;
  llvm::raw_string_ostream(text) << Attribute(recipe);
  require(compiler::parseRecipe(context, StringRef(text).split('<').second.drop_back()) == recipe,
          "a recipe prints as text that gives it again");
}
