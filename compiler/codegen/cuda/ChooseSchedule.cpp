/// The pass `f8-cuda-schedule`: heuristics for each parameter of a `ScheduleAttr`.

#include "compiler/codegen/cuda/Passes.h"
#include "compiler/codegen/cuda/device/Geometry.h"
#include "dialects/Kernel/Sweeps.h"
#include "lib/cuda/device/Block.h"
#include "lib/target/TargetInfo.h"

#include <algorithm>
#include <numeric>

using namespace mlir;

namespace f8c::compiler::cuda {

#define GEN_PASS_DEF_CHOOSESCHEDULEPASS
#include "compiler/codegen/cuda/Passes.h.inc"

namespace {

constexpr int64_t warpThreads = 32;
/// The figures of an H100 SXM. The other supported GPUs are close enough for the choices below.
constexpr int64_t multiprocessors = 132, l2CacheBytes = 50'000'000;
/// Limits on one row of an unrolled sweep: the registers that its inputs take, and its ops. With
/// more ops, other warps have enough work to hide the latency of a load from the L2 cache.
constexpr int64_t maxRowRegisters = 16;
constexpr size_t maxRowOps = 12;
/// A longer sweep may have too many live values for more than two blocks to fit on a
/// multiprocessor.
constexpr size_t maxOpsInFewRegisters = 40;

bool is(Tiling tiling, kernel::FuncOp kernel) {
  return tilingOf(kernel) == static_cast<int>(tiling);
}

/// Returns the registers that one row of a load takes. Rows that are not aligned to a word are
/// loaded in smaller pieces, each of which takes a register.
int64_t registersFor(kernel::LoadOp load) {
  const auto [offset, width] = kernel::windowOf(load);
  const int64_t bytes = load.getType().getWidth() / 8,
                padding = load.getRef().getType().getPadding();
  const uint64_t columns = load->getParentOfType<kernel::FuncOp>().getColumns();
  const uint64_t edges = llvm::alignTo(width, padding) | offset | llvm::alignTo(columns, padding);
  return lanes * bytes / std::gcd(static_cast<int64_t>(edges) * bytes, 4);
}

/// Returns the registers that a sweep's loads take for one row. `withShared` also counts the loads
/// that broadcast one row to all.
int64_t loadedRegisters(const kernel::Sweep &sweep, bool withShared) {
  int64_t registers = 0;
  for (kernel::LoadOp load : sweep.all<kernel::LoadOp>())
    if (!load.getOneColumn() && (withShared || !load.getOneRow()))
      registers += registersFor(load);
  return registers;
}

/// Returns the registers of the values that a thread holds until all of its rows are done:
/// transposed stores, and the inputs of casts whose blocks span rows.
int64_t heldRegisters(const kernel::Sweep &sweep) {
  int64_t bits = 0;
  for (kernel::StoreOp store : sweep.all<kernel::StoreOp>())
    bits += store.getTransposed() ? store.getValue().getType().getWidth() : 0;
  for (kernel::BlockCastOp cast : sweep.all<kernel::BlockCastOp>())
    bits += cast.blockRows() != 1 ? cast.getValue().getType().getIntOrFloatBitWidth() : 0;
  return threadRows * lanes * bits / 32;
}

bool suitsUnrolling(const kernel::Sweep &sweep) {
  return loadedRegisters(sweep, /*withShared=*/false) <= maxRowRegisters &&
         sweep.ops.size() <= maxRowOps && sweep.all<kernel::ReduceRepeatsOp>().empty();
}

/// Estimates the peak registers that a thread's data takes under the default tiling.
int64_t dataRegisters(const kernel::Sweep &sweep) {
  const int64_t loaded = loadedRegisters(sweep, /*withShared=*/true), held = heldRegisters(sweep);
  const int64_t totals =
      lanes * llvm::count_if(sweep.ops, llvm::IsaPred<kernel::ColumnSumOp, kernel::AmaxesOp>);
  // In an unrolled sweep, held values reuse the loads' registers. A loop also keeps its addresses
  // live.
  return totals +
         (suitsUnrolling(sweep) ? std::max(loaded * threadRows, held) : loaded + held + 16);
}

bool divides(Operation *op) {
  auto quotient = dyn_cast<arith::DivFOp>(op);
  return isa<math::SqrtOp, kernel::ReduceRepeatsOp>(op) ||
         (quotient && quotient.getFastmath() != arith::FastMathFlags::afn);
}

/// Returns how many blocks should share a multiprocessor, so that one can compute while another
/// loads. With 4, 3 or 2 blocks, a thread has 64, 80 or 128 registers. The estimate errs low,
/// because a spill makes NVRTC compile the module again. Ragged rows need many more registers, and
/// so do the subroutines behind a division.
int minBlocksOf(kernel::FuncOp kernel) {
  if (kernel.getColumns() % lanes != 0)
    return 1;
  const SmallVector<kernel::Sweep> sweeps = kernel::sweepsOf(kernel);
  const kernel::Sweep &last = sweeps.back();
  // Values that are the same along a row are computed before the loop, and take few registers.
  const DenseSet<Operation *> rowUniform = kernel::findRowUniform(kernel);
  const SmallVector<Operation *> ops =
      llvm::filter_to_vector(last.ops, [&](Operation *op) { return !rowUniform.contains(op); });
  const bool isShort = ops.size() <= maxOpsInFewRegisters && llvm::none_of(ops, divides);
  const int64_t data = dataRegisters(last);
  // On an H200, three blocks made a norm's forward pass up to 8 % faster. They slowed its gradient,
  // which has a column sum.
  const bool isLikeNorm =
      sweeps.size() == 2 && suitsUnrolling(sweeps.front()) && !kernel.has<kernel::ColumnSumOp>();
  int blocks = 2;
  if (isShort && sweeps.size() == 1) {
    const int64_t mostForThree = suitsUnrolling(last) ? 64 : 80;
    blocks = data <= 32 ? 4 : data <= mostForThree ? 3 : 2;
  } else if (isShort && isLikeNorm && data <= 64) {
    blocks = 3;
  }
  return blocks + (is(Tiling::Lean, kernel) ? 1 : 0);
}

/// Whether a tile must be at least a band high, so that a transpose writes whole sectors or a block
/// cast sees whole blocks.
bool needsHighTiles(kernel::FuncOp kernel) {
  return kernel.transposes() ||
         llvm::any_of(kernel.getElements().getOps<kernel::BlockCastOp>(),
                      [](kernel::BlockCastOp cast) { return cast.blockRows() != 1; });
}

bool measuresColumns(kernel::FuncOp kernel) {
  return llvm::any_of(kernel.getElements().getOps<kernel::AmaxesOp>(),
                      [](kernel::AmaxesOp amaxes) { return amaxes.getOfColumns(); });
}

/// Chooses the span. A column amax costs one atomic for each span, so bands make those fewer. But
/// without a cluster, bands would leave too few blocks.
Span spanOf(kernel::FuncOp kernel, bool isInCluster) {
  if (!kernel.has<kernel::RowReduceOp>())
    return kernel.takesAllRows() ? Span::Strip : Span::Tile;
  const bool takesBands = needsHighTiles(kernel) || kernel.has<kernel::ColumnSumOp>() ||
                          (isInCluster && measuresColumns(kernel));
  return takesBands ? Span::Band : Span::Rows;
}

bool sharesBands(kernel::FuncOp kernel) {
  return spanOf(kernel, /*isInCluster=*/true) == Span::Band;
}

int64_t columnsOf(kernel::FuncOp kernel) { return kernel.getColumnsAttr().getInt(); }

/// Whether utilization is at least 3/4 when `count` items are processed `atOnce` at a time.
bool keepsBusy(uint64_t count, uint64_t atOnce) {
  return llvm::alignTo(count, atOnce) * 3 <= count * 4;
}

/// Whether a kernel has a value for each row, which a quad of threads shares; see `Tile::ownRow`.
bool needsQuads(kernel::FuncOp kernel) {
  return kernel.has<kernel::AmaxesOp>() ||
         llvm::any_of(kernel.getElements().getOps<kernel::LoadOp>(),
                      [](kernel::LoadOp load) { return load.getOneColumn(); });
}

/// Whether a kernel loads a few values for each row that all of its segments share, as the heads of
/// a token share their angles.
bool loadsRepeatedColumns(kernel::FuncOp kernel) {
  return llvm::any_of(kernel.getElements().getOps<kernel::LoadOp>(), [](kernel::LoadOp load) {
    return !load.getOneRow() && load.getStride() == 0U;
  });
}

/// Chooses a tile's width, in threads. A strip is the widest that still gives each multiprocessor a
/// block. A row with a reduction is swept more than once, and stays in cache only if few rows are
/// in flight. So its tile is the widest that keeps the threads busy, unless it must be a band high.
int64_t threadsAcross(kernel::FuncOp kernel, bool isInCluster) {
  const int64_t columns = columnsOf(kernel);
  const Span span = spanOf(kernel, isInCluster);
  int64_t across = 128 / lanes;
  if (span == Span::Strip) {
    const int64_t fewest =
        std::max<int64_t>(needsQuads(kernel) ? threadRows : 1, kernel.segmentSize() / lanes);
    while (across > fewest && !is(Tiling::Wide, kernel) &&
           columns < across * lanes * multiprocessors)
      across /= 2;
    return across;
  }
  const bool sweepsRows = span != Span::Tile;
  // The tiles across a matrix contend for the amaxes of its rows, and each loads what repeats along
  // a row from the L2 cache. Either way, fewer of them are faster.
  const bool prefersWide =
      (kernel.has<kernel::AmaxesOp>() || loadsRepeatedColumns(kernel)) && !kernel.transposes();
  const bool widens = is(Tiling::Wide, kernel) != prefersWide && kernel.blockRows() <= bandRows;
  if (columns <= 128 || !(sweepsRows || widens))
    return across;
  if (columns <= 256 || (!sweepsRows && kernel.transposes()))
    return 256 / lanes;
  if (!sweepsRows || needsHighTiles(kernel) || (span == Span::Band && isInCluster))
    return warpThreads;
  across = blockThreads;
  while (across > warpThreads && !keepsBusy(columns, across * lanes))
    across /= 2;
  return across;
}

/// Returns the bytes of one row that a kernel's reductions load, and that its last sweep loads
/// again.
int64_t sweptBytes(kernel::FuncOp kernel) {
  DenseSet<Operation *> seen;
  int64_t bytes = 0;
  const SmallVector<kernel::Sweep> sweeps = kernel::sweepsOf(kernel);
  for (const kernel::Sweep &sweep : llvm::drop_end(sweeps))
    for (kernel::LoadOp load : sweep.all<kernel::LoadOp>())
      if (isPlain(load) && seen.insert(load).second)
        bytes += columnsOf(kernel) * load.getType().getWidth() / 8;
  return bytes;
}

/// Returns the cluster size that suits a kernel on its own.
///
/// One block for each band would leave multiprocessors idle at a few thousand rows, so the blocks
/// of a cluster take a band's tiles in turn. Spans that are lower than a band give enough blocks.
/// They get a cluster, with one block for each tile, only if the rows in flight would fill over
/// half of the L2 cache.
int64_t preferredCluster(kernel::FuncOp kernel) {
  // A guarded launch has a fixed number of blocks, which loop over the spans.
  if (!kernel.has<kernel::RowReduceOp>() || is(Tiling::Wide, kernel) ||
      kernel.getElements().getUnless())
    return 1;
  const int64_t across = threadsAcross(kernel, /*isInCluster=*/true);
  const int64_t tiles = llvm::divideCeilSigned(columnsOf(kernel), across * lanes);
  if (sharesBands(kernel))
    return tiles <= maxCluster ? tiles : maxCluster / (keepsBusy(tiles, maxCluster) ? 1 : 2);
  const int64_t rowsUnderWay = multiprocessors * minBlocksOf(kernel) * tileRowsFor(across);
  return tiles <= maxCluster && rowsUnderWay * sweptBytes(kernel) > l2CacheBytes / 2 ? tiles : 1;
}

/// Returns the kernel and all that are connected to it through shared bundles, transitively.
SetVector<kernel::FuncOp> launchedWith(kernel::FuncOp kernel) {
  auto module = kernel->getParentOfType<ModuleOp>();
  SetVector<kernel::FuncOp> found;
  found.insert(kernel);
  for (size_t i = 0; i < found.size(); ++i)
    for (kernel::BundleOp bundle : module.getOps<kernel::BundleOp>())
      if (llvm::is_contained(bundle.getParts(), FlatSymbolRefAttr::get(found[i])))
        for (FlatSymbolRefAttr part : bundle.getParts().getAsRange<FlatSymbolRefAttr>())
          found.insert(module.lookupSymbol<kernel::FuncOp>(part));
  return found;
}

/// Returns the cluster size that a kernel gets. A launch has one size, so the parts of a bundle
/// must agree. A kernel that spans bands can take any smaller power of two without changing the
/// order of its sums; see device/RowTotals.cuh.
int64_t clusterOf(kernel::FuncOp kernel) {
  if (preferredCluster(kernel) == 1)
    return 1;
  const SetVector<kernel::FuncOp> kernels = launchedWith(kernel);
  const auto sizes = llvm::map_to_vector(kernels, preferredCluster);
  if (llvm::all_equal(sizes))
    return sizes.front();
  if (!llvm::all_of(kernels, sharesBands))
    return 1;
  return static_cast<int64_t>(llvm::bit_floor<uint64_t>(std::ranges::min(sizes)));
}

/// Whether to use grouped order. It needs a block for each tile, which a guarded launch lacks.
bool goesInGroups(kernel::FuncOp kernel) {
  return is(Tiling::Grouped, kernel) && kernel.transposes() && !kernel.has<kernel::RowReduceOp>() &&
         !kernel.getElements().getUnless();
}

/// Whether to reverse the order of tiles. A kernel that only computes amaxes is followed by one
/// that casts the same tensor from the top. Running in reverse leaves those top rows in the L2
/// cache.
bool goesBackward(kernel::FuncOp kernel) {
  const bool onlyMeasures = (kernel.has<kernel::AmaxOp>() || kernel.has<kernel::AmaxesOp>()) &&
                            !kernel.has<kernel::CastOp>() && !kernel.has<kernel::BlockCastOp>();
  return onlyMeasures != is(Tiling::Reversed, kernel);
}

/// Returns the numbers of the sweeps to unroll, or null if there are none.
DenseI64ArrayAttr unrolledSweepsOf(kernel::FuncOp kernel) {
  SmallVector<int64_t> unrolled;
  const SmallVector<kernel::Sweep> sweeps = kernel::sweepsOf(kernel);
  for (const auto &[index, sweep] : llvm::enumerate(sweeps))
    if (!is(Tiling::Lean, kernel) && suitsUnrolling(sweep))
      unrolled.push_back(static_cast<int64_t>(index));
  return unrolled.empty() ? nullptr : DenseI64ArrayAttr::get(kernel.getContext(), unrolled);
}

ScheduleAttr chooseSchedule(kernel::FuncOp kernel, const TargetInfo &gpu) {
  const int64_t cluster = gpu.hasClusters() ? clusterOf(kernel) : 1;
  return ScheduleAttr::get(kernel.getContext(), spanOf(kernel, cluster > 1),
                           threadsAcross(kernel, cluster > 1), minBlocksOf(kernel), cluster,
                           goesBackward(kernel), goesInGroups(kernel), unrolledSweepsOf(kernel));
}

struct ChooseSchedulePass : impl::ChooseSchedulePassBase<ChooseSchedulePass> {
  using Base::Base;

  void runOnOperation() override {
    const std::optional<TargetInfo> gpu = TargetInfo::parse(target.getValue());
    if (!gpu || gpu->capability < TargetInfo::oldestCapability) {
      emitError(getOperation().getLoc())
          << "expected target to be sm_" << TargetInfo::oldestCapability
          << " or a later GPU, but got '" << target.getValue() << "'";
      return signalPassFailure();
    }
    for (kernel::FuncOp kernel : getOperation().getOps<kernel::FuncOp>())
      setSchedule(kernel, chooseSchedule(kernel, *gpu));
  }
};

} // namespace
} // namespace f8c::compiler::cuda
