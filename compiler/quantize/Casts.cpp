#include "compiler/quantize/Casts.h"

#include "dialects/Step/Groups.h"
#include "lib/target/GemmShape.h"

using namespace mlir;

namespace f8c::compiler {

std::array<int64_t, 2> blockOf(const CastTable::Request &request) {
  const auto [rows, depth] = f8::blockOf(request.cast.granularity);
  return request.transposed ? std::array{depth, rows} : std::array{rows, depth};
}

RankedTensorType resultTypeOf(const CastTable::Request &request) {
  auto type = cast<RankedTensorType>(request.value.getType());
  return request.transposed
             ? step::getMatrix(step::columnsOf(type), step::rowsOf(type), request.cast.dtype)
             : type.clone(request.cast.dtype);
}

step::ScalesAttr layoutFor(const CastTable::Request &request, ScaleOrder order) {
  const auto [rows, depth] = f8::blockOf(request.cast.granularity);
  const bool isMx = request.cast.granularity == f8::Granularity::Mx32;
  const bool powersOfTwo = isMx || request.cast.powerOfTwo;
  MLIRContext *context = request.value.getContext();
  if (request.cast.granularity == f8::Granularity::Tensor)
    return step::ScalesAttr::get(context, 0, 0, 1, false, false, powersOfTwo);
  if (order == ScaleOrder::Plain)
    return step::ScalesAttr::get(context, rows, depth, 1, request.transposed, false, powersOfTwo);
  if (isMx || (order == ScaleOrder::Mx && depth != 0 && powersOfTwo))
    return step::ScalesAttr::get(context, 1, 32, 1, false, /*tiled=*/true, true);
  // cuBLASLt takes the scales of 128 x 128 blocks with k contiguous, padded to a multiple of 4. It
  // takes those of 1 x 128 blocks and of rows with the rows contiguous, padded as the operand is.
  const bool isSquare = rows > 1;
  return step::ScalesAttr::get(context, rows, depth, isSquare ? 4 : gpuPadding, !isSquare, false,
                               powersOfTwo);
}

RankedTensorType storageFor(const CastTable::Request &request, step::ScalesAttr layout) {
  const auto [blockRows, blockColumns] = blockOf(request);
  const int64_t width = step::widthOf(request.value), padding = layout.getPadding();
  const int64_t across = blockColumns == 0 ? 1 : llvm::divideCeilSigned(width, blockColumns);
  auto matrix = [&](int64_t rowsEach, int64_t columns) {
    Type type = request.value.getType();
    return step::getMatrix(step::countBlocks(step::rowsOf(type), rowsEach),
                           step::ExtentAttr::get(type.getContext(), columns, {}, 1),
                           Float32Type::get(type.getContext()));
  };
  if (layout.getTiled())
    return matrix(128, llvm::divideCeilSigned(width, 128) * 128); // 512 bytes for 128 x 128.
  if (layout.getByDepth() != request.transposed)
    return matrix(blockRows * padding, across * padding);
  return matrix(blockRows, llvm::divideCeilSigned(across, padding) * padding);
}

RankedTensorType gridOver(Value matrix, std::array<int64_t, 2> block) {
  return step::getMatrix(step::countBlocks(step::rowsOf(matrix.getType()), block[0]),
                         step::countBlocks(step::columnsOf(matrix.getType()), block[1]),
                         Float32Type::get(matrix.getContext()));
}

std::string NameCounter::unique(const Twine &stem) {
  const std::string name = stem.str();
  for (;;) {
    const unsigned repeats = counts[name]++;
    std::string next =
        repeats == 0 && name != "quantize" ? name : name + "." + std::to_string(repeats);
    if (taken.insert(next).second)
      return next;
  }
}

CastTable::CastTable(func::FuncOp function, ScaleOrder order, bool probes)
    : backward(step::getBackward(function)), order(order), probes(probes) {
  for (f8::QuantizeOp quantize : function.getOps<f8::QuantizeOp>())
    if (const std::optional<StringRef> name = quantize.getName()) {
      stateNames.reserve(*name);
      reportNames.reserve(*name);
    }
}

CastTable::Results CastTable::get(Operation *user, const Request &request) {
  // A forward value is cast in the forward pass, so that the tape saves float8 and not the wide
  // value. Placing the cast next to the value's other casts shortens the value's live range.
  Value value = request.value;
  ImplicitLocOpBuilder builder(user->getLoc(), user);
  if (step::isInBackward(user) && value.getParentRegion() != &backward.getRegion()) {
    Operation *latest = latestCasts.lookup(value);
    // A cast with other groups may precede the table of these.
    const bool follows =
        latest && (!request.groups || request.groups.getDefiningOp()->isBeforeInBlock(latest));
    builder.setInsertionPoint(follows ? latest->getNextNode() : backward);
  }

  const bool hasBlocks = request.cast.granularity != f8::Granularity::Tensor;
  SmallVector<Entry, 1> &known = entries[value];
  const bool isShared = !request.amax && !request.isNamed;
  auto *entry = llvm::find_if(known, [&](const Entry &other) {
    return isShared && other.isShared && other.cast == request.cast &&
           other.groups == request.groups;
  });
  if (entry == known.end()) {
    entry = &known.emplace_back(hasBlocks ? Entry{request.cast} : buildScale(builder, request));
    entry->isShared = isShared;
    entry->groups = request.groups;
  }
  Results &results = entry->layouts[request.transposed ? 1 : 0];
  if (results.matrix)
    return results;

  if (hasBlocks) {
    results = buildBlockCast(builder, request);
  } else {
    Type scalar = entry->scale.getType();
    auto op = step::CastOp::create(builder, resultTypeOf(request), scalar, scalar, value,
                                   entry->scale, entry->guess, entry->amax, entry->record,
                                   request.groups, request.transposed);
    results = {op.getResult(), op.getUsedScale(), op.getInverse(), layoutFor(request, order)};
  }
  results.number = entry - known.begin();
  results.block = blockOf(request);
  latestCasts[value] = results.matrix.getDefiningOp();
  if (probes)
    latestCasts[value] = step::ProbeOp::create(
        builder, request.isNamed ? request.reportName : reportNames.unique(request.reportName),
        value, results.matrix, results.scale, request.groups, results.block, request.transposed);
  return results;
}

CastTable::Entry CastTable::buildScale(ImplicitLocOpBuilder &builder, const Request &request) {
  const f8::Cast &cast = request.cast;
  auto scaleFor = [&](float constant, ValueRange from) -> Value {
    return step::ScaleOp::create(builder, from, APFloat(constant), cast.margin, cast.powerOfTwo,
                                 /*recast=*/cast.recast && from.size() == 2);
  };
  if (cast.scaling == f8::Scaling::Static)
    return {cast, scaleFor(cast.scale, {})};

  Value measured = request.amax ? request.amax : request.value;
  Value &amax = amaxes[{measured, request.groups}];
  if (!amax)
    amax = step::AmaxOp::create(builder, measured, request.groups);
  // A cast that is given its amax has no pass over the value to save, and so needs no guess.
  const bool guesses = !request.amax;
  const float limit = f8::largestFinite(cast.dtype);
  if (cast.scaling == f8::Scaling::Dynamic && !(cast.powerOfTwo && guesses))
    return {cast, scaleFor(limit, amax)};
  const std::string name =
      request.isNamed ? request.stateName : stateNames.unique(request.stateName);

  const IntegerAttr groups =
      request.groups ? builder.getI64IntegerAttr(step::countOf(request.groups)) : nullptr;
  // A scale that is a power of two seldom changes between steps, so the last one is a good guess.
  if (cast.scaling == f8::Scaling::Dynamic) {
    auto last = step::StateOp::create(builder, name, 1, f8::AmaxRule::MostRecent,
                                      /*onlyGuesses=*/true, groups);
    return {cast, scaleFor(limit, amax), amax, scaleFor(limit, last.getPast()), last.getRecord()};
  }
  // The history's scale is the guess, which the measured amax then confirms or replaces.
  auto state =
      step::StateOp::create(builder, name, cast.history, cast.amax, /*onlyGuesses=*/false, groups);
  return {cast, scaleFor(limit, {state.getPast(), amax}), amax,
          guesses ? scaleFor(limit, state.getPast()) : Value(), state.getRecord()};
}

CastTable::Results CastTable::buildBlockCast(ImplicitLocOpBuilder &builder,
                                             const Request &request) {
  const std::array block = blockOf(request);
  Type grid = gridOver(request.value, block);
  Value given;
  if (request.cast.granularity == f8::Granularity::Row) {
    Value groups = request.transposed ? request.groups : nullptr;
    Value &known = lineAmaxes[{request.value, groups}][request.transposed ? 1 : 0];
    if (!known)
      known = step::AmaxesOp::create(builder, grid, request.value, groups, request.transposed);
    given = known;
  }
  step::ScalesAttr layout = layoutFor(request, order);
  auto op = step::BlockCastOp::create(
      builder, resultTypeOf(request), grid, storageFor(request, layout), request.value, given,
      request.groups, block, request.cast.margin, request.cast.powerOfTwo,
      request.cast.granularity == f8::Granularity::Mx32, request.transposed, layout);
  return {op.getResult(), op.getUsedScale(), op.getInverse(), layout};
}

void measureRowsInPlace(func::FuncOp function) {
  auto measuresColumns = [](Operation *user) {
    auto amaxes = dyn_cast<step::AmaxesOp>(user);
    return amaxes && amaxes.getOfColumns();
  };
  for (Operation *op : step::opsOf(function)) {
    auto amaxes = dyn_cast<step::AmaxesOp>(op);
    if (!amaxes || amaxes.getInput().getDefiningOp<step::ConcatOp>() ||
        llvm::any_of(amaxes.getInput().getUsers(), measuresColumns))
      continue;
    IRRewriter rewriter(op);
    rewriter.replaceOpWithNewOp<step::RowReduceOp>(op, amaxes.getType(), amaxes.getInput(),
                                                   /*amax=*/true, /*max=*/false);
  }
}

} // namespace f8c::compiler
