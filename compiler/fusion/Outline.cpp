#include "compiler/fusion/Outline.h"

#include "compiler/fusion/Describe.h"
#include "dialects/F8/Recipe.h"

using namespace mlir;

namespace f8c::compiler {
namespace {

/// A history's scale fits a tensor unless it clips more than this share off the tensor's amax, or
/// is more than `maxScaleShortfall` times smaller than that amax allows. Within those bounds a cast
/// of normally distributed values is about as accurate as a dynamic one.
constexpr float maxClippedShare = 1.0F / 16, maxScaleShortfall = 16;

/// Of the two layouts that share a guess, the first counts it.
bool countsGuess(step::CastOp cast) {
  return llvm::none_of(cast.getRecord().getUsers(),
                       [&](Operation *other) { return other->isBeforeInBlock(cast); });
}

/// Where a cast notes the amax that it used. Null unless it has a state and may be recomputed.
Value usedAmaxOf(step::CastOp cast) {
  return cast.getRecord() && !step::isInBackward(cast)
             ? cast.getRecord().getDefiningOp<step::StateOp>().getUsed()
             : Value();
}

bool isGradient(Value value) {
  return llvm::any_of(value.getUsers(), llvm::IsaPred<step::YieldOp>);
}

class Outliner {
public:
  Outliner(const FusionGroup &group, const TargetTraits &target, DenseSet<Value> &written)
      : group(group), slice(group.backwardSlice()), target(target), written(written),
        uniform(locationOf(group), context()), each(uniform) {}

  OutlinedKernel run() && {
    outlined.function = kernel::FuncOp::create(
        uniform, nameOf(group), step::widthOf(group.domain()), StringAttr(), DenseI64ArrayAttr());
    uniform.createBlock(&outlined.function->getRegion());
    auto elements = kernel::ElementsOp::create(uniform, Value());
    uniform.setInsertionPoint(elements);
    each.createBlock(&elements.getRegion());

    for (const FusionRoot &root : group.roots)
      listWrites(root);
    written.insert_range(outlined.results);
    for (Value value : llvm::concat<const Value>(outlined.results, outlined.updates))
      addRef(value);
    for (Value load : slice.loads)
      values[load] = emitLoad(load);
    for (Operation *op : slice.ops)
      if (auto map = dyn_cast<step::MapOp>(op))
        inlineMap(map);
      else
        values[op->getResult(0)] = kernel::RowReduceOp::create(
            each, widened(op->getOperand(0)), cast<step::RowReduceOp>(op).getAmax());
    for (const FusionRoot &root : group.roots)
      emit(root);
    if (guessesHold)
      elements.getUnlessMutable().assign(guessesHold);
    return std::move(outlined);
  }

private:
  MLIRContext *context() const { return group.roots.front().op->getContext(); }

  /// One piece of a cast speaks for all.
  static bool writesScalars(const FusionRoot &root) {
    return root.stage != Stage::Guess && root.piece.value_or(0) == 0;
  }

  void listWrites(const FusionRoot &root) {
    for (Value result : root.op->getResults().take_front(
             isa<step::CastOp>(root.op) ? 1 : root.op->getNumResults()))
      if (!result.use_empty())
        (written.contains(result) ? outlined.updates : outlined.results).insert(result);
    auto cast = dyn_cast<step::CastOp>(root.op);
    if (!cast || !writesScalars(root))
      return;
    for (Value scalar : cast->getResults().drop_front())
      if (!scalar.use_empty())
        outlined.results.insert(scalar);
    if (cast.getRecord())
      outlined.updates.insert(cast.getRecord());
    if (Value used = usedAmaxOf(cast))
      outlined.updates.insert(used);
  }

