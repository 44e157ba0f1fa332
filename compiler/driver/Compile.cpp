#include "compiler/driver/Compile.h"

#include "compiler/codegen/Target.h"
#include "compiler/driver/Export.h"
#include "compiler/driver/Pipeline.h"
#include "compiler/input/Source.h"
#include "lib/io/Artifact.h"
#include "lib/support/Fail.h"

#include "llvm/Support/xxhash.h"

using namespace mlir;

namespace f8c::compiler {
namespace {

/// Applies `tilings` to every kernel. The parts of a bundle are timed together, and so take the
/// bundle's tiling. A kernel that is part of several bundles takes that of the last.
void retile(ModuleOp module, const Tilings &tilings) {
  for (kernel::FuncOp kernel : module.getOps<kernel::FuncOp>())
    setTiling(kernel, tilings(symbolOf(kernel)));
  const SymbolTable kernels(module);
  for (kernel::BundleOp bundle : module.getOps<kernel::BundleOp>())
    for (const kernel::BundleOp::Part &part : bundle.resolve(kernels))
      setTiling(part.kernel, tilings(symbolOf(bundle)));
}

} // namespace

int countTilings(const std::string &target) { return createTarget(target)->countTilings(); }

Module compileTiled(const ModelText &model, const std::vector<std::string> &targets,
                    const CompileOptions &options, const Tilings &tilings) {
  std::vector<std::unique_ptr<Target>> created;
  llvm::StringSet<> names;
  for (const std::string &name : targets)
    if (std::unique_ptr<Target> target = createTarget(name); names.insert(target->name()).second)
      created.push_back(std::move(target));
  return compileFor(model, created, options, tilings);
}

Module compileFor(const ModelText &model, std::span<const std::unique_ptr<Target>> targets,
                  const CompileOptions &options, const Tilings &tilings) {
  if (targets.empty())
    fail("expected at least one target to compile for");
  Source source(model.text, model.name);
  OwningOpRef<ModuleOp> parsed = source.parse(options);
  auto build = [&](bool isForReports) {
    std::vector<CompiledPlan> plans;
    for (const std::unique_ptr<Target> &target : targets) {
      OwningOpRef<ModuleOp> module = parsed->clone();
      source.check(runPipeline(*module, options, target->traits(), "plan", isForReports));
      if (tilings && !isForReports)
        retile(*module, tilings);
      source.check(target->schedule(*module));
      plans.push_back({.targetName = target->name(), .plan = exportPlan(*module, *target)});
      target->generate(*module, plans.back());
    }
    return plans;
  };
  const Artifact artifact{.name = cast<func::FuncOp>(parsed->getBody()->front()).getSymName().str(),
                          .digest = llvm::xxh3_64bits(toText(*parsed) + options.recipe +
                                                      (options.f32Gradients ? " f32" : "")),
                          .targets = build(/*isForReports=*/false),
                          .forReports = options.report ? build(/*isForReports=*/true)
                                                       : std::vector<CompiledPlan>()};
  return Module::fromBytes(encodeArtifact(artifact));
}

std::string emit(const ModelText &model, const std::string &targetName,
                 const CompileOptions &options, const std::string &form) {
  const std::unique_ptr<Target> target = createTarget(targetName);
  Source source(model.text, model.name);
  OwningOpRef<ModuleOp> module = source.parse(options);
  if (llvm::is_contained(phaseNames, form)) {
    source.check(runPipeline(*module, options, target->traits(), form));
    return toText(*module);
  }
  source.check(runPipeline(*module, options, target->traits()));
  source.check(target->schedule(*module));
  if (std::optional<std::string> text = target->print(*module, form))
    return *text;
  fail("the target {} has no form '{}'", target->name(), form);
}

} // namespace f8c::compiler
