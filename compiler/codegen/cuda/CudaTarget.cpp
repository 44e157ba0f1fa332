#include "compiler/codegen/Target.h"
#include "compiler/codegen/cuda/InlineHeaders.h"
#include "compiler/codegen/cuda/Passes.h"
#include "compiler/codegen/cuda/Print.h"
#include "compiler/codegen/cuda/device/Geometry.h"
#include "lib/cuda/Nvrtc.h"
#include "lib/support/Fail.h"
#include "lib/target/GemmShape.h"
#include "lib/target/TargetInfo.h"

using namespace mlir;

namespace f8c::compiler::cuda {
namespace {

bool dependsOnColumns(kernel::FuncOp kernel) {
  return kernel.has<kernel::IotaOp>() || kernel.has<kernel::ColumnMaskOp>() ||
         llvm::any_of(kernel.getElements().getOps<kernel::LoadOp>(),
                      [](kernel::LoadOp load) { return load.getShuffle().has_value(); });
}

/// Prints a scheduled module as one translation unit.
f8c::cuda::Source sourceOf(ModuleOp module, const Target &target) {
  f8c::cuda::Source source = {
#include "compiler/codegen/cuda/Headers.inc"
  };
  source.text.clear();
  llvm::raw_string_ostream stream(source.text);
  auto include = [&](StringRef name) {
    stream << "#include \"compiler/codegen/cuda/device/" << name << "\"\n";
  };
  const auto kernels = module.getOps<kernel::FuncOp>();
  include("RowTotals.cuh");
  include("Scales.cuh");
  if (llvm::any_of(kernels,
                   [](kernel::FuncOp kernel) { return scheduleOf(kernel).getCluster() > 1; }))
    include("Cluster.cuh");
  if (llvm::any_of(kernels, [](kernel::FuncOp kernel) { return kernel.getGroups().has_value(); }))
    include("Groups.cuh");
  if (llvm::any_of(kernels, [](kernel::FuncOp kernel) {
        return kernel.has<math::SinOp>() || kernel.has<math::CosOp>();
      }))
    include("Sine.cuh");
  if (llvm::any_of(kernels, dependsOnColumns))
    include("Columns.cuh");
  stream << "using namespace f8c;\n";
  for (kernel::FuncOp kernel : kernels)
    if (kernel.isPublic())
      printEntry(kernel, stream);
  printBundles(module, target, stream);
  return source;
}

class CudaTarget : public Target {
public:
  CudaTarget(StringRef architecture, TargetInfo gpu) : architecture(architecture), gpu(gpu) {}

  std::string name() const override { return architecture; }
  TargetTraits traits() const override {
    // From sm_100 on, row scales run as MX, so every operand is padded for that mode.
    return {.padding = gpu.hasMxScaleMode() ? gpuBlockPadding : gpuPadding,
            .blockPadding = gpuBlockPadding,
            .bandRows = bandRows,
            .scaleOrder = gpu.hasMxScaleMode() ? ScaleOrder::Mx : ScaleOrder::Hopper};
  }
  int countTilings() const override { return tilingCount; }
  LogicalResult schedule(ModuleOp module) const override {
    PassManager passes(module.getContext());
    passes.addPass(createChooseSchedulePass({.target = architecture}));
    return passes.run(module);
  }
  Tile tileOf(kernel::FuncOp kernel) const override { return blockShareOf(kernel); }

  void generate(ModuleOp module, CompiledPlan &target) const override {
    const f8c::cuda::Source source = sourceOf(module, *this);
    target.source = inlineHeaders(source);
    target.code = f8c::cuda::compileToCubin(source, architecture);
  }

  std::optional<std::string> print(ModuleOp module, StringRef form) const override {
    if (form == "cuda")
      return inlineHeaders(sourceOf(module, *this));
    if (form == "ptx")
      return f8c::cuda::compileToPtx(sourceOf(module, *this), architecture);
    return std::nullopt;
  }

private:
  /// The name as the user gave it, since NVRTC also reads a suffix such as that of "sm_90a".
  std::string architecture;
  TargetInfo gpu;
};

} // namespace
} // namespace f8c::compiler::cuda

std::unique_ptr<f8c::compiler::Target> f8c::compiler::createCudaTarget(StringRef name) {
  const std::optional<TargetInfo> gpu = TargetInfo::parse(name);
  if (!gpu || !gpu->isGpu())
    return nullptr;
  if (gpu->capability < TargetInfo::oldestCapability)
    fail("cannot compile for {}: float8 needs sm_{} or later", name.str(),
         TargetInfo::oldestCapability);
  return std::make_unique<cuda::CudaTarget>(name, *gpu);
}
