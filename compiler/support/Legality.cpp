#include "compiler/support/Legality.h"

#include "dialects/Step/Step.h"

using namespace mlir;

namespace f8c::compiler {
namespace {

bool isFloatMatrix(Type type) {
  const Type element = getElementTypeOrSelf(type);
  return step::isMatrix(type) && (f8::isWide(element) || f8::isFloat8(element));
}

bool isStorableMatrix(Type type) {
  return isFloatMatrix(type) || (step::isMatrix(type) && f8::isIndex(getElementTypeOrSelf(type)));
}

bool isMatrixOrMask(Type type) {
  return isStorableMatrix(type) ||
         (step::isMatrix(type) && getElementTypeOrSelf(type).isSignlessInteger(1));
}

LogicalResult verifySignature(func::FuncOp function) {
  if (!function.getBody().hasOneBlock() || !isa<func::ReturnOp>(function.front().back()))
    return function.emitError("expected a function with one block that ends with a return");
  auto isArgumentType = [](Type type) {
    return isStorableMatrix(type) && step::hasStaticWidth(type);
  };
  if (!llvm::all_of(function.getArgumentTypes(), isArgumentType) ||
      !llvm::all_of(function.getResultTypes(), isFloatMatrix))
    return function.emitError() << "expected a flattened function over matrices of floats, but got "
                                << function.getFunctionType();

  SmallVector<DictionaryAttr> ports;
  function.getAllArgAttrs(ports);
  function.getAllResultAttrs(ports);
  for (DictionaryAttr attributes : ports)
    if (!attributes.getAs<StringAttr>(f8::nameAttr) ||
        !attributes.getAs<DenseI64ArrayAttr>(step::shapeAttr))
      return function.emitError() << "expected " << f8::nameAttr << " and " << step::shapeAttr
                                  << " on each argument and result";
  for (const auto [index, type] : llvm::enumerate(function.getArgumentTypes()))
    if (!isFloatMatrix(type) && !function.getArgAttr(index, f8::frozenAttr))
      return function.emitError() << "expected " << f8::frozenAttr << " on each integer argument";
  return success();
}

} // namespace

LogicalResult refuseOp(const Pass &pass, Operation *op) {
  return op->emitError() << "--" << pass.getArgument() << " cannot take this '" << op->getName()
                         << "', which the phase before it does not produce";
}

LogicalResult verifyFunctions(const Pass &pass, ModuleOp module,
                              function_ref<bool(Operation *)> isLegal) {
  for (func::FuncOp function : module.getOps<func::FuncOp>()) {
    if (failed(verifySignature(function)))
      return failure();
    for (Operation *op : step::opsOf(function))
      if (!isa<func::ReturnOp, step::YieldOp>(op) &&
          !(llvm::all_of(op->getResultTypes(), isMatrixOrMask) && isLegal(op)))
        return refuseOp(pass, op);
  }
  return success();
}

LogicalResult verifyOutputsAreDistinct(ModuleOp module) {
  DenseSet<Value> outputs;
  for (func::FuncOp function : module.getOps<func::FuncOp>())
    for (Operation *op : step::opsOf(function)) {
      if (!op->hasTrait<OpTrait::IsTerminator>())
        continue;
      for (Value output : op->getOperands())
        if (isa<BlockArgument>(output) || output.getDefiningOp<step::StateOp>() ||
            !outputs.insert(output).second)
          return op->emitError("expected each result and gradient to be computed, and returned "
                               "only once");
    }
  return success();
}

} // namespace f8c::compiler
