/// The kernels of CollectiveGuard.h. `hasFailed` is a flag in device memory, which is set once a
/// vote has failed.
#pragma once

#include "runtime/hal/cuda/Common.cuh"
#include "runtime/hal/nccl/GuardState.h"

/// Writes this rank's ballot. After a failure it is empty, so that every other rank fails too.
extern "C" __global__ void f8c_cast_ballot(Ballot *to, const Ballot own, const unsigned *hasFailed,
                                           const volatile GuardState *state) {
  if (threadIdx.x != 0)
    return;
  const bool isSound = !*hasFailed && !state->isAborted;
  to->hash = isSound ? own.hash : 0;
  to->number = isSound ? own.number : 0;
}

/// Compares all ranks' ballots with this rank's, and records the first failure. Must be launched as
/// one block.
extern "C" __global__ void f8c_count_ballots(const Ballot *all, int ranks, int self,
                                             const Ballot own, unsigned *hasFailed,
                                             volatile GuardState *state) {
  unsigned verdict = GuardState::sound;
  for (int rank = threadIdx.x; rank < ranks; rank += blockThreads) {
    const unsigned long long hash = all[rank].hash, number = all[rank].number;
    const bool isBallot = number == own.number, isSummary = number != 0 && number >> 32 == 0;
    if (!isBallot || hash != own.hash)
      verdict = larger(verdict,
                       (rank << GuardState::rankShift) |
                           (isBallot || isSummary ? GuardState::otherCall : GuardState::noBallot));
  }
  verdict = blockMax(verdict);
  if (threadIdx.x != 0 || *hasFailed)
    return;
  // An abort lets NCCL's kernels exit early, so it fails the vote even if every ballot has arrived.
  if (verdict == GuardState::sound && state->isAborted)
    verdict = (self << GuardState::rankShift) | GuardState::noBallot;
  if (verdict != GuardState::sound) {
    *hasFailed = 1;
    state->number = own.number;
    __threadfence_system();
    state->verdict = verdict;
  }
}

/// Fills the targets with NaN if a vote has failed. A word of all ones is NaN in every format.
extern "C" __global__ void f8c_poison(const PoisonTargets targets, const unsigned *hasFailed) {
  if (!*hasFailed)
    return;
#pragma unroll
  for (int index = 0; index < PoisonTargets::capacity; ++index) {
    const PoisonTargets::Target &target = targets.at[index];
    F8C_EACH_ELEMENT(i, index < targets.count ? target.count : 0) {
      Index offset = 0, rest = i;
#pragma unroll
      for (int axis = 0; axis < PoisonTargets::maxRank; ++axis)
        if (axis < target.rank) {
          offset += rest % target.sizes[axis] * target.strides[axis];
          rest /= target.sizes[axis];
        }
      target.words[offset] = 0xffff;
    }
  }
}
