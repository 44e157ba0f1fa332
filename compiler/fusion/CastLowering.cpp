#include "compiler/fusion/CastLowering.h"

using namespace mlir;

namespace f8c::compiler {
namespace {

/// A history's scale fits a tensor unless it clips more than `maxClippedShare` off the tensor's
/// amax, or is more than `maxScaleShortfall` times smaller than that amax allows. Within those
/// bounds a cast of normally distributed values is about as accurate as a dynamic one.
constexpr float maxClippedShare = 1.0F / 16, maxScaleShortfall = 16;

/// Returns whether `root` writes the cast's scales and state. A guess leaves them to the recast,
/// and of a concat's pieces only the first writes them.
bool writesScalars(const FusionRoot &root) {
  return root.stage != Stage::Guess && root.piece.value_or(0) == 0;
}

/// Returns whether `cast` updates the hit count of its guess. Of two layouts, only the first does.
bool countsGuess(step::CastOp cast) {
  return llvm::none_of(cast.getRecord().getUsers(), [&](Operation *other) {
    return other->getBlock() == cast->getBlock() && other->isBeforeInBlock(cast);
  });
}

/// Returns where `cast` saves the amax that it used, so that recomputing it gives the same bits.
/// Null for a cast without state, and for a backward cast, which is never recomputed.
Value usedAmaxOf(step::CastOp cast) {
  return cast.getRecord() && !step::isInBackward(cast)
             ? cast.getRecord().getDefiningOp<step::StateOp>().getUsed()
             : Value();
}

} // namespace

void CastLowering::listScalarWrites(step::CastOp cast, const FusionRoot &root,
                                    SetVector<Value> &results, SetVector<Value> &updates) {
  if (!writesScalars(root))
    return;
  for (Value scalar : cast->getResults().drop_front())
    if (!scalar.use_empty())
      results.insert(scalar);
  if (cast.getRecord())
    updates.insert(cast.getRecord());
  if (Value used = usedAmaxOf(cast))
    updates.insert(used);
}

void CastLowering::lower(step::CastOp cast, const FusionRoot &root) {
  Value scale = scaleOf(root.stage == Stage::Guess ? cast.getGuess() : cast.getScale());
  if (Value ref = builder.writeRef(cast.getResult())) {
    Value element = kernel::CastOp::create(builder.each, getElementTypeOrSelf(cast.getResult()),
                                           builder.widened(root.source()), scale);
    kernel::StoreOp::create(builder.each, element, ref, cast.getTransposed(), /*gradient=*/false,
                            builder.windowOf(root));
  }
  if (root.stage == Stage::Recast && guarded.insert(cast.getScale()).second) {
    Value holds = isEqual(scale, scaleOf(cast.getGuess()));
    guessesHold = guessesHold ? arith::AndIOp::create(uniform, guessesHold, holds) : holds;
  }
  if (writesScalars(root))
    writeScalars(cast, root, scale);
}

void CastLowering::writeScalars(step::CastOp cast, const FusionRoot &root, Value scale) {
  if (Value ref = builder.writeRef(cast.getUsedScale()))
    kernel::WriteOp::create(uniform, scale, ref);
  if (Value ref = builder.writeRef(cast.getInverse()))
    kernel::WriteOp::create(uniform, arith::DivFOp::create(uniform, constant(1), scale), ref);
  if (!cast.getRecord() || !recorded.insert(cast.getRecord()).second)
    return;
  Value record = builder.writeRef(cast.getRecord());
  kernel::RecordOp::create(uniform, read(cast.getAmax()), record);
  if (Value used = usedAmaxOf(cast))
    kernel::WriteOp::create(uniform, amaxOf(cast.getScale().getDefiningOp<step::ScaleOp>()),
                            builder.writeRef(used));
  if (root.stage == Stage::Recast && countsGuess(cast))
    kernel::CountOp::create(uniform, isEqual(scale, scaleOf(cast.getGuess())), record);
}

Value CastLowering::scaleOf(Value scale) {
  if (Value known = scalars.lookup(scale))
    return known;
  auto op = scale.getDefiningOp<step::ScaleOp>();
  Value result = op.getAmaxes().empty() ? constant(op.getConstant().convertToFloat())
                                        : scaleFor(op, amaxOf(op));
  return scalars[scale] = result;
}

Value CastLowering::scaleFor(step::ScaleOp op, Value amax) {
  return kernel::ScaleOp::create(uniform, amax, op.getConstant(), op.getMargin(),
                                 op.getPowerOfTwo());
}

Value CastLowering::amaxOf(step::ScaleOp op) {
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

Value CastLowering::fits(step::ScaleOp op, Value past, Value measured) {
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

Value CastLowering::read(Value scalar) {
  Value &value = scalars[scalar];
  if (!value)
    value = kernel::ReadOp::create(uniform, builder.readRef(scalar));
  return value;
}

Value CastLowering::constant(float value) {
  return arith::ConstantOp::create(uniform, uniform.getF32FloatAttr(value));
}

Value CastLowering::isEqual(Value a, Value b) {
  return arith::CmpFOp::create(uniform, arith::CmpFPredicate::OEQ, a, b);
}

Value CastLowering::isAtMost(Value a, Value b) {
  return arith::CmpFOp::create(uniform, arith::CmpFPredicate::OLE, a, b);
}

} // namespace f8c::compiler
