#include "compiler/driver/Explain.h"

#include "compiler/driver/Export.h"
#include "compiler/driver/Pipeline.h"
#include "compiler/input/Source.h"
#include "dialects/Plan/Plan.h"

using namespace mlir;

namespace f8c::compiler {

Explanation explain(const ModelText &model, const std::string &targetName,
                    const CompileOptions &options, std::int64_t tokens) {
  const std::unique_ptr<Target> target = createTarget(targetName);
  Source source(model.text, model.name);
  OwningOpRef<ModuleOp> module = source.parse(options);
  source.check(runPipeline(*module, options, target->traits()));
  source.check(target->schedule(*module));

  plan::ProgramOp program = *module->getOps<plan::ProgramOp>().begin();
  Explanation explanation{.function = program.getName().str(),
                          .target = target->name(),
                          .plan = exportPlan(*module, *target, /*withNotes=*/true),
                          .dims = {}};
  const Plan &plan = explanation.plan;
  explanation.dims = plan.dimsForTokens(tokens);
  StepLister lister{plan.target.isGpu() ? GemmRules::ofGpu(plan.target) : GemmRules()};
  lister.addAll(plan, explanation.dims);
  if (!plan.histories.empty())
    lister.addAll(stepEndPlan(), stepEndDims(plan));
  explanation.steps = std::move(lister.steps);
  return explanation;
}

} // namespace f8c::compiler
