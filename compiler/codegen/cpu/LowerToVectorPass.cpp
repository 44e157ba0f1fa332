/// The lowering as a pass, for f8c-opt.

#include "compiler/codegen/cpu/Emitter.h"
#include "compiler/codegen/cpu/LowerToVector.h"
#include "compiler/support/Phase.h"

using namespace mlir;

namespace f8c::compiler::cpu {
namespace {

struct LowerToVectorPass : PassWrapper<LowerToVectorPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(LowerToVectorPass)

  LowerToVectorPass() = default;
  LowerToVectorPass(const LowerToVectorPass &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "f8-lower-to-vector"; }
  StringRef getDescription() const override {
    return "Replace the module by its kernels' CPU code";
  }
  void getDependentDialects(DialectRegistry &registry) const override { addDialects(registry); }
  static void addDialects(DialectRegistry &registry) {
    registry.insert<arith::ArithDialect, func::FuncDialect, LLVM::LLVMDialect, math::MathDialect,
                    scf::SCFDialect, vector::VectorDialect>();
  }
  void runOnOperation() override {
    if (lanes != 32 && lanes != 64) {
      emitError(getOperation().getLoc())
          << "expected lanes to be 32 or 64, but got " << lanes.getValue();
      return signalPassFailure();
    }
    if (failed(enterPhase(*this, getOperation(), {"fuse", "plan", "horizontal-fusion"})))
      return signalPassFailure();
    const WalkResult walked = getOperation().walk([](kernel::StoreScalesOp store) -> WalkResult {
      if (store.getTransposed() || store.getTiled() || store.getPadding() != 1)
        return store.emitOpError("expected a plain grid, since the CPU's GEMM takes no other");
      return success();
    });
    if (walked.wasInterrupted())
      return signalPassFailure();
    getOperation().getRegion().takeBody(lowerToVector(getOperation(), lanes)->getRegion());
  }

  Option<int64_t> lanes{*this, "lanes", llvm::cl::desc("32 for AVX2, 64 for AVX-512"),
                        llvm::cl::init(32)};
};

} // namespace

void registerLowerToVector(DialectRegistry &registry) {
  LowerToVectorPass::addDialects(registry);
  PassRegistration<LowerToVectorPass>();
}

} // namespace f8c::compiler::cpu
