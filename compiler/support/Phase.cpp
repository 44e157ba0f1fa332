#include "compiler/support/Phase.h"

#include "dialects/F8/F8.h"

using namespace mlir;

namespace f8c::compiler {

LogicalResult expectPhase(const Pass &pass, ModuleOp module, ArrayRef<StringRef> expected) {
  const auto attribute = module->getAttrOfType<StringAttr>(f8::phaseAttr);
  const StringRef phase = attribute ? attribute.getValue() : "model";
  if (llvm::is_contained(expected, phase))
    return success();
  auto describe = [](StringRef name) {
    return name == "model" ? "a model before any phase"
                           : ("the IR after phase '" + name + "' (--f8-" + name + ")").str();
  };
  return emitError(module.getLoc()) << "--" << pass.getArgument() << " expects "
                                    << llvm::join(llvm::map_to_vector(expected, describe), " or ")
                                    << ", but got " << describe(phase);
}

LogicalResult enterPhase(const Pass &pass, ModuleOp module, ArrayRef<StringRef> expected) {
  if (failed(expectPhase(pass, module, expected)))
    return failure();
  module->setAttr(f8::phaseAttr,
                  StringAttr::get(module.getContext(), pass.getArgument().split('-').second));
  return success();
}

LogicalResult expectPositive(ModuleOp module, StringRef name, int64_t value) {
  if (value > 0)
    return success();
  return emitError(module.getLoc()) << "expected " << name << " to be positive, but got " << value;
}

} // namespace f8c::compiler
