#include "compiler/passes/Outline.h"

using namespace mlir;

namespace f8c {
namespace {

constexpr size_t maxWordsInName = 6;

bool isGradient(Value value) {
  return llvm::any_of(value.getUsers(), llvm::IsaPred<step::YieldOp>);
}

std::string nameFor(const Group &group, const Cone &cone) {
  SetVector<StringRef> actions, words;
  for (const Task &task : group.tasks)
    if (!isa<step::MapOp>(task.op))
      actions.insert(task.stage == Stage::Redo ? "recast" : task.op->getName().stripDialect());
  for (step::MapOp map : cone.maps)
    if (words.size() + actions.size() < maxWordsInName &&
        (!map.getInputs().empty() || cone.maps.size() == 1))
      words.insert(map.getName());
  words.set_union(actions);
  return llvm::join(words, "_");
}

class Outliner {
public:
  Outliner(const Group &group, int64_t padding)
      : group(group), cone(group.cone()), padding(padding), uniform(locationOf(group), context()),
        each(uniform) {}

  OutlinedKernel run() && {
    step::ExtentAttr columns = step::columnsOf(group.tasks.front().source().getType());
    outlined.function = kernel::FuncOp::create(uniform, nameFor(group, cone), columns.getFactor());
    uniform.createBlock(&outlined.function->getRegion());
    auto elements = kernel::ElementsOp::create(uniform, Value());
    uniform.setInsertionPoint(elements);
    each.createBlock(&elements.getRegion());

    for (const Task &task : group.tasks)
      listWrites(task);
    for (Value value : llvm::concat<const Value>(outlined.results, outlined.updates))
      addRef(value);
    for (Value load : cone.loads)
      values[load] = kernel::LoadOp::create(each, getElementTypeOrSelf(load), readRef(load));
    for (step::MapOp map : cone.maps)
      inlineMap(map);
    for (const Task &task : group.tasks)
      emit(task);
    if (guessesHold)
      elements.getUnlessMutable().assign(guessesHold);
    return std::move(outlined);
  }

private:
  MLIRContext *context() const { return group.tasks.front().op->getContext(); }

  Location locationOf(const Group &of) const {
    return FusedLoc::get(context(), llvm::map_to_vector(of.tasks, [](const Task &task) {
                           return task.op->getLoc();
                         }));
  }

  void listWrites(const Task &task) {
    if (!task.op->getResult(0).use_empty())
      (task.stage == Stage::Redo ? outlined.updates : outlined.results)
          .insert(task.op->getResult(0));
    auto cast = dyn_cast<step::CastOp>(task.op);
    if (!cast || task.stage == Stage::Guess)
      return;
    for (Value scalar : cast->getResults().drop_front())
      if (!scalar.use_empty())
        outlined.results.insert(scalar);
    if (cast.getRecord())
      outlined.updates.insert(cast.getRecord());
  }

  Value addRef(Value value) {
    Type element = getElementTypeOrSelf(value);
    const bool isPadded =
        f8::isFloat8(element) && llvm::none_of(value.getUsers(), llvm::IsaPred<func::ReturnOp>);
    return refs[value] = outlined.function->getBody()->addArgument(
               kernel::RefType::get(context(), element, isPadded ? padding : 1), value.getLoc());
  }

  Value readRef(Value value) { return outlined.reads.insert(value) ? addRef(value) : refs[value]; }

  /// An element in the type in which it is computed on.
  Value widened(Value tensor) {
    Value element = values.at(tensor);
    Type type = step::computeTypeOf(tensor.getType());
    return element.getType() == type ? element : arith::ExtFOp::create(each, type, element);
  }

  void inlineMap(step::MapOp map) {
    Type element = getElementTypeOrSelf(map.getType());
    Value yielded = map.getBody()->getTerminator()->getOperand(0);
    if (auto argument = dyn_cast<BlockArgument>(yielded)) {
      Value input = values.at(map.getInputs()[argument.getArgNumber()]);
      if (input.getType() == element) {
        values[map] = input;
        return;
      }
    }
    IRMapping mapping;
    for (const auto [argument, input] : llvm::zip(map.getBody()->getArguments(), map.getInputs()))
      mapping.map(argument, widened(input));
    for (Operation &op : map.getBody()->without_terminator())
      (isa<arith::ConstantOp>(op) ? uniform : each).clone(op, mapping);
    Value result = mapping.lookup(yielded);
    values[map] =
        result.getType() == element ? result : arith::TruncFOp::create(each, element, result);
  }

