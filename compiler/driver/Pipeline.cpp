#include "compiler/driver/Pipeline.h"

#include "compiler/autodiff/Passes.h"
#include "compiler/fusion/Passes.h"
#include "compiler/input/Passes.h"
#include "compiler/planning/Passes.h"
#include "compiler/quantize/Passes.h"
#include "lib/support/Config.h"
#if F8C_CPU
#include "compiler/codegen/cpu/LowerToVector.h"
#endif
#if F8C_CUDA
#include "compiler/codegen/cuda/Passes.h"
#endif

using namespace mlir;

namespace f8c::compiler {

LogicalResult runPipeline(ModuleOp module, const CompileOptions &options, TargetTraits target,
                          StringRef last, bool isForReports) {
  const bool fuse = options.fuse && !isForReports;
  if (options.f32Gradients)
    module.walk([](f8::ParamOp parameter) { parameter.setF32Gradient(true); });
  PassManager passes(module.getContext());
  if (!options.recipe.empty())
    passes.addPass(createReplaceRecipesPass({options.recipe}));

  std::unique_ptr<Pass> phases[] = {
      createFlattenPass(), createDifferentiatePass({target.bandRows}),
      createExpandPass({target.scaleOrder, isForReports}),
      createFusePass({fuse, target.padding, target.blockPadding, target.bandRows}),
      createPlanPass({isForReports})};
  for (std::unique_ptr<Pass> &phase : phases) {
    const bool isLast = phase->getArgument() == ("f8-" + last).str();
    passes.addPass(std::move(phase));
    if (isLast)
      break;
  }
  if (last == "plan" && fuse)
    passes.addPass(createHorizontalFusionPass());
  return passes.run(module);
}

void registerDialectsAndPasses(DialectRegistry &registry) {
  registry.insert<arith::ArithDialect, func::FuncDialect, math::MathDialect, f8::F8Dialect,
                  step::StepDialect, kernel::KernelDialect, plan::PlanDialect>();
  registerInputPasses();
  registerAutodiffPasses();
  registerQuantizePasses();
  registerFusionPasses();
  registerPlanningPasses();
#if F8C_CPU
  cpu::registerLowerToVector(registry);
#endif
#if F8C_CUDA
  registry.insert<cuda::CudaDialect>();
  cuda::registerCudaPasses();
#endif
}

} // namespace f8c::compiler
