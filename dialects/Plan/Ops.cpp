/// The verifiers of the plan dialect.

#include "dialects/Plan/Plan.h"
#include "dialects/Step/Groups.h"
#include "dialects/Step/Verify.h"

using namespace mlir;

namespace f8c::plan {
namespace {

/// Returns whether the caller or the scaling state fills a buffer before any step runs.
bool isInput(Role role) {
  return llvm::is_contained({Role::Argument, Role::Parameter, Role::ResultGradient, Role::History},
                            role);
}

bool isScalingState(Role role) {
  return llvm::is_contained({Role::History, Role::Record, Role::UsedAmax}, role);
}

Role roleOf(Value buffer) { return bufferBehind(buffer).getRole(); }

/// Checks a step against the buffers that earlier steps have `written`, and adds its own.
LogicalResult verifyAccesses(StepOpInterface step, DenseSet<Value> &written) {
  for (Value read : step.getReadBuffers())
    if (!isInput(roleOf(read)) && !written.contains(bufferBehind(read)))
      return step.emitOpError() << "expected an earlier step to write the "
                                << stringifyEnum(roleOf(read)) << " buffer that it reads";
  for (Value write : step.getWrittenBuffers()) {
    if (isInput(roleOf(write)))
      return step.emitOpError() << "expected to write no input of the plan, but got a buffer with "
                                << "the role " << stringifyEnum(roleOf(write));
    written.insert(bufferBehind(write));
  }
  return success();
}

LogicalResult verifyOneRead(StepOpInterface step) {
  if (step.getReadBuffers().size() == 1)
    return success();
  return step.emitOpError() << "expected to read one buffer, but got "
                            << step.getReadBuffers().size();
}

} // namespace

BufferOp bufferBehind(Value operand) {
  auto chunk = operand.getDefiningOp<ChunkOp>();
  return (chunk ? chunk.getWhole() : operand).getDefiningOp<BufferOp>();
}

LogicalResult ProgramOp::verifyRegions() {
  if (const size_t count = getDerivedDims().value_or(ArrayRef<int64_t>()).size(); count % 3 != 0)
    return emitOpError() << "expected three numbers for each derived dimension, but got " << count;
  if (getBody()->getNumArguments() > 0 ||
      !llvm::all_of(*getBody(), llvm::IsaPred<BufferOp, ChunkOp, StepOpInterface>))
    return emitOpError("expected its block to hold only buffers and steps");

  DenseSet<Value> written;
  Phase latest = Phase::Forward;
  for (StepOpInterface step : getOps<StepOpInterface>()) {
    if (step.getPhase() < std::exchange(latest, step.getPhase()))
      return step.emitOpError("expected every forward step to precede the backward steps");
    if (failed(verifyAccesses(step, written)))
      return failure();
  }
  return success();
}

LogicalResult BufferOp::verify() {
  const Role role = getRole();
  if (role != Role::Temporary && !getName())
    return emitOpError() << "expected a name for the role " << stringifyEnum(role);
  if (getShape().has_value() != (role != Role::Temporary && !isScalingState(role)))
    return emitOpError("expected a shape if the caller owns the buffer, and only then");
  if (const int64_t length = getHistoryAttr() ? getHistoryAttr().getInt() : 0;
      role == Role::History ? length < 1 : length != 0)
    return emitOpError("expected a positive length for a history, and none for any other role");
  if (getGroups().has_value() != getGroupRows().has_value())
    return emitOpError("expected 'groups' and 'groupRows' together");
  if (isScalingState(role) && (getType().getRank() != 0 || !getType().getElementType().isF32()))
    return emitOpError() << "expected scaling state to be one f32, but got " << getType();
  return success();
}

LogicalResult ChunkOp::verify() {
  const step::ExtentAttr rows = step::rowsOf(getType());
  if (!getWhole().getDefiningOp<BufferOp>() || rows.getDims().size() != 1)
    return emitOpError("expected a chunk of a 'plan.buffer', whose rows are one dimension");
  return step::verifySize(*this, "the chunk", getResult(), rows,
                          step::columnsOf(getWhole().getType()));
}

LogicalResult LaunchOp::verify() {
  if (getSources().size() != getWrites().size())
    return emitOpError() << "expected a list of sources for each of its " << getWrites().size()
                         << " writes, but got " << getSources().size();
  for (ArrayAttr positions : getSources().getAsRange<ArrayAttr>())
    for (IntegerAttr position : positions.getAsRange<IntegerAttr>())
      if (position.getValue().uge(getReads().size()))
        return emitOpError() << "expected each source to be one of its " << getReads().size()
                             << " reads, but got " << position.getInt();
  return success();
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return step::verifyLaunch(*this,
                            {.kernel = getKernelAttr(),
                             .writes = getWrites(),
                             .reads = getReads(),
                             .extents = getExtentsAttr()},
                            symbols);
}

LogicalResult GemmOp::verify() {
  Value groups = step::groupsOf(*this);
  const ValueRange reads = getReads().drop_back(groups ? 1 : 0);
  const size_t biases = getBias() ? 1 : 0;
  if (reads.size() < 2 + biases)
    return emitOpError() << "expected to read two operands and any bias, but got " << reads.size()
                         << " buffers";
  return step::verifyGemm(*this, {.result = getWrite(),
                                  .lhs = reads[0],
                                  .rhs = reads[1],
                                  .inverses = reads.drop_front(2).drop_back(biases),
                                  .bias = getBias() ? reads.back() : Value(),
                                  .transposedLhs = getTransposedLhs(),
                                  .transposedRhs = getTransposedRhs(),
                                  .scales = getScalesAttr(),
                                  .groups = groups,
                                  .groupsDepth = getGroupsDepth()});
}

LogicalResult SpreadScalesOp::verify() {
  if (getReads().size() > 1)
    return emitOpError() << "expected to read at most one grid of scales, but got "
                         << getReads().size() << " buffers";
  return step::verifySpread(*this, getBlock(), getLayout(), getTransposed());
}

LogicalResult CheckEndsOp::verify() { return verifyOneRead(*this); }
LogicalResult RouteOp::verify() { return verifyOneRead(*this); }

LogicalResult ProbeOp::verify() {
  if (getReads().size() != 3 && (getReads().size() != 4 || !getGroups()))
    return emitOpError() << "expected to read an input, a cast and its scales, but got "
                         << getReads().size() << " buffers";
  return step::verifyCastSize(*this, getReads()[0], getReads()[1], getTransposed());
}

} // namespace f8c::plan
