#pragma once

/// How a kernel's threads are laid out, for device/Tile.cuh.

#include "compiler/codegen/Target.h"
#include "dialects/Kernel/Sweeps.h"

namespace f8c::compiler::cuda {

/// As in device/Tile.cuh: the fewest rows that give a transpose of float8 whole sectors.
constexpr int64_t bandRows = 32;

/// What `tilingOf` numbers. Each is the first but for one choice, which only a GPU can judge.
enum class Tiling : uint8_t {
  Default,
  /// Each block covers more columns: a wider tile or strip, or the whole rows that a cluster would
  /// share.
  Wide,
  /// The opposite of what `goesBackward` says by default.
  Reversed,
  /// Fewer loads in flight for each thread, and more threads.
  Lean,
  /// Tiles that transpose go in grouped order, so that the blocks under way write longer runs.
  Grouped,
};
constexpr int tilingCount = static_cast<int>(Tiling::Grouped) + 1;

/// What a block or a cluster covers; as in device/Tile.cuh.
enum class Span : uint8_t { Tile, Strip, Rows, Band };

/// How a kernel's matrix is divided among blocks, and a block's tile among its threads.
struct BlockShape {
  Span span;
  /// The threads that lie side by side in a tile.
  int64_t across;
  /// The blocks that share a span as a thread block cluster, or 1.
  int64_t cluster;
  /// A launch has one block for each part of the matrix of this size.
  Tile share;
};

/// `capability` is such as 90. The parts of a bundle get one size of cluster.
BlockShape shapeOf(kernel::FuncOp kernel, int capability);
/// Whether a kernel also writes rows of padding, which lie within the matrix's last band.
bool writesPadding(kernel::FuncOp kernel);
/// Whether successive blocks go down a group of tiles before they move right.
bool goesInGroups(kernel::FuncOp kernel);
/// Whether the first blocks take the last tiles.
bool goesBackward(kernel::FuncOp kernel);
/// How many blocks it asks to share a multiprocessor, so that one can compute while another loads.
/// lib/cuda/Nvrtc.cpp lowers that if the registers do not suffice.
int blocksAtOnce(kernel::FuncOp kernel);
/// Whether a thread loads all of its rows at once, and unrolls them. Otherwise it prefetches them,
/// and they stay a loop, which takes fewer registers and a fraction of the time to compile.
bool loadsPatches(kernel::FuncOp kernel, const kernel::Sweep &sweep);
/// Whether each element has its own value in the matrix, in its own row.
bool isPlain(kernel::LoadOp load);

} // namespace f8c::compiler::cuda
