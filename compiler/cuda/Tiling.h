#pragma once

/// How a kernel's threads are laid out, for device/Tile.cuh.

#include "compiler/Target.h"
#include "dialects/Kernel/Sweeps.h"

namespace f8c::cuda {

/// As in device/Tile.cuh. It is low enough to give each multiprocessor a band of its own.
constexpr int64_t bandRows = 32;

/// What one block covers.
Tile spanOf(kernel::FuncOp kernel);
/// The threads that lie side by side.
int64_t threadsAcross(kernel::FuncOp kernel);
/// How many blocks it asks to share a multiprocessor, so that one can compute while another loads.
/// lib/cuda/Nvrtc.cpp lowers that if the registers do not suffice.
int blocksAtOnce(kernel::FuncOp kernel);
/// Whether a thread loads all of its rows at once, and unrolls them. Otherwise one row has enough
/// loads in flight, and rows stay a loop: unrolled, they may spill.
bool loadsPatches(const kernel::Sweep &sweep);
/// Whether each element has its own value in the matrix, in its own row.
bool isPlain(kernel::LoadOp load);

} // namespace f8c::cuda
