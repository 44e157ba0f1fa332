#include "compiler/fusion/Shift.h"

#include "dialects/Step/Matrix.h"

using namespace mlir;

namespace f8c::compiler {
namespace {

/// A matrix of up to this many windows keeps its offsets as constants, which gives leaner code.
constexpr int64_t maxFixedWindows = 16;
/// A shift by a multiple of this many columns keeps every alignment and padding that targets use.
constexpr int64_t shiftMultiple = 32;

bool isNarrow(Operation *access) {
  const int64_t columns = access->getParentOfType<kernel::FuncOp>().getColumnsAttr().getInt();
  return kernel::windowOf(access).width > maxFixedWindows * columns;
}

void setOffset(Operation *access, int64_t offset) {
  access->setAttr("window",
                  Builder(access).getDenseI64ArrayAttr({offset, kernel::windowOf(access).width}));
}

/// Returns whether `store` writes a plain grid with a scale for each `columns` columns, or with 0
/// for all.
bool hasScaleEvery(kernel::StoreScalesOp store, int64_t columns) {
  return !store.getTiled() && kernel::blockCastBehind(store).blockColumns() == columns;
}

/// Returns whether moving the ref's pointer has the effect of moving the window of `access`.
bool canShift(Operation *access, Value ref, int64_t columns) {
  if (auto store = dyn_cast<kernel::StoreScalesOp>(access))
    return hasScaleEvery(store, 1) && !store.getTransposed();
  if (auto load = dyn_cast<kernel::LoadOp>(access); load && load.getShuffle())
    return false;
  // The last window also writes the padding, and targets recognize it by its constant offset.
  const auto [offset, width] = kernel::windowOf(access);
  return offset + columns < width || cast<kernel::RefType>(ref.getType()).getPadding() == 1;
}

/// Returns the columns to subtract from the offsets of `ref`'s windows, or nothing to keep them.
std::optional<int64_t> chooseShift(Value ref, int64_t columns) {
  // Integers are read without a window.
  if (auto type = dyn_cast<kernel::RefType>(ref.getType());
      type && type.getElementType().isInteger())
    return std::nullopt;
  std::optional<int64_t> lowest;
  for (Operation *access : ref.getUsers()) {
    if (!isNarrow(access) || !canShift(access, ref, columns))
      return std::nullopt;
    const int64_t offset = kernel::windowOf(access).offset / shiftMultiple * shiftMultiple;
    lowest = std::min(lowest.value_or(offset), offset);
  }
  return lowest;
}

} // namespace

void shiftWindows(OutlinedKernel &outlined) {
  kernel::FuncOp function = *outlined.function;
  Builder builder(function.getContext());
  // Only the window at offset 0 stores a whole row's scale. Give all the others one offset, so that
  // their kernels are identical.
  for (kernel::StoreScalesOp store : function.getElements().getOps<kernel::StoreScalesOp>())
    if (isNarrow(store) && hasScaleEvery(store, 0) && kernel::windowOf(store).offset > 0)
      setOffset(store, shiftMultiple);

  SmallVector<int64_t> positions;
  for (Value ref : llvm::to_vector(function.getBody()->getArguments())) {
    const std::optional<int64_t> shift = chooseShift(ref, function.getColumnsAttr().getInt());
    if (!shift)
      continue;
    for (Operation *access : ref.getUsers())
      setOffset(access, kernel::windowOf(access).offset - *shift);
    positions.push_back(kernel::positionOf(ref));
    function.getBody()->addArgument(builder.getI64Type(), function.getLoc());
    outlined.extents.push_back(step::getStaticExtent(builder.getContext(), *shift));
  }
  if (!positions.empty())
    function.setShifted(positions);
}

} // namespace f8c::compiler
