#include "dialects/Step/Groups.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace f8c::step {
namespace {

/// Kernels and cuBLASLt need each matrix and each grid of scales aligned to this.
constexpr int64_t groupAlignment = 16;

int64_t roundUp(int64_t size, int64_t multiple) {
  return llvm::divideCeilSigned(size, multiple) * multiple;
}

int64_t rowBytesOf(Value matrix) {
  return widthOf(matrix) * getElementTypeOrSelf(matrix).getIntOrFloatBitWidth() / 8;
}

/// Returns the layout of a result of `op` that takes `bytes` for each `granule` rows of a group or,
/// with a granule of 0, for the whole group.
GroupStrides inSlots(Operation *op, int64_t granule, int64_t bytes) {
  Value groups = groupsOf(op);
  if (granule > 0 && isRagged(groups)) {
    const int64_t slot = roundUp(bytes, groupAlignment);
    return {.granule = granule, .granuleBytes = slot, .groupBytes = slot};
  }
  const int64_t rows = rowsOf(op->getOperand(0).getType()).getFactor() / countOf(groups);
  return {.groupBytes = roundUp(bytes * (granule > 0 ? llvm::divideCeilSigned(rows, granule) : 1),
                                groupAlignment)};
}

/// Returns the rows of a block cast's input that one row of its `inverse` stands for, or 0 for all.
int64_t rowsBehindInverses(BlockCastOp cast) {
  const ScalesAttr layout = cast.getScales();
  if (layout.getTiled())
    return 128;
  return cast.getBlock()[0] *
         (layout.getByDepth() != cast.getTransposed() ? layout.getPadding() : 1);
}

} // namespace

Value groupsOf(Operation *op) {
  const bool isGrouped = op->getNumOperands() > 1 &&
                         getElementTypeOrSelf(op->getOperands().back()).isSignlessInteger(32);
  return isGrouped ? op->getOperands().back() : nullptr;
}

int64_t countOf(Value groups) { return widthOf(groups); }

bool isRagged(Value groups) { return !groups.getDefiningOp<EqualGroupsOp>(); }

std::optional<GroupStrides> stridesOf(Value value, int64_t padding) {
  Operation *op = value.getDefiningOp();
  if (auto state = dyn_cast_if_present<StateOp>(op); state && state.getGroups())
    return {{.groupBytes = historyBytes(state.getHistoryAttr().getInt())}};
  if (!isa_and_present<FusibleOpInterface>(op) || !groupsOf(op))
    return std::nullopt;
  // The finished sums are a plain matrix, with a row for each group.
  if (auto sum = dyn_cast<ColumnSumOp>(op); sum && !sum.getBand())
    return std::nullopt;

  if (f8::isFloat8(getElementTypeOrSelf(value)))
    return inSlots(op, padding, padding * roundUp(widthOf(op->getOperand(0)), padding));
  return TypeSwitch<Operation *, GroupStrides>(op)
      .Case([&](BlockCastOp cast) {
        return inSlots(op,
                       value == cast.getInverse() ? rowsBehindInverses(cast) : cast.getBlock()[0],
                       rowBytesOf(value));
      })
      .Case([&](ColumnSumOp sum) {
        return inSlots(op, sum.getBandAttr().getInt(), rowBytesOf(value));
      })
      .Default([&](Operation *) { return inSlots(op, 0, rowBytesOf(value)); });
}

GroupStrides packedStridesOf(Value matrix) { return {.granuleBytes = rowBytesOf(matrix)}; }

} // namespace f8c::step
