#include "compiler/input/Passes.h"
#include "compiler/support/Phase.h"
#include "dialects/F8/F8.h"

using namespace mlir;

namespace f8c::compiler {
#define GEN_PASS_DEF_F32GRADIENTSPASS
#include "compiler/input/Passes.h.inc"

namespace {

struct F32Gradients : impl::F32GradientsPassBase<F32Gradients> {
  void runOnOperation() override {
    if (failed(expectPhase(*this, getOperation(), {"model"})))
      return signalPassFailure();
    getOperation().walk([](f8::ParamOp parameter) { parameter.setF32Gradient(true); });
  }
};

} // namespace
} // namespace f8c::compiler
