#include "compiler/codegen/cpu/Prefetcher.h"

using namespace mlir;

namespace f8c::compiler::cpu {
namespace {

kernel::StoreOp findStore(const kernel::Sweep &last, bool holdsSeveral) {
  const auto arithmetic = llvm::count_if(
      last.ops, [](Operation *op) { return !isa<kernel::KernelDialect>(op->getDialect()); });
  for (kernel::StoreOp store : last.all<kernel::StoreOp>())
    if (kernel::BlockCastOp cast = kernel::blockCastBehind(store);
        cast && (cast.blockRows() > 1) == holdsSeveral && arithmetic < 8)
      return store;
  return nullptr;
}

} // namespace

Prefetcher::Prefetcher(const Memory &memory, const kernel::Sweep &last, int64_t tileRows,
                       int64_t strip)
    : memory(memory), last(last), tileRows(tileRows), strip(strip),
      ofRows(findStore(last, /*holdsSeveral=*/false)),
      ofBlocks(findStore(last, /*holdsSeveral=*/true)) {}

void Prefetcher::prefetch(const kernel::Sweep &sweep, const Place &place, bool isLater) const {
  for (kernel::LoadOp load : sweep.all<kernel::LoadOp>())
    memory.prefetch(load, place, isLater);
}

/// Returns the matching place in the next row of blocks, which are `height` high: below `place` in
/// its tile, or else at the top of the next strip or band.
Place Prefetcher::inNextBlocks(const Place &place, int64_t height) const {
  const Int below = place.row + height, right = place.column + strip;
  const Int endsStrip = (place.rowInTile + height).exceeds(tileRows - 1);
  const Int endsBand = (right - place.columnInTile).exceeds(memory.columns - 1);
  return {endsStrip.select(endsBand.select(below, below - tileRows), below),
          endsStrip.select(endsBand.select(place.columnInTile, right), place.column),
          place.rowInTile, place.columnInTile, place.count};
}

void Prefetcher::duringSweep(const kernel::Sweep &sweep, const Place &place) const {
  if (!ofRows)
    prefetch(sweep, place, /*isLater=*/true);
}

void Prefetcher::duringStore(kernel::StoreOp store, const Place &place) const {
  if (store == ofRows)
    prefetch(last, place, /*isLater=*/true);
  if (store == ofBlocks)
    prefetch(last, inNextBlocks(place, kernel::blockCastBehind(store).blockRows()),
             /*isLater=*/false);
}

} // namespace f8c::compiler::cpu
