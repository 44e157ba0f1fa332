#pragma once

/// The parts of a Llama model that f8c compiles: all but attention and the embedding. Parameters
/// have Hugging Face's names.
///
/// Types follow PyTorch's autocast. Parameters, the residual stream and attention are f32, and the
/// linear layers take and give 16 bits, which their recipe casts to float8.

#include "examples/llama/Config.h"
#include "f8c/Compiler.h"

/// Takes `x` and RoPE's `cos` and `sin`, and gives `q`, `k` and `v`.
f8c::ModelText buildBeforeAttention(const Architecture &shape, const Compute &compute);
/// Takes attention's result and `x`, and gives the block's result.
f8c::ModelText buildAfterAttention(const Architecture &shape, const Compute &compute);
/// Takes the last block's result and the labels, and gives the mean loss.
f8c::ModelText buildHead(const Architecture &shape, const Compute &compute);
/// Gives the embedding as it is. Between ranks, that all-gathers it, and backward reduce-scatters
/// its gradient.
f8c::ModelText buildTable(const Architecture &shape);
