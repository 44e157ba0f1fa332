// The start of the runtime's own module, and the kernel that ends a step. Support.cpp launches it.
using namespace f8c;
using runtime::History;

F8C_DEVICE void appendAmax(History &history) {
  unsigned *ring = reinterpret_cast<unsigned *>(&history + 1);
  const unsigned amax = history.record;
  const unsigned oldest = (history.newest + history.length - 1) % history.length;

  unsigned past = amax;
  for (unsigned i = threadIdx.x; i < history.length && !history.mostRecent; i += blockThreads)
    past = larger(past, i == oldest ? 0 : ring[i]);
  past = blockMax(past); // Its barriers also keep the writes below behind every read above.
  if (threadIdx.x != 0)
    return;
  history.record = History::nothing;
  if (amax < History::infinity) {
    ring[oldest] = amax;
    history.newest = oldest;
    history.past = past;
  }
}

// A block takes one history at a time.
extern "C" __global__ void f8c_append_amaxes(const runtime::HistoryTable *table) {
  for (unsigned i = blockIdx.x; i < table->count; i += gridDim.x)
    if (History *history = table->histories[i])
      appendAmax(*history);
}

#define F8C_EACH_ELEMENT(i, count)                                                                 \
  for (Index i = Index(blockIdx.x) * blockThreads + threadIdx.x; i < (count);                      \
       i += Index(gridDim.x) * blockThreads)
