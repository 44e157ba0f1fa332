/// The functions that f8c/Compiler.h declares.

#include "compiler/driver/Compile.h"
#include "compiler/driver/Explain.h"
#include "compiler/input/Source.h"
#include "f8c/Compiler.h"
#include "lib/support/Fail.h"
#include "lib/support/Files.h"
#include "lib/support/Limits.h"

using namespace mlir;

namespace f8c {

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
  std::string problem;
  std::vector<std::string> warnings;
  const ScopedDiagnosticHandler handler(source.context(), [&](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == DiagnosticSeverity::Warning)
      warnings.push_back(diagnostic.str());
    else if (problem.empty())
      problem = diagnostic.str();
  });
  if (!compiler::parseRecipe(source.context(), recipe))
    throw Error(problem);
  return warnings;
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
