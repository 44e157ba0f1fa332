#include "compiler/driver/Pipeline.h"
#include "lib/support/Files.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"

#include <unistd.h>

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  f8c::compiler::registerDialectsAndPasses(registry);
  mlir::registerTransformsPasses();
  auto [input, output] =
      mlir::registerAndParseCLIOptions(argc, argv, "Runs f8c's passes\n", registry);
  // MLIR would open a name such as /dev/stdout anew, and truncate the file behind it.
  if (f8c::isOpenAs(output, STDOUT_FILENO))
    output = "-";
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, input, output, registry));
}
