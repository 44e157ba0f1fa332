/// The verifiers of the ops around a loop over chunks.

#include "dialects/Step/Step.h"
#include "dialects/Step/Verify.h"

using namespace mlir;

namespace f8c::step {
namespace {

/// Checks that there are as many `chunks` as `wholes`, and that the first has a loop's dimension.
LogicalResult verifyLoop(Operation *op, ValueRange chunks, ValueRange wholes) {
  if (chunks.empty() || chunks.size() != wholes.size())
    return op->emitOpError("expected at least one operand, and a result for each");
  const ExtentAttr rows = rowsOf(chunks.front().getType());
  if (rows.getDims().size() != 1 || rows.getFactor() != 1 || rows.getDivisor() != 1)
    return op->emitOpError() << "expected the rows of a chunk to be one dimension, but got "
                             << rows;
  return success();
}

/// Checks that the chunk and the whole at `index` have the rows of the first pair, and are
/// otherwise alike.
LogicalResult verifyChunk(Operation *op, ValueRange chunks, ValueRange wholes, size_t index) {
  Value chunk = chunks[index], whole = wholes[index];
  if (getElementTypeOrSelf(chunk) != getElementTypeOrSelf(whole) ||
      !hasStaticWidth(whole.getType()))
    return op->emitOpError() << "expected a chunk of " << whole.getType() << ", but got "
                             << chunk.getType();
  const ExtentAttr columns = columnsOf(whole.getType());
  return success(
      succeeded(verifySize(op, "a chunk", chunk, rowsOf(chunks.front().getType()), columns)) &&
      succeeded(verifySize(op, "a whole", whole, rowsOf(wholes.front().getType()), columns)));
}

} // namespace

LogicalResult BeginChunksOp::verify() {
  if (failed(verifyLoop(*this, getChunks(), getWholes())))
    return failure();
  return success(llvm::all_of(llvm::seq(getChunks().size()), [&](size_t index) {
    return succeeded(verifyChunk(*this, getChunks(), getWholes(), index));
  }));
}

LogicalResult EndChunksOp::verify() {
  if (failed(verifyLoop(*this, getParts(), getWholes())))
    return failure();
  for (const auto [index, part, whole] : llvm::enumerate(getParts(), getWholes())) {
    const bool isSum = rowsOf(part.getType()) != rowsOf(getParts().front().getType());
    if (isSum ? part.getType() != whole.getType() ||
                    !isa_and_present<GemmOp, LinearGradOp>(part.getDefiningOp())
              : !part.getDefiningOp() || part.getDefiningOp<BeginChunksOp>())
      return emitOpError("expected the body to compute each operand, and a GEMM each sum");
    if (!isSum && failed(verifyChunk(*this, getParts(), getWholes(), index)))
      return failure();
  }
  return success();
}

} // namespace f8c::step
