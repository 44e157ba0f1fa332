#pragma once

/// Groups of MPI ranks, for programs that link `f8c::mpi`. The caller initializes MPI. All ranks of
/// a communicator must make each call.

#include "f8c/Device.h"
#include "f8c/Sharding.h"

#include <mpi.h>

namespace f8c {

/// The GPU that has this rank's number on its machine, modulo the GPUs that it sees; without a
/// usable one, the CPU. NCCL refuses two ranks on one GPU.
Device deviceOf(MPI_Comm communicator);

/// CPUs exchange their tensors through MPI, and GPUs through NCCL. `communicator` stays the
/// caller's.
Group groupOf(MPI_Comm communicator, const Device &device, const GroupOptions &options = {});

} // namespace f8c
