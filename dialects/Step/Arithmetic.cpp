#include "dialects/Step/Arithmetic.h"

using namespace mlir;

namespace f8c::step {
namespace {

constexpr Arithmetic arithmeticOps[] = {
    {.name = "arith.constant"},
    {.name = "arith.addf", .flops = 1},
    {.name = "arith.subf", .flops = 1},
    {.name = "arith.mulf", .flops = 1},
    {.name = "arith.divf", .flops = 1, .isExpensive = true},
    {.name = "arith.negf"},
    {.name = "arith.maximumf"},
    {.name = "arith.minimumf"},
    {.name = "arith.cmpf"},
    {.name = "arith.andi"},
    {.name = "arith.ori"},
    {.name = "arith.xori"},
    {.name = "arith.select"},
    {.name = "math.absf"},
    {.name = "math.copysign"},
    {.name = "math.fma", .flops = 2},
    {.name = "math.floor"},
    {.name = "math.ceil"},
    {.name = "math.trunc"},
    {.name = "math.roundeven", .isExpensive = true},
    {.name = "math.sqrt", .flops = 1, .isExpensive = true},
    {.name = "math.exp", .flops = 1, .isExpensive = true},
    {.name = "math.exp2", .flops = 1, .isExpensive = true},
    {.name = "math.log", .flops = 1, .isExpensive = true},
    {.name = "math.log2", .flops = 1, .isExpensive = true},
    // These two serve only huge angles, behind a branch that is seldom taken.
    {.name = "math.sin"},
    {.name = "math.cos"},
};

} // namespace

const Arithmetic *findArithmetic(Operation *op) {
  const StringRef name = op->getName().getStringRef();
  const Arithmetic *found =
      llvm::find_if(arithmeticOps, [&](const Arithmetic &entry) { return entry.name == name; });
  return found == std::end(arithmeticOps) ? nullptr : found;
}

LogicalResult verifyArithmetic(Operation *op) {
  auto isComputeType = [](Type type) { return type.isF32() || type.isSignlessInteger(1); };
  if (findArithmetic(op) && llvm::all_of(op->getOperandTypes(), isComputeType) &&
      llvm::all_of(op->getResultTypes(), isComputeType))
    return success();
  return op->emitError() << "expected arithmetic on f32 and i1 that every target has, but got '"
                         << op->getName() << "' of type "
                         << FunctionType::get(op->getContext(), op->getOperandTypes(),
                                              op->getResultTypes());
}

} // namespace f8c::step
