#include "compiler/passes/Outline.h"

#include "compiler/passes/Describe.h"

using namespace mlir;

namespace f8c {
namespace {

bool isGradient(Value value) {
  return llvm::any_of(value.getUsers(), llvm::IsaPred<step::YieldOp>);
}

class Outliner {
public:
  Outliner(const Group &group, int64_t padding, DenseSet<Value> &written)
      : group(group), cone(group.cone()), padding(padding), written(written),
        uniform(locationOf(group), context()), each(uniform) {}

  OutlinedKernel run() && {
    outlined.function =
        kernel::FuncOp::create(uniform, nameOf(group), step::widthOf(group.domain()), StringAttr());
    uniform.createBlock(&outlined.function->getRegion());
    auto elements = kernel::ElementsOp::create(uniform, Value());
    uniform.setInsertionPoint(elements);
    each.createBlock(&elements.getRegion());

    for (const Task &task : group.tasks)
      listWrites(task);
    written.insert_range(outlined.results);
    for (Value value : llvm::concat<const Value>(outlined.results, outlined.updates))
      addRef(value);
    for (Value load : cone.loads)
      values[load] = emitLoad(load);
    for (Operation *op : cone.ops)
      if (auto map = dyn_cast<step::MapOp>(op))
        inlineMap(map);
      else
        values[op->getResult(0)] = kernel::RowSumOp::create(each, widened(op->getOperand(0)));
    for (const Task &task : group.tasks)
      emit(task);
    if (guessesHold)
      elements.getUnlessMutable().assign(guessesHold);
    return std::move(outlined);
  }

private:
  MLIRContext *context() const { return group.tasks.front().op->getContext(); }

  /// One piece of a cast speaks for all.
  static bool writesScalars(const Task &task) {
    return task.stage != Stage::Guess && task.piece.value_or(0) == 0;
  }

  void listWrites(const Task &task) {
    if (Value result = task.op->getResult(0); !result.use_empty())
      (written.contains(result) ? outlined.updates : outlined.results).insert(result);
    auto cast = dyn_cast<step::CastOp>(task.op);
    if (!cast || !writesScalars(task))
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
    const unsigned position = refs.size();
    return refs[value] = outlined.function->getBody()->insertArgument(
               position, kernel::RefType::get(context(), element, isPadded ? padding : 1),
               value.getLoc());
  }

  Value readRef(Value value) { return outlined.reads.insert(value) ? addRef(value) : refs[value]; }

  Value addSize(step::ExtentAttr extent) {
    outlined.extents.push_back(extent);
    return outlined.function->getBody()->addArgument(each.getI64Type(), each.getLoc());
  }

  /// Null if the kernel covers `matrix` exactly.
  DenseI64ArrayAttr windowIn(Value matrix, int64_t offset) {
    if (offset == 0 && step::widthOf(matrix) == step::widthOf(group.domain()))
      return nullptr;
    return each.getDenseI64ArrayAttr({offset, step::widthOf(matrix)});
  }

  DenseI64ArrayAttr windowOf(const Task &task) {
    return task.piece ? windowIn(task.whole(),
                                 task.whole().getDefiningOp<step::ConcatOp>().offsetOf(*task.piece))
                      : nullptr;
  }

  Value emitLoad(Value value) {
    Value storage = step::storageOf(value), ref = readRef(storage);
    auto slice = value.getDefiningOp<step::SliceOp>();
    if (auto fold = value.getDefiningOp<step::FoldOp>()) {
      Value run = addSize(fold.getRun());
      return kernel::FoldOp::create(each, ref, run, addSize(fold.getCopies()), fold.getParts());
    }
    SmallVector<Value> repeats;
    for (auto repeat = value.getDefiningOp<step::RepeatOp>(); repeat;
         repeat = repeat.getInput().getDefiningOp<step::RepeatOp>())
      repeats.append({addSize(repeat.getRun()), addSize(repeat.getCopies())});
    return kernel::LoadOp::create(each, getElementTypeOrSelf(value), ref, repeats,
                                  windowIn(storage, slice ? slice.getOffsetAttr().getInt() : 0),
                                  step::hasOneRow(value) && !step::hasOneRow(group.domain()),
                                  step::widthOf(value) < step::widthOf(group.domain()));
  }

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
      emitCast(cast, task);
    else if (isa<step::AmaxOp>(task.op))
      kernel::AmaxOp::create(each, values.at(source), refs.at(result));
    else if (auto sum = dyn_cast<step::ColumnSumOp>(task.op))
      kernel::ColumnSumOp::create(each, widened(source), refs.at(result), /*all=*/!sum.getBand(),
                                  isGradient(result), windowOf(task));
    else if (isa<step::RowSumOp>(task.op))
      kernel::StoreRowOp::create(each, values.at(result), refs.at(result));
    else
      kernel::StoreOp::create(each, values.at(source), refs.at(result), /*transposed=*/false,
                              isGradient(result), windowOf(task));
  }

  void emitCast(step::CastOp cast, const Task &task) {
    Value scale = scaleOf(task.stage == Stage::Guess ? cast.getGuess() : cast.getScale());
    if (Value ref = refs.lookup(cast.getResult()))
      kernel::StoreOp::create(each,
                              kernel::CastOp::create(each, getElementTypeOrSelf(cast.getResult()),
                                                     widened(task.source()), scale),
                              ref, cast.getTransposed(), /*gradient=*/false, windowOf(task));
    if (task.stage == Stage::Redo && guarded.insert(cast.getScale()).second) {
      Value holds = isEqual(scale, scaleOf(cast.getGuess()));
      guessesHold = guessesHold ? arith::AndIOp::create(uniform, guessesHold, holds) : holds;
    }
    if (!writesScalars(task))
      return;

    if (Value ref = refs.lookup(cast.getUsedScale()))
      kernel::WriteOp::create(uniform, scale, ref);
    if (Value ref = refs.lookup(cast.getInverse()))
      kernel::WriteOp::create(uniform, arith::DivFOp::create(uniform, constant(1), scale), ref);
    if (cast.getRecord() && recorded.insert(cast.getRecord()).second)
      kernel::RecordOp::create(uniform, read(cast.getAmax()), refs.at(cast.getRecord()));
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
  DenseSet<Value> &written;
  OutlinedKernel outlined;
  /// They build what runs once, and what runs for each element.
  ImplicitLocOpBuilder uniform, each;
  /// From the function's values to their refs, elements and single values in the kernel.
  DenseMap<Value, Value> refs, values, uniforms;
  /// The scales and records that another layout has already dealt with.
  DenseSet<Value> guarded, recorded;
  Value guessesHold;
};

} // namespace

OutlinedKernel outline(const Group &group, int64_t padding, DenseSet<Value> &written) {
  return Outliner(group, padding, written).run();
}

} // namespace f8c
