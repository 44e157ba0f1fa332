/// The functions that f8c/Compiler.h declares.

#include "compiler/driver/Compile.h"
#include "compiler/driver/Explain.h"
#include "compiler/input/Source.h"
#include "dialects/F8/Recipe.h"
#include "f8c/Compiler.h"
#include "lib/support/Fail.h"
#include "lib/support/Files.h"
#include "lib/support/FloatLiteral.h"
#include "lib/support/Limits.h"

#include <cmath>

using namespace mlir;

namespace f8c {
namespace {

/// Parses a recipe, and appends its warnings to `warnings`.
f8::RecipeAttr parseOrThrow(compiler::Source &source, const std::string &recipe,
                            std::vector<std::string> &warnings) {
  std::string problem;
  const ScopedDiagnosticHandler handler(source.context(), [&](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == DiagnosticSeverity::Warning)
      warnings.push_back(diagnostic.str());
    else if (problem.empty())
      problem = diagnostic.str();
  });
  const f8::RecipeAttr parsed = compiler::parseRecipe(source.context(), recipe);
  if (!parsed)
    throw Error(problem);
  return parsed;
}

/// Returns the keys of `cast` that differ from their defaults, after its type.
std::string spellCast(const f8::Cast &cast) {
  const f8::Cast usual{cast.dtype};
  std::string text = isa<Float8E5M2Type>(cast.dtype) ? "dtype = f8E5M2" : "dtype = f8E4M3FN";
  auto add = [&](std::string_view key, bool differs, const auto &value) {
    text += differs ? fmt::format(", {} = {}", key, value) : "";
  };
  add("granularity", cast.granularity != usual.granularity, stringifyEnum(cast.granularity).str());
  add("scaling", cast.scaling != usual.scaling, stringifyEnum(cast.scaling).str());
  add("scale", cast.scale != usual.scale, floatLiteral(cast.scale));
  add("history", cast.history != usual.history, cast.history);
  add("amax", cast.amax != usual.amax && cast.history > 1, stringifyEnum(cast.amax).str());
  add("margin", cast.margin != usual.margin, cast.margin);
  add("power_of_two", cast.powerOfTwo != usual.powerOfTwo, cast.powerOfTwo);
  add("recast", cast.recast != usual.recast, cast.recast);
  return text;
}

bool hasPowerOfTwoScales(const f8::Cast &cast) {
  int exponent = 0;
  if (cast.scaling == f8::Scaling::Static)
    return std::frexp(cast.scale, &exponent) == 0.5F;
  return cast.powerOfTwo || cast.granularity == f8::Granularity::Mx32;
}

} // namespace

ModelText ModelText::read(const std::filesystem::path &path) {
  if (path.native().find("func.func @") != std::string::npos)
    fail("expected the path of a model, but got its text; pass that as f8c::ModelText{{text}}");
  return {readFile(path, maxModelBytes), path.string()};
}

Module compile(const ModelText &model, const std::vector<std::string> &targets,
               const CompileOptions &options) {
  return compiler::compileTiled(model, targets, options, nullptr);
}

std::vector<std::string> checkRecipe(const std::string &recipe) {
  compiler::Source source("", "recipe");
  std::vector<std::string> warnings;
  parseOrThrow(source, recipe, warnings);
  return warnings;
}

std::optional<CastInfo> castOf(const std::string &recipe, const std::string &use) {
  compiler::Source source("", "recipe");
  std::vector<std::string> warnings;
  const f8::RecipeAttr parsed = parseOrThrow(source, recipe, warnings);
  const std::optional<f8::Use> known = f8::symbolizeUse(use);
  if (!known)
    fail("expected an operand of a GEMM, such as input, weight or input_for_grad_weight, but got "
         "'{}'",
         use);
  for (const f8::GemmKind kind :
       {f8::GemmKind::Output, f8::GemmKind::GradInput, f8::GemmKind::GradWeight})
    if (llvm::is_contained(operandsOf(kind), *known) && resolveGemm(parsed, kind).highPrecision)
      return std::nullopt;
  const f8::Cast cast = resolveCast(parsed, *known);
  const auto [rows, columns] = f8::blockOf(cast.granularity);
  return CastInfo{.text = spellCast(cast),
                  .dtype = isa<Float8E5M2Type>(cast.dtype) ? DType::F8E5M2 : DType::F8E4M3FN,
                  .blockRows = rows,
                  .blockColumns = columns,
                  .powerOfTwo = hasPowerOfTwoScales(cast)};
}

std::vector<StepInfo> listSteps(const ModelText &model, const std::string &target,
                                std::int64_t tokens, const CompileOptions &options) {
  std::vector<StepInfo> steps;
  for (const StepReport &step : compiler::explain(model, target, options, tokens).steps) {
    StepInfo &info = steps.emplace_back(std::string(step.phase), std::string(step.kind), step.name,
                                        step.bytes, step.flops);
    for (const SourceOp &op : step.ops)
      info.ops.push_back(op.name);
  }
  return steps;
}

} // namespace f8c
