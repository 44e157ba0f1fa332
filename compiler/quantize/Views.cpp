#include "compiler/quantize/Views.h"

#include "compiler/support/IRUtils.h"
#include "compiler/support/Maps.h"

using namespace mlir;

namespace f8c::compiler {
namespace {

/// Each slice gets its own clone of the maps behind it. A value that is computed by more maps than
/// this is stored instead.
constexpr size_t maxMapsCopied = 8;

/// Finds the pieces of concats by their first columns.
class PieceIndex {
public:
  /// Returns the piece that begins at column `offset`, or null if there is none.
  Value pieceAt(step::ConcatOp concat, int64_t offset) {
    if (indexed.insert(concat).second)
      for (const auto [piece, first] : llvm::enumerate(concat.offsets()))
        positions[{concat, first}] = piece;
    const auto found = positions.find({concat, offset});
    return found == positions.end() ? Value() : concat.getPieces()[found->second];
  }

private:
  DenseSet<Operation *> indexed;
  DenseMap<std::pair<Operation *, int64_t>, unsigned> positions;
};

/// Takes one range of columns from any number of values.
class Slicer {
public:
  Slicer(Operation *user, PieceIndex &index, int64_t offset, int64_t width)
      : builder(user->getLoc(), user), index(index), offset(offset), width(width) {}

  /// Returns the slice of `value`. A value of one column is broadcast, and so stays as it is.
  Value slice(Value value) {
    if (!known.contains(value))
      known.map(value, step::widthOf(value) == 1 ? value : build(value));
    return known.lookup(value);
  }

  Value copy(step::MapOp map) {
    const SmallVector<Value> inputs =
        llvm::map_to_vector(map.getInputs(), [&](Value input) { return slice(input); });
    auto copied = cast<step::MapOp>(builder.clone(*map));
    copied.getInputsMutable().assign(inputs);
    copied.getResult().setType(step::withWidth(map, width));
    return copied;
  }

private:
  Value build(Value value) {
    if (auto map = value.getDefiningOp<step::MapOp>(); map && isCheapToClone(map))
      return copy(map);
    if (auto mask = value.getDefiningOp<step::ColumnMaskOp>()) {
      SmallVector<bool> pattern(mask.getPattern());
      std::ranges::rotate(pattern, pattern.begin() + (offset % std::ssize(pattern)));
      return step::ColumnMaskOp::create(builder, step::withWidth(value, width), pattern);
    }
    if (auto concat = value.getDefiningOp<step::ConcatOp>())
      if (Value piece = index.pieceAt(concat, offset); piece && step::widthOf(piece) == width)
        return piece;
    auto outer = value.getDefiningOp<step::SliceOp>();
    return step::SliceOp::create(builder, step::withWidth(value, width),
                                 outer ? outer.getInput() : value,
                                 offset + (outer ? outer.getOffset() : 0));
  }

  ImplicitLocOpBuilder builder;
  PieceIndex &index;
  int64_t offset, width;
  IRMapping known;
};

/// Returns an input of `map` that is a concat, and need not be materialized if `map` is applied to
/// each piece. A concat that a row sum needs is materialized in any case, and is not returned.
step::ConcatOp concatBehind(step::MapOp map) {
  if (!f8::isWide(map.getType().getElementType()))
    return nullptr;
  auto needsWholeRows = [](Operation *user) {
    auto other = dyn_cast<step::MapOp>(user);
    return other ? other.getTransient() : isa<step::RowReduceOp>(user);
  };
  for (Value input : map.getInputs())
    if (auto concat = input.getDefiningOp<step::ConcatOp>();
        concat && step::haveSameSize(input, map) && llvm::none_of(input.getUsers(), needsWholeRows))
      return concat;
  return nullptr;
}

/// Applies the rewrite of `arrangeViews` that matches `op`, if any.
void sink(Operation *op, PieceIndex &index) {
  if (auto slice = dyn_cast<step::SliceOp>(op))
    return slice.replaceAllUsesWith(
        Slicer(op, index, slice.getOffsetAttr().getInt(), step::widthOf(slice))
            .slice(slice.getInput()));
  auto map = dyn_cast<step::MapOp>(op);
  step::ConcatOp concat = map ? concatBehind(map) : nullptr;
  if (!concat)
    return;
  SmallVector<Value> pieces;
  for (const auto [offset, piece] : llvm::zip(concat.offsets(), concat.getPieces()))
    pieces.push_back(Slicer(op, index, offset, step::widthOf(piece)).copy(map));
  OpBuilder builder(op);
  map.replaceAllUsesWith(
      step::ConcatOp::create(builder, op->getLoc(), map.getType(), pieces).getResult());
}

/// Makes one copy of `view` for all of the users that cannot read a view.
void copyIfNeeded(Operation *view) {
  auto needsMemory = [&](OpOperand &use) { return !step::canReadView(use.getOwner(), view); };
  if (llvm::none_of(view->getUses(), needsMemory))
    return;
  OpBuilder builder(view->getNextNode());
  view->getResult(0).replaceUsesWithIf(buildCopy(builder, view->getLoc(), view->getResult(0)),
                                       needsMemory);
}

} // namespace

bool isCheapToClone(step::MapOp map) {
  auto isAsLarge = [&](Value input) { return step::haveSameSize(input, map); };
  if (!isa<FloatType>(map.getType().getElementType()) || llvm::none_of(map.getInputs(), isAsLarge))
    return true;
  SetVector<Value> maps;
  maps.insert(map);
  for (size_t next = 0; next < maps.size() && maps.size() <= maxMapsCopied; ++next)
    for (Value input : maps[next].getDefiningOp()->getOperands())
      if (input.getDefiningOp<step::MapOp>())
        maps.insert(input);
  return maps.size() <= maxMapsCopied;
}

void arrangeViews(func::FuncOp function) {
  PieceIndex index;
  for (Operation *op : step::opsOf(function))
    sink(op, index);
  eraseUnused(function);
  for (Operation *op : step::opsOf(function))
    if (step::isView(op))
      copyIfNeeded(op);
}

} // namespace f8c::compiler
