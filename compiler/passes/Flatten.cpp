#include "compiler/passes/Passes.h"

#include "llvm/ADT/IntEqClasses.h"

using namespace mlir;

namespace f8c {
#define GEN_PASS_DEF_FLATTENPASS
#include "compiler/passes/Passes.h.inc"

namespace {

/// Numbers the dynamic dimensions. Every op hands its operands' leading dimensions on unchanged,
/// so each dynamic value has those of some argument, and an op with two such operands ties their
/// arguments together.
class DynamicDims {
public:
  explicit DynamicDims(func::FuncOp function) : tied(function.getNumArguments()) {
    for (BlockArgument argument : function.getArguments())
      if (countIn(argument) > 0)
        origins[argument] = argument.getArgNumber();
    for (Operation &op : function.front().without_terminator())
      follow(op);
    unsigned count = 0;
    for (BlockArgument argument : function.getArguments())
      if (firstDims.try_emplace(tied.findLeader(argument.getArgNumber()), count).second)
        count += countIn(argument);
  }

  /// With -1 - i for dynamic dimension i.
  SmallVector<int64_t> shapeOf(Value value) const {
    SmallVector<int64_t> shape(cast<RankedTensorType>(value.getType()).getShape());
    int64_t next = countIn(value) > 0 ? firstDims.at(tied.findLeader(origins.at(value))) : 0;
    for (int64_t &size : shape)
      if (ShapedType::isDynamic(size))
        size = -1 - next++;
    return shape;
  }

private:
  static size_t countIn(Value value) {
    return cast<RankedTensorType>(value.getType()).getNumDynamicDims();
  }

  void follow(Operation &op) {
    std::optional<unsigned> origin;
    for (Value operand : op.getOperands())
      if (const auto found = origins.find(operand); found != origins.end())
        origin = tied.join(found->second, origin.value_or(found->second));
    for (Value result : op.getResults())
      if (origin && countIn(result) > 0)
        origins[result] = *origin;
  }

  DenseMap<Value, unsigned> origins;
  llvm::IntEqClasses tied;
  DenseMap<unsigned, unsigned> firstDims;
};

Type flatten(Type type, ArrayRef<int64_t> shape) {
  if (shape.size() < 2)
    return type;
  int64_t factor = 1;
  SmallVector<unsigned> dims;
  for (const int64_t size : shape.drop_back())
    if (size < 0)
      dims.push_back(-1 - size);
    else
      factor *= size;
  return step::getMatrix(step::ExtentAttr::get(type.getContext(), factor, dims, 1),
                         step::ExtentAttr::get(type.getContext(), shape.back(), {}, 1),
                         getElementTypeOrSelf(type));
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
    attributes.push_back(builder.getDictionaryAttr(list));
    parameter.replaceAllUsesWith(
        Value(function.front().addArgument(parameter.getType(), parameter.getLoc())));
    parameter.erase();
  }
  function.setType(
      builder.getFunctionType(function.front().getArgumentTypes(), function.getResultTypes()));
  function.setAllArgAttrs(attributes);
}

/// Writes down what callers see, before the types stop showing it.
void describeSignature(func::FuncOp function, const DynamicDims &dims) {
  Builder builder(function.getContext());
  for (const auto [i, argument] : llvm::enumerate(function.getArguments())) {
    function.setArgAttr(i, f8::nameAttr, argumentName(function, i));
    function.setArgAttr(i, step::shapeAttr, builder.getDenseI64ArrayAttr(dims.shapeOf(argument)));
  }
  for (const auto [i, result] : llvm::enumerate(function.front().back().getOperands())) {
    function.setResultAttr(i, f8::nameAttr, resultName(function, i));
    function.setResultAttr(i, step::shapeAttr, builder.getDenseI64ArrayAttr(dims.shapeOf(result)));
    if (result.getDefiningOp<f8::QuantizeOp>())
      function.setResultAttr(i, step::noGradAttr, builder.getUnitAttr());
  }
}

struct Flatten : impl::FlattenPassBase<Flatten> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    Block &body = function.front();
    turnParametersIntoArguments(function);
    const DynamicDims dims(function);
    describeSignature(function, dims);
    eraseUnused(body);

    auto retype = [&](Value value) {
      value.setType(flatten(value.getType(), dims.shapeOf(value)));
    };
    llvm::for_each(body.getArguments(), retype);
    for (Operation &op : body) {
      llvm::for_each(op.getResults(), retype);
      if (auto constant = dyn_cast<arith::ConstantOp>(op))
        constant.setValueAttr(cast<DenseElementsAttr>(constant.getValue())
                                  .resizeSplat(cast<ShapedType>(constant.getType())));
    }
    function.setType(
        FunctionType::get(&getContext(), body.getArgumentTypes(), body.back().getOperandTypes()));
  }
};

} // namespace
} // namespace f8c
