#include "compiler/input/FlattenRouting.h"
#include "compiler/input/FlattenViews.h"
#include "compiler/input/Passes.h"
#include "compiler/support/IRUtils.h"
#include "compiler/support/Phase.h"
#include "dialects/F8/Recipe.h"
#include "dialects/Step/Step.h"

#include "llvm/ADT/IntEqClasses.h"

using namespace mlir;

namespace f8c::compiler {
#define GEN_PASS_DEF_FLATTENPASS
#include "compiler/input/Passes.h.inc"

namespace {

/// Numbers a function's dynamic dimensions, by union-find. An op's operands and results line up
/// from the last dimension, or around a dispatch, a combine, a reshape or a loss from the first,
/// and dynamic dimensions that line up are unified. The exception is the rows of a grid of scales,
/// which are a *derived* dimension: the count of blocks along another.
class DynamicDims {
public:
  explicit DynamicDims(func::FuncOp function) {
    llvm::for_each(function.getArguments(), [&](Value argument) { declare(argument); });
    for (Operation &op : function.front().without_terminator())
      for (Value result : op.getResults()) {
        declare(result);
        if (const int64_t rows = blockRowsOf(result); rows > 1 && shapes[result][0] < 0)
          derived.push_back({-1 - shapes[result][0], -1 - shapes[op.getOperand(0)][0], rows});
        else if (auto loss = dyn_cast<f8::LinearCrossEntropyOp>(op))
          tieLeading(loss.getInput(), loss.getLabels());
        else if (isa<f8::DispatchOp, f8::CombineOp, f8::ReshapeOp>(op))
          llvm::for_each(op.getOperands(), [&](Value operand) { tieLeading(operand, result); });
        else
          llvm::for_each(op.getOperands(), [&](Value operand) { tie(operand, result); });
      }
    // Equal casts are merged later, so equal grids must have the same derived dimension.
    DenseMap<std::pair<unsigned, int64_t>, int64_t> grids;
    for (const auto &[dim, source, rows] : derived)
      tied.join(dim, grids.try_emplace({tied.findLeader(source), rows}, dim).first->second);
    tied.compress();
  }

  /// Returns the derived dimensions in the form of `step::derivedDimsAttr`.
  SmallVector<int64_t> listDerived() const {
    SmallVector<int64_t> numbers;
    for (const auto &[dim, source, rows] : derived)
      numbers.append({tied[dim], tied[source], rows});
    return numbers;
  }

  /// Returns the shape of `value`, with -1 - i for dynamic dimension i.
  SmallVector<int64_t> shapeOf(Value value) const {
    return llvm::map_to_vector(shapes.at(value), [&](int64_t size) {
      return size < 0 ? -1 - int64_t{tied[-1 - size]} : size;
    });
  }

private:
  /// Returns the rows that share a row of scales if `value` is a grid of scales, and else 1.
  static int64_t blockRowsOf(Value value) {
    auto quantize = value.getDefiningOp<f8::QuantizeOp>();
    if (!quantize || value != quantize.getScale())
      return 1;
    return f8::blockOf(resolveCast(value.getContext(), quantize.getCastAttr()).granularity)[0];
  }

  void declare(Value value) {
    SmallVector<int64_t> &shape = shapes[value];
    for (const int64_t size : cast<RankedTensorType>(value.getType()).getShape())
      shape.push_back(ShapedType::isDynamic(size) ? -1 - int64_t{count++} : size);
    tied.grow(count);
  }

  void tie(Value a, Value b) { tiePairs(llvm::reverse(shapes.at(a)), llvm::reverse(shapes.at(b))); }
  void tieLeading(Value a, Value b) { tiePairs(shapes.at(a), shapes.at(b)); }

  template <typename Sizes>
  void tiePairs(const Sizes &a, const Sizes &b) {
    for (const auto [ofA, ofB] : llvm::zip(a, b))
      if (ofA < 0 && ofB < 0)
        tied.join(-1 - ofA, -1 - ofB);
  }

