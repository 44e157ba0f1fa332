#include "compiler/Pipeline.h"

#include "compiler/passes/Passes.h"
#if F8C_CPU
#include "compiler/cpu/LowerToVector.h"
#endif

using namespace mlir;

namespace f8c {

void buildPipeline(OpPassManager &passes, const CompileOptions &options, int64_t padding,
                   StringRef last) {
  if (!options.recipe.empty())
    passes.addNestedPass<func::FuncOp>(createReplaceRecipesPass({options.recipe}));
  passes.addNestedPass<func::FuncOp>(createCheckModelPass());

  std::unique_ptr<Pass> phases[] = {createFlattenPass(), createDifferentiatePass(),
                                    createExpandPass(), createFusePass({options.fuse, padding}),
                                    createPlanPass()};
  for (std::unique_ptr<Pass> &phase : phases) {
    const bool isLast = phase->getArgument() == ("f8-" + last).str();
    const bool isOnModule = phase->getOpName() == ModuleOp::getOperationName();
    (isOnModule ? passes : passes.nest<func::FuncOp>()).addPass(std::move(phase));
    if (isLast)
      return;
  }
}

void registerDialectsAndPasses(DialectRegistry &registry) {
  registry.insert<arith::ArithDialect, func::FuncDialect, f8::F8Dialect, step::StepDialect,
                  kernel::KernelDialect, plan::PlanDialect>();
  registerF8cPasses();
#if F8C_CPU
  cpu::registerLowerToVector(registry);
#endif
}

} // namespace f8c
