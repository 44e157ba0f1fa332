#include "compiler/codegen/Target.h"
#include "compiler/codegen/cuda/Print.h"
#include "compiler/codegen/cuda/Tiling.h"
#include "lib/cuda/Nvrtc.h"
#include "lib/plan/Gemm.h"
#include "lib/support/Fail.h"

using namespace mlir;

namespace f8c::compiler::cuda {
namespace {

/// One self-contained translation unit, so that an artifact's source compiles under any later f8c.
std::string sourceOf(ModuleOp module, const Target &target, int capability) {
  std::string source(f8c::cuda::numericsSource());
  source +=
#include "compiler/codegen/cuda/Tile.inc"
      ;
  if (llvm::any_of(module.getOps<kernel::FuncOp>(),
                   [&](kernel::FuncOp kernel) { return shapeOf(kernel, capability).cluster > 1; }))
    source +=
#include "compiler/codegen/cuda/Cluster.inc"
        ;
  if (llvm::any_of(module.getOps<kernel::FuncOp>(), [](kernel::FuncOp kernel) {
        return kernel.has<math::SinOp>() || kernel.has<math::CosOp>();
      }))
    source +=
#include "compiler/codegen/cuda/Sine.inc"
        ;
  llvm::raw_string_ostream stream(source);
  stream << "using namespace f8c;\n";
  for (kernel::FuncOp kernel : module.getOps<kernel::FuncOp>())
    if (kernel.isPublic())
      printEntry(kernel, shapeOf(kernel, capability), stream);
  printBundles(module, target, capability, stream);
  return source;
}

class CudaTarget : public Target {
public:
  CudaTarget(StringRef architecture, int capability)
      : architecture(architecture), capability(capability) {}

  std::string name() const override { return architecture; }
  TargetTraits traits() const override {
    // From sm_100 on, row scales run as MX, so every operand is padded for that mode.
    return {capability >= 100 ? gpuBlockPadding : gpuPadding, gpuBlockPadding, bandRows,
            capability >= 100 ? ScaleOrder::Mx : ScaleOrder::Hopper};
  }
  int countTilings() const override { return tilingCount; }
  Tile tileOf(kernel::FuncOp kernel) const override { return shapeOf(kernel, capability).share; }

  void generate(ModuleOp module, format::TargetT &target) const override {
    target.source = sourceOf(module, *this, capability);
    const std::string cubin = f8c::cuda::compileToCubin(target.source, architecture);
    target.code.assign(cubin.begin(), cubin.end());
  }

  std::optional<std::string> print(ModuleOp module, StringRef form) const override {
    if (form == "cuda")
      return sourceOf(module, *this, capability);
    if (form == "ptx")
      return f8c::cuda::compileToPtx(sourceOf(module, *this, capability), architecture);
    return std::nullopt;
  }

private:
  std::string architecture;
  int capability;
};

} // namespace
} // namespace f8c::compiler::cuda

std::unique_ptr<f8c::compiler::Target> f8c::compiler::createCudaTarget(StringRef name) {
  StringRef digits = name;
  int number = 0;
  if (!digits.consume_front("sm_") || digits.consumeInteger(10, number))
    return nullptr;
  if (number < f8c::cuda::oldestArchitecture)
    fail("cannot compile for {}: float8 needs sm_{} or later", name.str(),
         f8c::cuda::oldestArchitecture);
  return std::make_unique<cuda::CudaTarget>(name, number);
}