  DenseMap<Value, SmallVector<int64_t>> shapes;
  /// For each derived dimension: its index, the dimension whose blocks it counts, and their size.
  SmallVector<std::array<int64_t, 3>> derived;
  llvm::IntEqClasses tied;
  unsigned count = 0;
};

step::ExtentAttr productOf(MLIRContext *context, ArrayRef<int64_t> sizes) {
  int64_t factor = 1;
  SmallVector<unsigned> dims;
  for (const int64_t size : sizes)
    if (size < 0)
      dims.push_back(-1 - size);
    else
      factor *= size;
  return step::ExtentAttr::get(context, factor, dims, 1);
}

Type flatten(Type type, ArrayRef<int64_t> shape) {
  if (shape.size() < 2)
    return type;
  return step::getMatrix(productOf(type.getContext(), shape.drop_back()),
                         productOf(type.getContext(), shape.back()), getElementTypeOrSelf(type));
}

/// Replaces the uses of `op` by a `step.broadcast`, which can only take one row to all. Where `op`
/// keeps some leading dimensions and adds others, each run of added ones first becomes a
/// `step.repeat`.
void flattenBroadcast(f8::BroadcastOp op, const DynamicDims &dims) {
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  const SmallVector<int64_t> to = dims.shapeOf(op);
  SmallVector<int64_t> shape = dims.shapeOf(op.getInput());
  shape.insert(shape.begin(), to.size() - shape.size(), 1);
  Value value = op.getInput();
  const bool hasOneRow = step::hasOneRow(value);
  for (int64_t end = std::ssize(to) - 1, begin = end; !hasOneRow && end > 0; end = --begin) {
    while (begin > 0 && shape[begin - 1] == 1)
      --begin;
    const ArrayRef<int64_t> added = ArrayRef(to).slice(begin, end - begin);
    if (llvm::all_of(added, [](int64_t size) { return size == 1; }))
      continue;
    llvm::copy(added, shape.begin() + begin);
    value =
        step::RepeatOp::create(builder, flatten(value.getType(), shape), value,
                               productOf(op.getContext(), ArrayRef(to).drop_back().drop_front(end)),
                               productOf(op.getContext(), added));
  }
  op.replaceAllUsesWith(step::BroadcastOp::create(builder, op.getType(), value).getResult());
}

/// Broadcasts a condition that was a scalar. `arith.select` accepts a scalar condition for tensors,
/// but not the tensor of rank 0 that it has become.
void broadcastCondition(arith::SelectOp select) {
  Type type =
      cast<RankedTensorType>(select.getType()).clone(IntegerType::get(select.getContext(), 1));
  OpBuilder builder(select);
  if (select.getCondition().getType() != type)
    select.getConditionMutable().assign(
        step::BroadcastOp::create(builder, select.getLoc(), type, select.getCondition()));
}

void turnScalarsIntoTensors(Block &body) {
  for (Operation &op : body) {
    if (op.getNumResults() != 1 || isa<ShapedType>(op.getResultTypes()[0]))
      continue;
    auto constant = dyn_cast<arith::ConstantOp>(op);
    if (constant && constant.getType().isF64()) {
      auto value = static_cast<float>(cast<FloatAttr>(constant.getValue()).getValueAsDouble());
      constant.setValueAttr(Builder(&op).getF32FloatAttr(value));
    }
    auto type = RankedTensorType::get({}, constant ? constant.getValue().getType()
                                                   : op.getResultTypes()[0]);
    op.getResult(0).setType(type);
    if (constant)
      constant.setValueAttr(DenseElementsAttr::get(type, constant.getValue()));
  }
}

void turnParametersIntoArguments(func::FuncOp function) {
  Builder builder(function.getContext());
  SmallVector<DictionaryAttr> attributes;
  function.getAllArgAttrs(attributes);
  for (f8::ParamOp parameter : llvm::make_early_inc_range(function.getOps<f8::ParamOp>())) {
    NamedAttrList list;
    list.set(f8::nameAttr, parameter.getNameAttr());
    list.set(step::parameterAttr, builder.getUnitAttr());
    if (parameter.getFrozen())
      list.set(f8::frozenAttr, builder.getUnitAttr());
    if (parameter.getF32Gradient())
      list.set(step::f32GradientAttr, builder.getUnitAttr());
    attributes.push_back(builder.getDictionaryAttr(list));
    parameter.replaceAllUsesWith(
        Value(function.front().addArgument(parameter.getType(), parameter.getLoc())));
    parameter.erase();
  }
  function.setType(
      builder.getFunctionType(function.front().getArgumentTypes(), function.getResultTypes()));
  function.setAllArgAttrs(attributes);
}

/// Records the name and shape of each argument and result, before flattening changes their types.
void describeSignature(func::FuncOp function, const DynamicDims &dims) {
  Builder builder(function.getContext());
  auto describe = [&](DictionaryAttr given, StringAttr name, Value value, bool isResult) {
    NamedAttrList list(given);
    list.set(f8::nameAttr, name);
    list.set(step::shapeAttr, builder.getDenseI64ArrayAttr(dims.shapeOf(value)));
    if (isResult && (list.erase(f8::frozenAttr) || value.getDefiningOp<f8::QuantizeOp>() ||
                     f8::isFloat8(getElementTypeOrSelf(value))))
      list.set(step::noGradAttr, builder.getUnitAttr());
    if (f8::isIndex(getElementTypeOrSelf(value)))
      list.set(f8::frozenAttr, builder.getUnitAttr());
    return list.getDictionary(function.getContext());
  };
  // Setting them one by one would copy the whole list each time.
  SmallVector<DictionaryAttr> ofArguments, ofResults;
  for (const auto [i, argument] : llvm::enumerate(function.getArguments()))
    ofArguments.push_back(describe(function.getArgAttrDict(i), argumentName(function, i), argument,
                                   /*isResult=*/false));
  for (const auto [i, result] : llvm::enumerate(function.front().back().getOperands()))
    ofResults.push_back(describe(function.getResultAttrDict(i), resultName(function, i), result,
                                 /*isResult=*/true));
  function.setAllArgAttrs(ofArguments);
  function.setAllResultAttrs(ofResults);
  if (const SmallVector<int64_t> derived = dims.listDerived(); !derived.empty())
    function->setAttr(step::derivedDimsAttr, builder.getDenseI64ArrayAttr(derived));
}

struct Flatten : impl::FlattenPassBase<Flatten> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(enterPhase(*this, module, {"model"})) || failed(checkModel(module)))
      return signalPassFailure();
    for (func::FuncOp function : module.getOps<func::FuncOp>())
      flattenFunction(function);
  }

  void flattenFunction(func::FuncOp function) {
    Block &body = function.front();
    turnParametersIntoArguments(function);
    // Ops derived from this one inherit its location, so `f8c explain` can name their source.
    for (Operation &op : body.without_terminator())
      op.setLoc(NameLoc::get(op.getName().getIdentifier(), op.getLoc()));
    turnScalarsIntoTensors(body);
    const DynamicDims dims(function);
    describeSignature(function, dims);

    auto retype = [&](Value value) {
      SmallVector<int64_t> shape = dims.shapeOf(value);
      if (isLabels(value))
        shape.append(shape.empty() ? 2 : 1, 1);
      value.setType(flatten(value.getType(), shape));
    };
    llvm::for_each(body.getArguments(), retype);
    for (Operation &op : body) {
      llvm::for_each(op.getResults(), retype);
      if (auto constant = dyn_cast<arith::ConstantOp>(op))
        constant.setValueAttr(cast<DenseElementsAttr>(constant.getValue())
                                  .resizeSplat(cast<ShapedType>(constant.getType())));
    }
    // In reverse, so that no broadcast has had its operand replaced by a value unknown to `dims`.
    const auto broadcasts = llvm::to_vector(body.getOps<f8::BroadcastOp>());
    for (f8::BroadcastOp op : llvm::reverse(broadcasts))
      flattenBroadcast(op, dims);
    llvm::for_each(body.getOps<arith::SelectOp>(), broadcastCondition);
    flattenRouting(body);
    flattenViews(function);
    eraseUnused(body);
    function.setType(
        FunctionType::get(&getContext(), body.getArgumentTypes(), body.back().getOperandTypes()));
  }
};

} // namespace
} // namespace f8c::compiler
