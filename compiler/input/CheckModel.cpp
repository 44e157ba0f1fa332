#include "compiler/input/Advice.h"
#include "compiler/input/Elementwise.h"
#include "compiler/input/FlattenViews.h"
#include "compiler/input/Passes.h"
#include "compiler/support/IRUtils.h"
#include "compiler/support/Phase.h"
#include "dialects/F8/Recipe.h"
#include "dialects/Step/Step.h"
#include "lib/support/Limits.h"
#include "lib/support/Shape.h"

#include "llvm/Support/JSON.h"

using namespace mlir;

namespace f8c::compiler {
#define GEN_PASS_DEF_CHECKMODELPASS
#include "compiler/input/Passes.h.inc"

namespace {

LogicalResult checkShape(Value value) {
  auto refuse = [&](const Twine &expected) {
    return emitError(value.getLoc()) << "expected " << expected << ", but got " << value.getType();
  };
  auto type = dyn_cast<RankedTensorType>(value.getType());
  if (!type || type.getEncoding())
    return refuse("a ranked tensor with no encoding");
  if (std::cmp_greater(type.getRank(), Shape::maxRank))
    return refuse("a rank of at most " + Twine(Shape::maxRank));
  if (type.getRank() > 0 && !isLabels(value) &&
      (type.getShape().back() < 1 || type.getShape().back() > maxColumns))
    return refuse("a static last dimension from 1 to 2^30");
  double elements = 1;
  for (const int64_t size : type.getShape())
    elements *= static_cast<double>(std::max<int64_t>(size, 1));
  return elements > maxElements ? refuse("at most 2^40 elements") : success();
}

LogicalResult checkWide(Value value) {
  if (f8::isWide(getElementTypeOrSelf(value)))
    return success();
  return emitError(value.getLoc())
         << "expected a tensor of bf16, f16 or f32, but got " << value.getType();
}

/// Bounds the ops behind a mask. Masks are never stored, so each user recomputes all of them.
LogicalResult checkMask(Operation *op) {
  SetVector<Operation *> behind;
  behind.insert(op);
  for (size_t next = 0; next < behind.size(); ++next) {
    if (behind.size() > maxMaskOps)
      return op->emitOpError() << "expected a mask to be made of at most " << maxMaskOps << " ops";
    for (Value operand : behind[next]->getOperands())
      if (getElementTypeOrSelf(operand).isSignlessInteger(1))
        behind.insert(operand.getDefiningOp());
  }
  return success();
}

LogicalResult checkElementwise(Operation *op) {
  Value result = op->getResult(0);
  auto tensor = dyn_cast<ShapedType>(result.getType());
  if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
    if (tensor && !isa<SplatElementsAttr>(constant.getValue()))
      return op->emitOpError("expected one value for all elements; use 'f8.param' for a table");
    // A float literal with no type is an f64.
    if (result.getType().isF64())
      return llvm::all_of(op->getUsers(), llvm::IsaPred<f8::BroadcastOp>)
                 ? success()
                 : op->emitOpError("expected ': f32', since only 'f8.broadcast' takes an f64");
  }
  // MLIR lets a static size stand for a dynamic one.
  for (Type type : op->getOperandTypes())
    if (auto operand = dyn_cast<ShapedType>(type);
        operand && operand.getShape() != tensor.getShape())
      return op->emitOpError() << "expected operands with the shape of " << tensor << ", but got "
                               << operand;
  if (auto truncate = dyn_cast<arith::TruncFOp>(op)) {
    const auto nearest = arith::RoundingMode::to_nearest_even;
    if (const auto mode = truncate.getRoundingmode().value_or(nearest); mode != nearest)
      return op->emitOpError() << "expected to round to_nearest_even, but got "
                               << stringifyEnum(mode);
  }
  return getElementTypeOrSelf(result).isSignlessInteger(1) ? checkMask(op) : checkWide(result);
}

/// An attribute under another dialect's prefix belongs to that dialect, unless it looks like a
/// misspelling of one of f8c's.
bool looksMeantForF8c(NamedAttribute attribute) {
  const StringRef name = attribute.getName();
  const auto [prefix, key] = name.split('.');
  return key.empty() || prefix == "step" ||
         (prefix.starts_with_insensitive("f") && prefix.contains('8')) ||
         llvm::is_contained({"recipe", "frozen", "f32_gradient"}, key) ||
         isa<f8::F8Dialect>(attribute.getValue().getDialect());
}

/// Refuses misspelt attributes. The dialect's own verifier checks those that begin with `f8.`.
template <typename Attributes>
LogicalResult checkAttributes(const Attributes &attributes, Location loc) {
  for (const NamedAttribute attribute : attributes)
    if (!attribute.getName().getValue().starts_with("f8.") && looksMeantForF8c(attribute))
      return f8::refuseAttribute(loc, attribute.getName());
  return success();
}

LogicalResult checkCount(Location loc, size_t count, size_t limit, StringRef what) {
  if (count <= limit)
    return success();
  return emitError(loc) << "expected at most " << limit << " " << what << ", but got " << count;
}

LogicalResult checkDequantize(f8::DequantizeOp op) {
  // A scale's dynamic rows are taken to be those of the codes.
  if (auto quantize = op.getInput().getDefiningOp<f8::QuantizeOp>();
      quantize && !op.getScale().getType().hasStaticShape() &&
      f8::blockOf(resolveCast(op.getContext(), quantize.getCastAttr()).granularity)[0] > 1)
    return op.emitOpError("expected static rows for blocks of 128 x 128; cast dynamic ones with "
                          "granularity = block1x128");
  for (OpOperand &use : op->getUses()) {
    if (isa<f8::LinearOp>(use.getOwner())
            ? use.getOperandNumber() < 2
            : isa<f8::LinearCrossEntropyOp>(use.getOwner()) && use.getOperandNumber() == 1)
      continue;
    InFlightDiagnostic error = use.getOwner()->emitOpError(
        "cannot take the result of 'f8.dequantize', which is only for "
        "the input or weight of 'f8.linear' and the weight of a loss; widen the float8 with "
        "'arith.extf' and multiply by the scale");
    error.attachNote(op.getLoc()) << "it is dequantized here";
    return error;
  }
  return success();
}

/// Integers take part in no arithmetic, and are never returned.
LogicalResult checkIndexUses(Value value) {
  for (Operation *user : value.getUsers()) {
    if (!isa<f8::LinearCrossEntropyOp, f8::GroupedLinearOp, f8::RouteOp, f8::DispatchOp,
             f8::CombineOp>(user))
      return user->emitOpError()
             << "cannot take " << value.getType()
             << ", since integers are only for 'f8.linear_cross_entropy', "
             << "'f8.grouped_linear', 'f8.route', 'f8.dispatch' and 'f8.combine'";
    if (isa<f8::LinearCrossEntropyOp>(user) && !isLabels(value))
      return user->emitOpError("expected its labels to be an argument that only losses take");
  }
  return success();
}

/// The gradient of a float8 argument is that of its `f8.dequantize`, which gives it its type.
LogicalResult checkArgumentType(func::FuncOp function, BlockArgument argument) {
  if (f8::isIndex(getElementTypeOrSelf(argument)))
    return checkIndexUses(argument);
  if (!f8::isFloat8(getElementTypeOrSelf(argument)))
    return checkWide(argument);
  auto isLikeFirst = [&](Operation *user) {
    return isa<f8::DequantizeOp>(user) &&
           user->getResultTypes() == argument.user_begin()->getResultTypes();
  };
  if (function.getArgAttr(argument.getArgNumber(), f8::frozenAttr) ||
      (!argument.use_empty() && llvm::all_of(argument.getUsers(), isLikeFirst)))
    return success();
  return emitError(argument.getLoc())
         << "expected a float8 argument to be " << f8::frozenAttr
         << ", or to be used only by 'f8.dequantize' to one type, which its gradient then has";
}

LogicalResult checkCastNames(func::FuncOp function) {
  llvm::StringSet<> names;
  for (f8::QuantizeOp op : function.getOps<f8::QuantizeOp>())
    if (const std::optional<StringRef> name = op.getName();
        name && (name->empty() || !llvm::json::isUTF8(*name) || !names.insert(*name).second))
      return op.emitOpError() << "expected a name that is UTF-8, not empty and no other cast's, "
                              << "but got " << op.getNameAttr();
  return success();
}

LogicalResult checkOp(Operation *op) {
  if (!isa_and_present<f8::F8Dialect>(op->getDialect()) &&
      (!isElementwise(op) || isa<step::BroadcastOp>(op)))
    return op->emitError()
           << "expected an f8 op or an elementwise float op that f8c knows, but got '"
           << op->getName() << "'; " << adviceForOp(op->getContext(), op->getName().getStringRef());
  if (failed(checkCount(op->getLoc(), op->getNumResults(), maxPorts, "results")) ||
      failed(checkCount(op->getLoc(), op->getNumOperands(), maxPorts, "operands")))
    return failure();
  for (Value result : op->getResults())
    if ((!result.getType().isIntOrFloat() && failed(checkShape(result))) ||
        (isa<f8::RouteOp>(op) && failed(checkIndexUses(result))))
      return failure();
  if (failed(checkAttributesOf(op)))
    return failure();
  if (auto dequantize = dyn_cast<f8::DequantizeOp>(op))
    return checkDequantize(dequantize);
  return isElementwise(op) ? checkElementwise(op) : success();
}

/// Tensors and their gradients share one namespace in files, so all of their names must differ.
class NameTable {
public:
  LogicalResult add(StringRef name, Location loc) {
    if (name.empty() || name == "__metadata__" || !llvm::json::isUTF8(name))
      return emitError(loc) << "expected a name that is UTF-8, not empty and not '__metadata__', "
                            << "but got " << StringAttr::get(loc.getContext(), name);
    for (const std::string &taken : {name.str(), (name + ".grad").str()}) {
      const auto [entry, isNew] = names.try_emplace(taken, loc);
      if (isNew)
        continue;
      InFlightDiagnostic error =
          emitError(loc) << "expected each tensor and gradient to have a name of its own, but got '"
                         << taken << "' twice";
      error.attachNote(entry->second) << "it is first used here";
      return error;
    }
    return success();
  }

private:
  llvm::StringMap<Location> names;
};

LogicalResult checkFunction(func::FuncOp function) {
  if (!function.getBody().hasOneBlock() || function.getNumResults() == 0 ||
      !isa<func::ReturnOp>(function.front().back()))
    return function.emitError("expected a function with one block that returns a result");
  const Location loc = function.getLoc();
  if (failed(checkCount(loc, function.front().getOperations().size(), maxOps, "ops")) ||
      failed(checkCount(loc, function.getNumArguments(), maxPorts, "arguments")) ||
      failed(checkCount(loc, function.getNumResults(), maxPorts, "results")))
    return failure();

  Operation *returned = function.front().getTerminator();
  if (failed(checkAttributesOf(function)) || failed(checkAttributesOf(returned)))
    return failure();

  NameTable names;
  for (BlockArgument argument : function.getArguments())
    if (failed(checkShape(argument)) || failed(checkArgumentType(function, argument)) ||
        failed(names.add(argumentName(function, argument.getArgNumber()), argument.getLoc())))
      return failure();
  for (Operation &op : function.front().without_terminator()) {
    auto parameter = dyn_cast<f8::ParamOp>(op);
    if (failed(checkOp(&op)) || (parameter && failed(names.add(parameter.getName(), op.getLoc()))))
      return failure();
  }
  for (const auto [index, result] : llvm::enumerate(returned->getOperands()))
    if (failed(checkShape(result)) ||
        (!f8::isFloat8(getElementTypeOrSelf(result)) && failed(checkWide(result))) ||
        failed(names.add(resultName(function, index), returned->getLoc())))
      return failure();
  return checkCastNames(function);
}

struct CheckModel : impl::CheckModelPassBase<CheckModel> {
  void runOnOperation() override {
    if (failed(expectPhase(*this, getOperation(), {"model"})) || failed(checkModel(getOperation())))
      return signalPassFailure();
    markAllAnalysesPreserved();
  }
};

} // namespace

LogicalResult checkAttributesOf(Operation *op) {
  SmallVector<DictionaryAttr> ofTensors;
  if (auto function = dyn_cast<func::FuncOp>(op)) {
    function.getAllArgAttrs(ofTensors);
    function.getAllResultAttrs(ofTensors);
  }
  for (DictionaryAttr attributes : ofTensors)
    if (failed(checkAttributes(attributes, op->getLoc())))
      return failure();
  return checkAttributes(op->getDiscardableAttrs(), op->getLoc());
}

LogicalResult checkModel(ModuleOp module) {
  if (failed(checkAttributesOf(module)))
    return failure();
  for (Operation &op : *module.getBody()) {
    auto function = dyn_cast<func::FuncOp>(op);
    if (!function)
      return emitError(op.getLoc())
             << "expected only functions in a model's module, but got '" << op.getName() << "'";
    if (failed(checkFunction(function)))
      return failure();
  }
  return success();
}

} // namespace f8c::compiler
