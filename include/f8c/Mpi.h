#pragma once

/// Groups of MPI ranks, for programs that link `f8c::mpi`. The caller initializes MPI. All ranks of
/// a communicator must make each call.

#include "f8c/Device.h"
#include "f8c/Sharding.h"

#include <mpi.h>

namespace f8c {

/// Returns the GPU whose index is this rank's local rank on its machine, modulo the number of
/// visible GPUs. Returns the CPU if no GPU is usable. NCCL refuses two ranks on one GPU.
Device deviceOf(MPI_Comm communicator);

/// Makes a group of the communicator's ranks. CPUs exchange their tensors through MPI, and GPUs
/// through NCCL. The caller still owns `communicator`.
Group groupOf(MPI_Comm communicator, const Device &device, const GroupOptions &options = {});

} // namespace f8c
