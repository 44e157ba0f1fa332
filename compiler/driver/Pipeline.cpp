#include "compiler/driver/Pipeline.h"

#include "compiler/autodiff/Passes.h"
#include "compiler/codegen/Target.h"
#include "compiler/driver/Compile.h"
#include "compiler/fusion/Passes.h"
#include "compiler/input/Passes.h"
#include "compiler/planning/Passes.h"
#include "compiler/quantize/Passes.h"
#include "dialects/F8/ModelDialects.h"
#include "dialects/Kernel/Kernel.h"
#include "lib/support/Config.h"
#include "lib/support/Fail.h"
#if F8C_CPU
#include "compiler/codegen/cpu/LowerToVector.h"
#endif
#if F8C_CUDA
#include "compiler/codegen/cuda/Passes.h"
#endif

#include <fmt/ranges.h>

using namespace mlir;

namespace f8c::compiler {
namespace {

void buildPipeline(OpPassManager &passes, const CompileOptions &options, TargetTraits target,
                   StringRef last, bool isForReports) {
  const bool fuse = options.fuse && !isForReports;
  passes.addPass(createInlinePass());
  if (options.f32Gradients)
    passes.addPass(createF32GradientsPass());
  if (!options.recipe.empty())
    passes.addPass(createReplaceRecipesPass({.recipe = options.recipe}));

  std::unique_ptr<Pass> phases[] = {createFlattenPass(),
                                    createDifferentiatePass({.bandRows = target.bandRows}),
                                    createExpandPass({.order = target.scaleOrder,
                                                      .padding = target.padding,
                                                      .blockPadding = target.blockPadding,
                                                      .probes = isForReports}),
                                    createFusePass({.enable = fuse,
                                                    .padding = target.padding,
                                                    .blockPadding = target.blockPadding,
                                                    .bandRows = target.bandRows}),
                                    createPlanPass({.names = isForReports})};
  for (auto [name, phase] : llvm::zip_equal(phaseNames, phases)) {
    passes.addPass(std::move(phase));
    if (last == StringRef(name))
      break;
  }
  if (last == "plan" && fuse)
    passes.addPass(createHorizontalFusionPass());
}

/// The options of `f8-pipeline`, which mirror the flags of `f8c compile`.
struct PipelineOptions : PassPipelineOptions<PipelineOptions> {
  Option<std::string> target{*this, "target", llvm::cl::desc("Such as cpu or sm_90"),
                             llvm::cl::init(F8C_CPU ? "cpu" : "sm_90")};
  Option<std::string> emit{*this, "emit", llvm::cl::desc("The last phase to run"),
                           llvm::cl::init("plan")};
  Option<std::string> recipe{*this, "recipe",
                             llvm::cl::desc("Replaces the recipe of every linear layer")};
  Option<bool> f32Gradients{*this, "f32-gradients",
                            llvm::cl::desc("Give every parameter an f32 gradient")};
  Option<bool> fuse{*this, "fuse", llvm::cl::desc("Off, each op gets a kernel of its own"),
                    llvm::cl::init(true)};
  Option<bool> report{*this, "report", llvm::cl::desc("Build the plan for numerics reports")};
};

LogicalResult buildFromText(OpPassManager &passes, StringRef text,
                            function_ref<LogicalResult(const Twine &)> reportError) {
  PipelineOptions options;
  std::string problem;
  llvm::raw_string_ostream stream(problem);
  if (failed(options.parseFromString(text, stream)))
    return reportError(problem);
  if (!llvm::is_contained(phaseNames, options.emit.getValue()))
    return reportError(fmt::format("expected emit to be one of {}, but got '{}'\n",
                                   fmt::join(phaseNames, ", "), options.emit.getValue()));
  try {
    buildPipeline(passes,
                  {.recipe = options.recipe.getValue(),
                   .f32Gradients = options.f32Gradients,
                   .fuse = options.fuse},
                  createTarget(options.target.getValue())->traits(), options.emit.getValue(),
                  options.report);
    return success();
  } catch (const Error &error) { // No exception may unwind through MLIR.
    return reportError(Twine(error.what()) + "\n");
  }
}

} // namespace

LogicalResult runPipeline(ModuleOp module, const CompileOptions &options, TargetTraits target,
                          StringRef last, bool isForReports) {
  PassManager passes(module.getContext());
  buildPipeline(passes, options, target, last, isForReports);
  return passes.run(module);
}

void registerDialectsAndPasses(DialectRegistry &registry) {
  f8::registerModelDialects(registry);
  registry.insert<step::StepDialect, kernel::KernelDialect, plan::PlanDialect>();
  registerInputPasses();
  registerAutodiffPasses();
  registerQuantizePasses();
  registerFusionPasses();
  registerPlanningPasses();
  registerPassPipeline("f8-pipeline", "Run the passes of `f8c compile`, from a model to its plan",
                       buildFromText,
                       [](function_ref<void(const mlir::detail::PassOptions &)> visit) {
                         visit(PipelineOptions());
                       });
#if F8C_CPU
  cpu::registerLowerToVector(registry);
#endif
#if F8C_CUDA
  registry.insert<cuda::CudaDialect>();
  cuda::registerCudaPasses();
#endif
}

} // namespace f8c::compiler
