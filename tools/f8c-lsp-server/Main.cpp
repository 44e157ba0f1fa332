/// It links the dialects alone, since the passes would bring in all of LLVM.

#include "dialects/F8/ModelDialects.h"
#include "dialects/Kernel/Kernel.h"
#include "dialects/Plan/Plan.h"
#include "dialects/Step/Step.h"

#include "mlir/Tools/mlir-lsp-server/MlirLspServerMain.h"

int main(int argc, char **argv) {
  using namespace mlir;
  using namespace f8c;
  DialectRegistry registry;
  f8::registerModelDialects(registry);
  registry.insert<step::StepDialect, kernel::KernelDialect, plan::PlanDialect>();
  return failed(MlirLspServerMain(argc, argv, registry)) ? 1 : 0;
}
