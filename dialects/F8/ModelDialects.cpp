#include "dialects/F8/ModelDialects.h"

#include "dialects/F8/F8.h"

#include "llvm/Config/llvm-config.h"

#if LLVM_VERSION_MAJOR < 22
#define GET_OP_CLASSES
#include "dialects/F8/ClampF.h.inc"
#define GET_OP_CLASSES
#include "dialects/F8/ClampF.cpp.inc"
#endif

namespace f8c::f8 {

void registerModelDialects(mlir::DialectRegistry &registry) {
  using namespace mlir;
  registry.insert<arith::ArithDialect, func::FuncDialect, math::MathDialect, F8Dialect>();
#if LLVM_VERSION_MAJOR < 22
  registry.addExtension(+[](MLIRContext *, math::MathDialect *dialect) {
    RegisteredOperationName::insert<math::ClampFOp>(*dialect);
  });
#endif
}

} // namespace f8c::f8
