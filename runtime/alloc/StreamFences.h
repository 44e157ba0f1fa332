#pragma once

#include "runtime/hal/Backend.h"

#include <map>

namespace f8c::runtime {

/// A fence for each stream of a context, behind the last call that ran on it. With them, a pool can
/// tell that a stream has finished with its memory, even after the stream is destroyed.
class StreamFences {
public:
  explicit StreamFences(Backend &backend) : backend(backend) {}

  /// Returns null on a device without streams.
  std::shared_ptr<Fence> of(const void *identity);

private:
  Backend &backend;
  std::map<const void *, std::shared_ptr<Fence>> fences;
};

/// Calls `work`, which puts a call on `stream`, and moves the stream's fence, if any, behind it.
template <typename Work>
void runFenced(Fence *fence, Stream stream, Work work) {
  if (!fence)
    return work();
  // A new stream may have the handle, and so the memory, of a destroyed one that is still working.
  fence->await(stream);
  try {
    work();
  } catch (...) {
    fence->record(stream);
    throw;
  }
  fence->record(stream);
}

} // namespace f8c::runtime
