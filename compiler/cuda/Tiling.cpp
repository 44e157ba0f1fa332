#include "compiler/cuda/Tiling.h"

#include <numeric>

using namespace mlir;

namespace f8c::cuda {
namespace {

constexpr int64_t lanes = 16, threadRows = 4, warpThreads = 32, blockThreads = 256;
/// For one row of a sweep that unrolls: the registers that its inputs take, and its ops. With more
/// ops, other warps have enough to do while one waits for its next row to come from the L2 cache.
constexpr int64_t maxRowRegisters = 16;
constexpr size_t maxRowOps = 12;
/// A longer chain may have too many values alive at once for more than two blocks.
constexpr size_t maxOpsInFewRegisters = 40;

bool is(Tiling tiling, kernel::FuncOp kernel) {
  return tilingOf(kernel) == static_cast<int>(tiling);
}

/// Rows that are not aligned to a word load in smaller pieces, each of which takes a register.
int64_t registersFor(kernel::LoadOp load) {
  const auto [offset, width] = kernel::windowOf(load);
  const int64_t bytes = load.getType().getWidth() / 8,
                padding = load.getRef().getType().getPadding();
  const uint64_t columns = load->getParentOfType<kernel::FuncOp>().getColumns();
  const uint64_t edges = llvm::alignTo(width, padding) | offset | llvm::alignTo(columns, padding);
  return lanes * bytes / std::gcd(static_cast<int64_t>(edges) * bytes, 4);
}

/// For one row, and perhaps for the row that all share.
int64_t loadedRegisters(const kernel::Sweep &sweep, bool withShared) {
  int64_t registers = 0;
  for (kernel::LoadOp load : sweep.all<kernel::LoadOp>())
    if (!load.getOneColumn() && (withShared || !load.getOneRow()))
      registers += registersFor(load);
  return registers;
}

/// For the patches that wait until all of a thread's rows are done.
int64_t heldRegisters(const kernel::Sweep &sweep) {
  int64_t bits = 0;
  for (kernel::StoreOp store : sweep.all<kernel::StoreOp>())
    bits += store.getTransposed() ? store.getValue().getType().getWidth() : 0;
  for (kernel::BlockCastOp cast : sweep.all<kernel::BlockCastOp>())
    bits += cast.blockRows() != 1 ? cast.getValue().getType().getIntOrFloatBitWidth() : 0;
  return threadRows * lanes * bits / 32;
}

bool suitsPatches(const kernel::Sweep &sweep) {
  return loadedRegisters(sweep, /*withShared=*/false) <= maxRowRegisters &&
         sweep.ops.size() <= maxRowOps && sweep.all<kernel::FoldOp>().empty();
}

/// A guess at the most that a thread's data takes at a time, in the default tiling.
int64_t dataRegisters(const kernel::Sweep &sweep) {
  const int64_t loaded = loadedRegisters(sweep, /*withShared=*/true), held = heldRegisters(sweep);
  const int64_t totals =
      lanes * llvm::count_if(sweep.ops, llvm::IsaPred<kernel::ColumnSumOp, kernel::AmaxesOp>);
  // Unrolled, what is held takes the place of what was loaded. A loop also keeps its addresses.
  return totals + (suitsPatches(sweep) ? std::max(loaded * threadRows, held) : loaded + held + 16);
}

bool divides(Operation *op) {
  auto quotient = dyn_cast<arith::DivFOp>(op);
  return isa<math::SqrtOp, kernel::FoldOp>(op) ||
         (quotient && quotient.getFastmath() != arith::FastMathFlags::afn);
}

/// Column sums go by bands, and the rows of padding lie within the last.
bool needsBands(kernel::FuncOp kernel) {
  return kernel.has<kernel::ColumnSumOp>() ||
         llvm::any_of(
             kernel.getElements().getOps<kernel::StoreOp>(),
             [](kernel::StoreOp store) { return store.getRef().getType().getPadding() > 1; }) ||
         kernel.has<kernel::StoreScalesOp>();
}

} // namespace

Tile spanOf(kernel::FuncOp kernel) {
  const int64_t across = threadsAcross(kernel), height = blockThreads / across * threadRows;
  return {needsBands(kernel) ? std::max(height, bandRows) : height,
          kernel.has<kernel::RowReduceOp>() ? kernel.getColumnsAttr().getInt() : across * lanes};
}

std::string_view spanNameOf(kernel::FuncOp kernel) {
  if (kernel.has<kernel::RowReduceOp>())
    return needsBands(kernel) ? "Band" : "Rows";
  return kernel.takesAllRows() ? "Strip" : "Tile";
}

// A row is swept more than once, and stays in cache only if few rows are under way. So their tile
// is as wide as will keep three threads in four busy. But a transpose needs a whole band at once,
// to write whole sectors.
int64_t threadsAcross(kernel::FuncOp kernel) {
  const bool sweepsRows = kernel.has<kernel::RowReduceOp>();
  // A sum of all rows adds in an order that depends on the tile's height.
  const bool widens =
      is(Tiling::Wide, kernel) && !kernel.takesAllRows() && kernel.blockRows() <= bandRows;
  if (kernel.getColumns() <= 128 || !(sweepsRows || widens))
    return 128 / lanes;
  if (kernel.getColumns() <= 256 || (!sweepsRows && kernel.transposes()))
    return 256 / lanes;
  int64_t across = kernel.transposes() || !sweepsRows ? warpThreads : blockThreads;
  while (across > warpThreads &&
         llvm::alignTo(kernel.getColumns(), across * lanes) * 3 > kernel.getColumns() * 4)
    across /= 2;
  return across;
}

// A pass that only measures is followed by one that casts the same tensor, from the top. So it ends
// there, and leaves those rows in the L2 cache.
bool goesBackward(kernel::FuncOp kernel) {
  const bool onlyMeasures = (kernel.has<kernel::AmaxOp>() || kernel.has<kernel::AmaxesOp>()) &&
                            !kernel.has<kernel::CastOp>() && !kernel.has<kernel::BlockCastOp>();
  return onlyMeasures != is(Tiling::Reversed, kernel);
}

// A thread of 4, 3 or 2 blocks has 64, 80 or 128 registers. The guess errs low, since a spill has
// the module compiled again. Ragged rows take many more, and so do the calls behind a division.
int blocksAtOnce(kernel::FuncOp kernel) {
  if (kernel.getColumns() % lanes != 0)
    return 1;
  const SmallVector<kernel::Sweep> sweeps = kernel::sweepsOf(kernel);
  const kernel::Sweep &last = sweeps.back();
  int blocks = 2;
  if (sweeps.size() == 1 && last.ops.size() <= maxOpsInFewRegisters &&
      llvm::none_of(last.ops, divides)) {
    const int64_t data = dataRegisters(last);
    blocks = data <= 32 ? 4 : data <= 64 ? 3 : 2;
  }
  return blocks + (is(Tiling::Lean, kernel) ? 1 : 0);
}

bool isPlain(kernel::LoadOp load) {
  return !load.getOneRow() && !load.getOneColumn() && load.getRepeats().empty();
}

bool loadsPatches(kernel::FuncOp kernel, const kernel::Sweep &sweep) {
  return !is(Tiling::Lean, kernel) && suitsPatches(sweep);
}

} // namespace f8c::cuda
