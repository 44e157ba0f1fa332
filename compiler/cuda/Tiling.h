#pragma once

/// How a kernel's threads are laid out, for device/Tile.cuh.

#include "compiler/Target.h"
#include "dialects/Kernel/Sweeps.h"

namespace f8c::cuda {

/// As in device/Tile.cuh. It is low enough to give each multiprocessor a band of its own.
constexpr int64_t bandRows = 32;

/// What `tilingOf` numbers. Each is the first but for one choice, which only a GPU can judge.
enum class Tiling : uint8_t {
  Default,
  /// Longer runs of memory along the rows, for shorter ones in a transpose.
  Wide,
  /// The opposite of what `goesBackward` says by default.
  Reversed,
  /// Fewer loads in flight for each thread, and more threads.
  Lean,
};
constexpr int tilingCount = static_cast<int>(Tiling::Lean) + 1;

/// What one block covers, and that as an enumerator of `Span` in device/Tile.cuh.
Tile spanOf(kernel::FuncOp kernel);
std::string_view spanNameOf(kernel::FuncOp kernel);
/// The threads that lie side by side.
int64_t threadsAcross(kernel::FuncOp kernel);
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

} // namespace f8c::cuda
