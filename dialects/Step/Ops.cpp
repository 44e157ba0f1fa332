/// The verifier and the interface methods of each op, in the order of Step.td. Views.cpp and
/// Chunks.cpp have the rest.

#include "dialects/Step/Arithmetic.h"
#include "dialects/Step/Groups.h"
#include "dialects/Step/Step.h"
#include "dialects/Step/Verify.h"

using namespace mlir;

namespace f8c::step {
namespace {

ExtentAttr unitExtent(Operation *op) { return getStaticExtent(op->getContext(), 1); }

LogicalResult verifySameSize(Operation *op, StringRef what, Value matrix, Value like) {
  return verifySize(op, what, matrix, rowsOf(like.getType()), columnsOf(like.getType()));
}

LogicalResult verifyBroadcastable(Operation *op, Value input) {
  Value result = op->getResult(0);
  if ((hasOneRow(input) || rowsOf(input.getType()) == rowsOf(result.getType())) &&
      (widthOf(input) == 1 || widthOf(input) == widthOf(result)))
    return success();
  return op->emitOpError() << "expected inputs that spread to " << result.getType() << ", but got "
                           << input.getType();
}

/// Checks that `gradients` are wide matrices of the sizes of `tensors`.
LogicalResult verifyGradients(Operation *op, StringRef verb, TypeRange gradients,
                              ArrayRef<Type> tensors) {
  auto fits = [](Type gradient, Type tensor) {
    return isMatrix(gradient) && isMatrix(tensor) && f8::isWide(getElementTypeOrSelf(gradient)) &&
           rowsOf(gradient) == rowsOf(tensor) && columnsOf(gradient) == columnsOf(tensor);
  };
  if (std::equal(gradients.begin(), gradients.end(), tensors.begin(), tensors.end(), fits))
    return success();
  return op->emitOpError() << "expected its block to " << verb << " the gradients of (" << tensors
                           << "), but got (" << gradients << ")";
}

/// Checks a move of rows through `index`, which has `perInput` elements for each row of the input
/// and `perResult` for each row of the result.
LogicalResult verifyIndexed(Operation *op, Value index, int64_t perInput, int64_t perResult) {
  if (!index.getDefiningOp<RouteOp>() || index == index.getDefiningOp<RouteOp>().getGroups())
    return op->emitOpError("expected its rows to come from 'step.route'");
  Value input = op->getOperand(0), result = op->getResult(0);
  auto indexes = [&](Value matrix, int64_t each) {
    return succeeded(verifySize(op, "its list of rows", index,
                                multiply(rowsOf(matrix.getType()), each), unitExtent(op)));
  };
  if (getElementTypeOrSelf(input) != getElementTypeOrSelf(result) ||
      widthOf(input) != widthOf(result))
    return op->emitOpError() << "expected a result with the rows of " << input.getType()
                             << ", but got " << result.getType();
  return success(indexes(input, perInput) && indexes(result, perResult));
}

} // namespace

LogicalResult BackwardOp::verifyRegions() {
  auto function = cast<func::FuncOp>((*this)->getParentOp());
  if (!isa_and_present<func::ReturnOp>((*this)->getNextNode()) || !isa<YieldOp>(getBody()->back()))
    return emitOpError("expected to end with 'step.yield', and to stand just before the return");
  SmallVector<Type> results, arguments;
  for (const auto [index, type] : llvm::enumerate(function.getResultTypes()))
    if (!function.getResultAttr(index, noGradAttr))
      results.push_back(type);
  for (const auto [index, type] : llvm::enumerate(function.getArgumentTypes()))
    if (!function.getArgAttr(index, f8::frozenAttr))
      arguments.push_back(type);
  return success(
      succeeded(verifyGradients(*this, "take", getBody()->getArgumentTypes(), results)) &&
      succeeded(verifyGradients(*this, "yield", getBody()->back().getOperandTypes(), arguments)));
}

LogicalResult LinearGradOp::verify() {
  if (getKind() == f8::GemmKind::Output)
    return emitOpError("expected gemm_grad_input or gemm_grad_weight, but got gemm_output");
  const ExtentAttr in = columnsOf(getInput().getType()), out = columnsOf(getGradOutput().getType());
  return success(
      succeeded(
          verifySize(*this, "the weight", getWeight(),
                     multiply(getTransposed() ? in : out, getGroups() ? countOf(getGroups()) : 1),
                     getTransposed() ? out : in)) &&
      succeeded(verifySize(*this, "the output's gradient", getGradOutput(),
                           rowsOf(getInput().getType()), out)) &&
      succeeded(verifySameSize(*this, "the result", getResult(),
                               getKind() == f8::GemmKind::GradInput ? getInput() : getWeight())));
}

LogicalResult CombineOp::verify() {
  return verifyIndexed(*this, getPlaces(), 1, static_cast<int64_t>(getCount()));
}

LogicalResult BroadcastOp::verify() {
  const Type from = getElementTypeOrSelf(getInput()), to = getType().getElementType();
  if (f8::isWide(from) ? !f8::isWide(to) : from != to)
    return emitOpError() << "expected to round only among bf16, f16 and f32, but got " << from
                         << " to " << to;
  return verifyBroadcastable(*this, getInput());
}

LogicalResult GatherOp::verify() {
  if (getOffset() >= getStride())
    return emitOpError() << "expected an offset below " << getStride() << ", but got "
                         << getOffset();
  return verifyIndexed(*this, getRows(), static_cast<int64_t>(getDivisor()),
                       static_cast<int64_t>(getStride()));
}

LogicalResult MapOp::verifyRegions() {
  const SmallVector<Type> expected = llvm::map_to_vector(getInputs().getTypes(), computeTypeOf);
  auto yield = dyn_cast<YieldOp>(getBody()->back());
  if (!yield || !llvm::equal(getBody()->getArgumentTypes(), expected) ||
      !llvm::equal(yield.getOperandTypes(), ArrayRef(computeTypeOf(getType()))))
    return emitOpError(
        "expected its block to take and yield f32 for each float, and i1 for a mask");
  for (Value input : getInputs())
    if (failed(verifyBroadcastable(*this, input)))
      return failure();
  for (Operation &op : getBody()->without_terminator())
    if (failed(verifyArithmetic(&op)))
      return failure();

  const Type element = getType().getElementType();
  auto copied = dyn_cast<BlockArgument>(yield.getOperand(0));
  if (f8::isFloat8(element) &&
      (!copied || getElementTypeOrSelf(getInputs()[copied.getArgNumber()]) != element))
    return emitOpError("expected a float8 result to be a copy, since only casts round to float8");
  return success();
}
Value MapOp::getDomain() { return getResult(); }
bool MapOp::isRecomputable() { return true; }
bool MapOp::isTransient() { return getTransient(); }
StringRef MapOp::getStoreReason() { return ""; }

LogicalResult ConcatOp::verify() {
  int64_t width = 0;
  for (Value piece : getPieces()) {
    if (failed(
            verifySize(*this, "each piece", piece, rowsOf(getType()), columnsOf(piece.getType()))))
      return failure();
    width += widthOf(piece);
  }
  return verifySize(*this, "the result", getResult(), rowsOf(getType()),
                    getStaticExtent(getContext(), width));
}
SmallVector<int64_t> ConcatOp::offsets() {
  int64_t next = 0;
  return llvm::map_to_vector(
      getPieces(), [&](Value piece) { return std::exchange(next, next + widthOf(piece)); });
}
Value ConcatOp::getDomain() { return getResult(); }
bool ConcatOp::isRowwise() { return true; }
StringRef ConcatOp::getStoreReason() { return "a later kernel needs all the pieces of a concat"; }

LogicalResult SegmentSumOp::verify() {
  return success(succeeded(verifySegments(*this, getSizeAttr().getInt(), widthOf(getInput()))) &&
                 succeeded(verifySameSize(*this, "the result", getResult(), getInput())));
}

LogicalResult RowReduceOp::verify() {
  if (getAmax() && getMax())
    return emitOpError("expected at most one of 'amax' and 'max'");
  return verifySize(*this, "the result", getResult(), rowsOf(getInput().getType()),
                    unitExtent(*this));
}
bool RowReduceOp::isRecomputable() { return true; }
bool RowReduceOp::needsWholeRows() { return true; }
StringRef RowReduceOp::getStoreReason() { return "later kernels reuse what it found for each row"; }

LogicalResult ColumnSumOp::verify() {
  const Type input = getInput().getType();
  if (getGroups() && !getBand()) {
    auto partial = getInput().getDefiningOp<ColumnSumOp>();
    if (!partial || !partial.getBand() || partial.getGroups() != getGroups())
      return emitOpError("expected to add the partial sums of its own groups");
    return verifySize(*this, "the result", getResult(), columnsOf(getGroups().getType()),
                      columnsOf(input));
  }
  return verifySize(*this, "the result", getResult(),
                    countBlocks(rowsOf(input), getBand() ? getBandAttr().getInt() : 0),
                    columnsOf(input));
}
bool ColumnSumOp::acceptsPieces() { return true; }
StringRef ColumnSumOp::getStoreReason() { return "a column sum needs all rows"; }

bool AmaxOp::acceptsPieces() { return true; }
StringRef AmaxOp::getStoreReason() {
  auto hasGuess = [](Operation *user) { return cast<CastOp>(user).getGuess() != nullptr; };
  const bool onlyChecksGuesses = llvm::all_of((*this)->getUsers(), [&](Operation *user) {
    return !isa<ScaleOp>(user) || llvm::all_of(user->getUsers(), hasGuess);
  });
  return onlyChecksGuesses ? "its amax checks the guessed scale, and joins the history"
                           : "a scale needs the amax of the whole tensor";
}

LogicalResult AmaxesOp::verify() {
  if (getGroups() && !getOfColumns())
    return emitOpError("expected groups only for the amaxes of columns");
  const Type input = getInput().getType();
  return verifySize(*this, "the result", getResult(),
                    getOfColumns() ? unitExtent(*this) : rowsOf(input),
                    getOfColumns() ? columnsOf(input) : unitExtent(*this));
}
bool AmaxesOp::acceptsPieces() { return true; }
bool AmaxesOp::isRowwise() { return !getOfColumns(); }
StringRef AmaxesOp::getStoreReason() {
  return getOfColumns() ? "a column's scale needs all rows"
                        : "a row's scale needs all of its tiles";
}

LogicalResult ScaleOp::verify() {
  if (getAmaxes().size() > 2 || (getRecast() && getAmaxes().size() != 2))
    return emitOpError() << "expected at most two amaxes, and two with 'recast', but got "
                         << getAmaxes().size();
  if (!llvm::all_of(getAmaxes(), [](Value amax) {
        return isa_and_present<AmaxOp, StateOp>(amax.getDefiningOp());
      }))
    return emitOpError("expected each amax to come from 'step.amax' or 'step.state'");
  // A scale is never in memory. A cast's first operand is its input.
  if (!llvm::all_of(getResult().getUses(), [](OpOperand &use) {
        return isa<CastOp>(use.getOwner()) && use.getOperandNumber() > 0;
      }))
    return emitOpError("expected to be used only as the scale or the guess of 'step.cast'");
  return success();
}

LogicalResult CastOp::verify() {
  auto scale = getScale().getDefiningOp<ScaleOp>();
  if (!scale)
    return emitOpError("expected its scale to come from 'step.scale'");
  auto state = getRecord() ? getRecord().getDefiningOp<StateOp>() : nullptr;
  if ((getRecord() || getAmax()) &&
      (!state || getRecord() != state.getRecord() || scale.getAmaxes().empty() ||
       getAmax() != scale.getAmaxes().back()))
    return emitOpError("expected to record its scale's last amax in the record of a 'step.state'");
  if (getGuess()) {
    auto guess = getGuess().getDefiningOp<ScaleOp>();
    if (!guess || !state || guess.getAmaxes().size() != 1 ||
        guess.getAmaxes().front() != state.getPast())
      return emitOpError("expected its guess to be a 'step.scale' over the past of its state");
  }
  return verifyCastSize(*this, getInput(), getResult(), getTransposed());
}
bool CastOp::acceptsPieces() { return true; }
SmallVector<Value> CastOp::getMemoryInputs() { return getScale().getDefiningOp()->getOperands(); }
StringRef CastOp::getStoreReason() { return "float8 is read only from memory"; }

LogicalResult BlockCastOp::verify() {
  if (failed(verifyBlock(*this, getBlock())) ||
      failed(verifyCastSize(*this, getInput(), getResult(), getTransposed())))
    return failure();
  // Blocks run along the result's rows, so a transposed cast has whole columns of the input.
  const auto [blockRows, blockColumns] = getBlockShape();
  const bool isWholeLine = (getTransposed() ? blockRows : blockColumns) == 0;
  Operation *amaxes = getAmaxes() ? getAmaxes().getDefiningOp() : nullptr;
  if (isWholeLine ? !isa_and_present<AmaxesOp, RowReduceOp>(amaxes)
                  : getAmaxes() || blockRows == 0 || blockColumns == 0)
    return emitOpError("expected a reduction's amaxes for whole rows of the result, and no other "
                       "block to have amaxes or a side of 0");

  const Type input = getInput().getType();
  const ExtentAttr rows = countBlocks(rowsOf(input), blockRows);
  const ExtentAttr columns = countBlocks(columnsOf(input), blockColumns);
  if (isWholeLine && failed(verifySize(*this, "the amaxes", getAmaxes(), rows, columns)))
    return failure();
  // A grid that callers see has a derived dimension for its dynamic rows.
  const bool isDerived = !rows.getDims().empty() && !getUsedScale().getType().hasStaticShape();
  return verifySize(*this, "the grid of scales", getUsedScale(),
                    isDerived ? rowsOf(getUsedScale().getType()) : rows, columns);
}
bool BlockCastOp::acceptsPieces() { return true; }
std::array<int64_t, 2> BlockCastOp::getBlockShape() { return {getBlock()[0], getBlock()[1]}; }
Value BlockCastOp::getRowInput() { return getTransposed() ? nullptr : getAmaxes(); }
SmallVector<Value> BlockCastOp::getMemoryInputs() {
  if (getTransposed() && getAmaxes())
    return {getAmaxes()};
  return {};
}
StringRef BlockCastOp::getStoreReason() { return "float8 is read only from memory"; }

LogicalResult CheckEndsOp::verify() {
  return success(succeeded(f8::verifyEnds(*this, getType())) &&
                 succeeded(verifySameSize(*this, "the ends", getEnds(), getResult())));
}

LogicalResult RouteOp::verify() {
  const ExtentAttr rows = multiply(rowsOf(getChoices().getType()), widthOf(getChoices()));
  return success(
      succeeded(f8::verifyEnds(*this, getGroups().getType())) &&
      succeeded(verifySize(*this, "the sources", getSources(), rows, unitExtent(*this))) &&
      succeeded(verifySize(*this, "the places", getPlaces(), rows, unitExtent(*this))));
}

LogicalResult ProbeOp::verify() {
  return verifyCastSize(*this, getInput(), getCast(), getTransposed());
}

LogicalResult SpreadScalesOp::verify() {
  return verifySpread(*this, getBlock(), getLayout(), getTransposed());
}

LogicalResult GemmOp::verify() {
  return verifyGemm(*this, {.result = getResult(),
                            .lhs = getLhs(),
                            .rhs = getRhs(),
                            .inverses = getInverses(),
                            .bias = getBias(),
                            .transposedLhs = getTransposedLhs(),
                            .transposedRhs = getTransposedRhs(),
                            .scales = getScalesAttr(),
                            .groups = getGroups(),
                            .groupsDepth = getGroupsDepth()});
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  SmallVector<Value> writes = getResults();
  for (Value update : getUpdates()) {
    auto state = update.getDefiningOp<StateOp>();
    if (state ? update == state.getPast() : !update.getDefiningOp<LaunchOp>())
      return emitOpError("expected to update only the results of launches, and amax records");
    writes.push_back(update);
  }
  return verifyLaunch(*this,
                      {.kernel = getKernelAttr(),
                       .writes = writes,
                       .reads = getReads(),
                       .extents = getExtentsAttr()},
                      symbols);
}

} // namespace f8c::step
