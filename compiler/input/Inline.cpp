/// The pass `f8-inline`.

#include "compiler/input/Passes.h"
#include "compiler/support/Phase.h"
#include "dialects/F8/F8.h"
#include "lib/support/Limits.h"

using namespace mlir;

namespace f8c::compiler {

#define GEN_PASS_DEF_INLINEPASS
#include "compiler/input/Passes.h.inc"

namespace {

/// Replaces the calls of one function, and those of its callees, by copies of their bodies.
class Inliner {
public:
  Inliner(func::FuncOp function, const SymbolTable &functions, SetVector<func::FuncOp> &callees)
      : function(function), functions(functions), callees(callees), builder(function) {}

  LogicalResult run() {
    for (func::CallOp call : llvm::to_vector(function.getOps<func::CallOp>())) {
      builder.setInsertionPoint(call);
      stack = {function};
      SmallVector<Value> results;
      if (failed(expand(call, call.getLoc(), call.getOperands(), nullptr, results)))
        return failure();
      call.replaceAllUsesWith(results);
      call.erase();
    }
    return success();
  }

private:
  /// `recipe` is the default recipe of the innermost callee so far that has one.
  LogicalResult expand(func::CallOp call, Location loc, ValueRange operands, f8::RecipeAttr recipe,
                       SmallVectorImpl<Value> &results) {
    auto callee = functions.lookup<func::FuncOp>(call.getCallee());
    if (failed(checkCall(call, loc, callee)))
      return failure();
    callees.insert(callee);
    stack.push_back(callee);
    if (auto own = callee->getAttrOfType<f8::RecipeAttr>(f8::recipeAttr))
      recipe = own;

    IRMapping mapping;
    for (auto [index, operand] : llvm::enumerate(llvm::to_vector(operands))) {
      if (callee.getArgAttr(index, f8::frozenAttr) && failed(freeze(loc, operand)))
        return failure();
      mapping.map(callee.getArgument(index), operand);
    }
    for (Operation &op : callee.front().without_terminator())
      if (failed(copy(op, CallSiteLoc::get(op.getLoc(), loc), recipe, mapping)))
        return failure();
    for (const auto [index, value] : llvm::enumerate(callee.front().back().getOperands())) {
      results.push_back(mapping.lookup(value));
      if (callee.getResultAttr(index, f8::frozenAttr) && failed(freeze(loc, results.back())))
        return failure();
    }
    stack.pop_back();
    return success();
  }

  LogicalResult checkCall(func::CallOp call, Location loc, func::FuncOp callee) const {
    if (llvm::is_contained(stack, callee))
      return emitError(loc) << "expected no recursion, but '" << callee.getSymName()
                            << "' calls itself, perhaps through other functions";
    if (std::ssize(stack) > maxNesting)
      return emitError(loc) << "calls are nested deeper than the limit of " << maxNesting;
    if (!callee.getBody().hasOneBlock() || !isa<func::ReturnOp>(callee.front().back()))
      return emitError(loc) << "expected '" << callee.getSymName()
                            << "' to have a body of one block";
    return success(succeeded(checkAttributesOf(call)) && succeeded(checkAttributesOf(callee)) &&
                   succeeded(checkAttributesOf(&callee.front().back())));
  }

  LogicalResult copy(Operation &op, Location loc, f8::RecipeAttr recipe, IRMapping &mapping) {
    if (++copies > maxOps)
      return emitError(function.getLoc())
             << "expected at most " << maxOps << " ops, with those of every call";
    if (auto call = dyn_cast<func::CallOp>(op)) {
      SmallVector<Value> results;
      const SmallVector<Value> operands =
          llvm::map_to_vector(op.getOperands(), [&](Value each) { return mapping.lookup(each); });
      if (failed(expand(call, loc, operands, recipe, results)))
        return failure();
      mapping.map(op.getResults(), results);
      return success();
    }
    if (isa<f8::ParamOp>(op) && !declarations.insert(&op).second)
      return emitError(loc) << "expected no 'f8.param' in a function that is called more than "
                               "once; declare it in the caller, and pass it to each call";
    if (auto quantize = dyn_cast<f8::QuantizeOp>(op);
        quantize && quantize.getName() && !declarations.insert(&op).second)
      return emitError(loc) << "expected no named 'f8.quantize' in a function that is called more "
                               "than once; leave the name out, or cast in the caller";

    Operation *copied = builder.clone(op, mapping);
    copied->setLoc(loc);
    if (auto linear = dyn_cast<f8::LinearOpInterface>(copied);
        linear && recipe && !linear.getRecipeAttr())
      linear.setRecipeAttr(recipe);
    return success();
  }

  /// Stops the gradient of `value`. Of float8, only an argument has one, which no op can stop.
  LogicalResult freeze(Location loc, Value &value) {
    auto dequantize = value.getDefiningOp<f8::DequantizeOp>();
    Value source = dequantize ? dequantize->getOperand(0) : value;
    const Type element = getElementTypeOrSelf(source);
    if (auto argument = dyn_cast<BlockArgument>(source);
        argument && f8::isFloat8(element) &&
        !function.getArgAttr(argument.getArgNumber(), f8::frozenAttr))
      return emitError(loc) << "a call cannot freeze a float8 argument; mark the model's own "
                            << "argument " << f8::frozenAttr;
    if (isa<RankedTensorType>(source.getType()) && f8::isWide(element))
      value = f8::StopGradientOp::create(builder, loc, value);
    return success();
  }

  func::FuncOp function;
  const SymbolTable &functions;
  SetVector<func::FuncOp> &callees;
  OpBuilder builder;
  SmallVector<func::FuncOp> stack;
  /// The parameters and named casts that have been copied, each of which may exist only once.
  DenseSet<Operation *> declarations;
  size_t copies = 0;
};

struct Inline : impl::InlinePassBase<Inline> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(expectPhase(*this, module, {"model"})))
      return signalPassFailure();
    const SymbolTable functions(module);
    SetVector<func::FuncOp> callees;
    for (func::FuncOp function : module.getOps<func::FuncOp>())
      if (function.isPublic() && failed(Inliner(function, functions, callees).run()))
        return signalPassFailure();
    for (func::FuncOp callee : callees)
      if (callee.isPrivate())
        callee.erase();
  }
};

} // namespace
} // namespace f8c::compiler
