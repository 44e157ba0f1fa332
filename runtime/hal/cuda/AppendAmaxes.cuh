/// The kernel that ends a training step, by appending each cast's amax to its history.
/// BuiltinKernels.cpp launches it.
#pragma once

#include "runtime/hal/History.h"
#include "runtime/hal/cuda/Common.cuh"

F8C_DEVICE void appendAmax(History &history) {
  unsigned *ring = reinterpret_cast<unsigned *>(&history + 1);
  const unsigned amax = history.record;
  const unsigned oldest = (history.newest + history.length - 1) % history.length;

  unsigned past = amax;
  for (unsigned i = threadIdx.x; i < history.length && !history.mostRecent; i += blockThreads)
    past = larger(past, i == oldest ? 0 : ring[i]);
  past = blockMax(past); // The barriers also order the writes below after the reads above.
  if (threadIdx.x != 0)
    return;
  history.record = History::nothing;
  if (amax < History::infinity) {
    ring[oldest] = amax;
    history.newest = oldest;
    history.past = past;
  }
}

/// Each block updates one history at a time.
extern "C" __global__ void f8c_append_amaxes(const HistoryTable *table) {
  for (unsigned i = blockIdx.x; i < table->count; i += gridDim.x)
    if (History *history = table->histories[i])
      appendAmax(*history);
}