  void emit(const Task &task) {
    Value result = task.op->getResult(0), source = task.source();
    if (auto cast = dyn_cast<step::CastOp>(task.op))
      emitCast(cast, task.stage);
    else if (isa<step::AmaxOp>(task.op))
      kernel::AmaxOp::create(each, values.at(source), refs.at(result));
    else if (isa<step::ColumnSumOp>(task.op))
      kernel::ColumnSumOp::create(each, widened(source), refs.at(result),
                                  llvm::cast<ShapedType>(result.getType()).getRank() == 1,
                                  isGradient(result));
    else
      kernel::StoreOp::create(each, values.at(source), refs.at(result), /*transposed=*/false,
                              isGradient(result));
  }

  void emitCast(step::CastOp cast, Stage stage) {
    Value scale = scaleOf(stage == Stage::Guess ? cast.getGuess() : cast.getScale());
    if (Value ref = refs.lookup(cast.getResult()))
      kernel::StoreOp::create(each,
                              kernel::CastOp::create(each, getElementTypeOrSelf(cast.getResult()),
                                                     widened(cast.getInput()), scale),
                              ref, cast.getTransposed(), /*gradient=*/false);
    if (stage == Stage::Guess)
      return;

    if (Value ref = refs.lookup(cast.getUsedScale()))
      kernel::WriteOp::create(uniform, scale, ref);
    if (Value ref = refs.lookup(cast.getInverse()))
      kernel::WriteOp::create(uniform, arith::DivFOp::create(uniform, constant(1), scale), ref);
    if (!finished.insert(cast.getScale()).second)
      return;
    if (cast.getRecord())
      kernel::RecordOp::create(uniform, read(cast.getAmax()), refs.at(cast.getRecord()));
    if (stage == Stage::Redo) {
      Value holds = isEqual(scale, scaleOf(cast.getGuess()));
      guessesHold = guessesHold ? arith::AndIOp::create(uniform, guessesHold, holds) : holds;
    }
  }

  Value scaleOf(Value scale) {
    if (Value known = uniforms.lookup(scale))
      return known;
    auto op = scale.getDefiningOp<step::ScaleOp>();
    Value amax;
    for (Value candidate : op.getAmaxes()) {
      Value next = read(candidate);
      amax = amax ? arith::SelectOp::create(uniform, isEqual(amax, constant(0)), next, amax) : next;
    }
    return uniforms[scale] = amax ? kernel::ScaleOp::create(uniform, amax, op.getConstant(),
                                                            op.getMargin(), op.getPowerOfTwo())
                                  : constant(op.getConstant().convertToFloat());
  }

  Value read(Value scalar) {
    Value &value = uniforms[scalar];
    if (!value)
      value = kernel::ReadOp::create(uniform, readRef(scalar));
    return value;
  }

  Value constant(float value) {
    return arith::ConstantOp::create(uniform, uniform.getF32FloatAttr(value));
  }
  Value isEqual(Value a, Value b) {
    return arith::CmpFOp::create(uniform, arith::CmpFPredicate::OEQ, a, b);
  }

  const Group &group;
  const Cone cone;
  const int64_t padding;
  OutlinedKernel outlined;
  /// They build what runs once, and what runs for each element.
  ImplicitLocOpBuilder uniform, each;
  /// From the function's values to their refs, elements and single values in the kernel.
  DenseMap<Value, Value> refs, values, uniforms;
  /// Scales whose record and guess another layout has already dealt with.
  DenseSet<Value> finished;
  Value guessesHold;
};

} // namespace

OutlinedKernel outline(const Group &group, int64_t padding) {
  return Outliner(group, padding).run();
}

} // namespace f8c