  Value addRef(Value value) {
    Type element = getElementTypeOrSelf(value);
    const unsigned position = refs.size();
    return refs[value] = outlined.function->getBody()->insertArgument(
               position, kernel::RefType::get(context(), element, paddingOf(value, target)),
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

  DenseI64ArrayAttr windowOf(const FusionRoot &root) {
    return root.piece ? windowIn(root.whole(), root.firstColumn) : nullptr;
  }

  Value emitLoad(Value value) {
    Value storage = step::storageOf(value), ref = readRef(storage);
    auto view = value.getDefiningOp<step::SliceOp>();
    if (auto fold = value.getDefiningOp<step::ReduceRepeatsOp>()) {
      Value run = addSize(fold.getRun());
      return kernel::ReduceRepeatsOp::create(each, ref, run, addSize(fold.getCopies()),
                                             fold.getParts());
    }
    SmallVector<Value> repeats;
    for (auto repeat = value.getDefiningOp<step::RepeatOp>(); repeat;
         repeat = repeat.getInput().getDefiningOp<step::RepeatOp>())
      repeats.append({addSize(repeat.getRun()), addSize(repeat.getCopies())});
    return kernel::LoadOp::create(each, getElementTypeOrSelf(value), ref, repeats,
                                  windowIn(storage, view ? view.getOffsetAttr().getInt() : 0),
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

  void emit(const FusionRoot &root) {
    Value result = root.op->getResult(0), source = root.source();
    if (auto cast = dyn_cast<step::CastOp>(root.op))
      emitCast(cast, root);
    else if (auto blocks = dyn_cast<step::BlockCastOp>(root.op))
      emitBlockCast(blocks, root);
    else if (auto amaxes = dyn_cast<step::AmaxesOp>(root.op))
      kernel::AmaxesOp::create(each, values.at(source), refs.at(result), amaxes.getOfColumns(),
                               amaxes.getOfColumns() ? windowOf(root) : nullptr);
    else if (isa<step::AmaxOp>(root.op))
      kernel::AmaxOp::create(each, values.at(source), refs.at(result));
    else if (auto sum = dyn_cast<step::ColumnSumOp>(root.op))
      kernel::ColumnSumOp::create(each, widened(source), refs.at(result), /*all=*/!sum.getBand(),
                                  isGradient(result), windowOf(root));
    else if (isa<step::RowReduceOp>(root.op))
      kernel::StoreRowOp::create(each, values.at(result), refs.at(result));
    else
      kernel::StoreOp::create(each, values.at(source), refs.at(result), /*transposed=*/false,
                              isGradient(result), windowOf(root));
  }

  void emitCast(step::CastOp cast, const FusionRoot &root) {
    Value scale = scaleOf(root.stage == Stage::Guess ? cast.getGuess() : cast.getScale());
    if (Value ref = refs.lookup(cast.getResult()))
      kernel::StoreOp::create(each,
                              kernel::CastOp::create(each, getElementTypeOrSelf(cast.getResult()),
                                                     widened(root.source()), scale),
                              ref, cast.getTransposed(), /*gradient=*/false, windowOf(root));
    if (root.stage == Stage::Redo && guarded.insert(cast.getScale()).second) {
      Value holds = isEqual(scale, scaleOf(cast.getGuess()));
      guessesHold = guessesHold ? arith::AndIOp::create(uniform, guessesHold, holds) : holds;
    }
    if (!writesScalars(root))
      return;

    if (Value ref = refs.lookup(cast.getUsedScale()))
      kernel::WriteOp::create(uniform, scale, ref);
    if (Value ref = refs.lookup(cast.getInverse()))
      kernel::WriteOp::create(uniform, arith::DivFOp::create(uniform, constant(1), scale), ref);
    if (!cast.getRecord() || !recorded.insert(cast.getRecord()).second)
      return;
    Value record = refs.at(cast.getRecord());
    kernel::RecordOp::create(uniform, read(cast.getAmax()), record);
    if (Value used = usedAmaxOf(cast))
      kernel::WriteOp::create(uniform, amaxOf(cast.getScale().getDefiningOp<step::ScaleOp>()),
                              refs.at(used));
    if (root.stage == Stage::Redo && countsGuess(cast))
      kernel::CountOp::create(uniform, isEqual(scale, scaleOf(cast.getGuess())), record);
  }

  void emitBlockCast(step::BlockCastOp cast, const FusionRoot &root) {
    Type element = getElementTypeOrSelf(cast.getResult());
    Value rowAmax = root.rowAmaxes() ? values.at(root.rowAmaxes()) : nullptr;
    Value columnAmaxes = cast.getAmaxes() && !rowAmax ? readRef(cast.getAmaxes()) : nullptr;
    const DenseI64ArrayAttr window = windowOf(root);
    auto op = kernel::BlockCastOp::create(
        each, element, each.getF32Type(), values.at(root.source()), rowAmax, columnAmaxes,
        cast.getBlock(), APFloat(f8::largestFinite(element)), cast.getMargin(),
        cast.getPowerOfTwo(), cast.getMx(), columnAmaxes ? window : nullptr);
    if (Value ref = refs.lookup(cast.getResult()))
      kernel::StoreOp::create(each, op.getResult(), ref, cast.getTransposed(), /*gradient=*/false,
                              window);
    if (Value ref = refs.lookup(cast.getUsedScale()))
      kernel::StoreScalesOp::create(each, op.getScale(), ref, /*inverse=*/false,
                                    /*transposed=*/false, /*tiled=*/false, 1, window);
    const step::ScalesAttr layout = cast.getScales();
    if (Value ref = refs.lookup(cast.getInverse()))
      kernel::StoreScalesOp::create(each, op.getScale(), ref, /*inverse=*/true,
                                    layout.getByDepth() != cast.getTransposed(), layout.getTiled(),
                                    layout.getPadding(), window);
  }

  Value scaleOf(Value scale) {
    if (Value known = uniforms.lookup(scale))
      return known;
    auto op = scale.getDefiningOp<step::ScaleOp>();
    Value result = op.getAmaxes().empty() ? constant(op.getConstant().convertToFloat())
                                          : scaleFor(op, amaxOf(op));
    return uniforms[scale] = result;
  }

  Value scaleFor(step::ScaleOp op, Value amax) {
    return kernel::ScaleOp::create(uniform, amax, op.getConstant(), op.getMargin(),
                                   op.getPowerOfTwo());
  }

  /// The amax that `op` takes its scale from.
  Value amaxOf(step::ScaleOp op) {
    Value &chosen = chosenAmaxes[op];
    if (chosen)
      return chosen;
    Value first = read(op.getAmaxes().front());
    if (op.getAmaxes().size() == 1)
      return chosen = first;
    Value measured = read(op.getAmaxes().back());
    Value isUsable = arith::CmpFOp::create(uniform, arith::CmpFPredicate::OGT, first, constant(0));
    if (op.getRecast())
      isUsable = arith::AndIOp::create(uniform, isUsable, fits(op, first, measured));
    return chosen = arith::SelectOp::create(uniform, isUsable, first, measured);
  }

  /// Whether the scale for the amax `past` suits a tensor whose amax is `measured`. It is false if
  /// that is not finite.
  Value fits(step::ScaleOp op, Value past, Value measured) {
    auto times = [&](Value value, float factor) -> Value {
      return arith::MulFOp::create(uniform, value, constant(factor));
    };
    Value scale = scaleFor(op, past);
    Value largest = arith::MulFOp::create(uniform, measured, scale);
    Value clipsLittle =
        isAtMost(times(largest, 1 - maxClippedShare), constant(op.getConstant().convertToFloat()));
    Value best = scaleFor(op, measured);
    return arith::AndIOp::create(uniform, clipsLittle,
                                 isAtMost(best, times(scale, maxScaleShortfall)));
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
  Value isAtMost(Value a, Value b) {
    return arith::CmpFOp::create(uniform, arith::CmpFPredicate::OLE, a, b);
  }

  const FusionGroup &group;
  const BackwardSlice slice;
  const TargetTraits &target;
  DenseSet<Value> &written;
  OutlinedKernel outlined;
  /// They build what runs once, and what runs for each element.
  ImplicitLocOpBuilder uniform, each;
  /// From the function's values to their refs, elements and single values in the kernel.
  DenseMap<Value, Value> refs, values, uniforms;
  /// For each `step.scale`, the result of `amaxOf`.
  DenseMap<Operation *, Value> chosenAmaxes;
  /// The scales and records that another layout has already dealt with.
  DenseSet<Value> guarded, recorded;
  Value guessesHold;
};

} // namespace

OutlinedKernel outline(const FusionGroup &group, const TargetTraits &target,
                       DenseSet<Value> &written) {
  return Outliner(group, target, written).run();
}

} // namespace f8c::compiler
