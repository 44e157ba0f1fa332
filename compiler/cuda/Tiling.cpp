#include "compiler/cuda/Tiling.h"

#include <numeric>

using namespace mlir;

namespace f8c::cuda {
namespace {

constexpr int64_t lanes = 16, threadRows = 4, warpThreads = 32, blockThreads = 256;
/// For one row of a sweep that unrolls: the registers that its inputs take, and its ops.
constexpr int64_t maxRowRegisters = 16;
constexpr size_t maxRowOps = 64;
/// Where one tile holds a row, NVRTC keeps what such a sweep computed for those that follow.
constexpr size_t maxRowOpsBeforeSum = 16;

/// Rows that are not aligned to a word load in smaller pieces, each of which takes a register.
int64_t registersFor(kernel::LoadOp load) {
  const auto [offset, width] = kernel::windowOf(load);
  const int64_t bytes = load.getType().getWidth() / 8,
                padding = load.getRef().getType().getPadding();
  const uint64_t columns = load->getParentOfType<kernel::FuncOp>().getColumns();
  const uint64_t edges = llvm::alignTo(width, padding) | offset | llvm::alignTo(columns, padding);
  return lanes * bytes / std::gcd(static_cast<int64_t>(edges) * bytes, 4);
}

} // namespace

Tile spanOf(kernel::FuncOp kernel) {
  const int64_t across = threadsAcross(kernel), height = blockThreads / across * threadRows;
  return {std::max(height, bandRows),
          kernel.has<kernel::RowReduceOp>() ? kernel.getColumnsAttr().getInt() : across * lanes};
}

// A row is swept more than once, and stays in cache only if few rows are under way. So their tile
// is as wide as will keep three threads in four busy. But a transpose needs a whole band at once,
// to write whole sectors.
int64_t threadsAcross(kernel::FuncOp kernel) {
  if (!kernel.has<kernel::RowReduceOp>() || kernel.getColumns() <= 128)
    return 128 / lanes;
  if (kernel.getColumns() <= 256)
    return 256 / lanes;
  int64_t across = kernel.transposes() ? warpThreads : blockThreads;
  while (across > warpThreads &&
         llvm::alignTo(kernel.getColumns(), across * lanes) * 3 > kernel.getColumns() * 4)
    across /= 2;
  return across;
}

// Ragged rows take many more registers, and would mostly have to be compiled twice.
int blocksAtOnce(kernel::FuncOp kernel) { return kernel.getColumns() % lanes == 0 ? 2 : 1; }

bool isPlain(kernel::LoadOp load) {
  return !load.getOneRow() && !load.getOneColumn() && load.getRepeats().empty();
}

bool loadsPatches(const kernel::Sweep &sweep) {
  int64_t registers = 0;
  for (kernel::LoadOp load : sweep.all<kernel::LoadOp>())
    registers += load.getOneRow() || load.getOneColumn() ? 0 : registersFor(load);
  return registers <= maxRowRegisters &&
         sweep.ops.size() <= (sweep.sums.empty() ? maxRowOps : maxRowOpsBeforeSum) &&
         sweep.all<kernel::FoldOp>().empty();
}

} // namespace f8c::cuda
