#pragma once

#include "runtime/Backend.h"

namespace f8c::runtime {

/// Device memory that is handed out again instead of freed, so that a steady step allocates
/// nothing. It holds no more blocks than were ever in use at once.
class Pool {
public:
  /// Gives its block back when it goes. It must not outlive the pool.
  using Lease = Handle<std::byte *>;

  explicit Pool(Backend &backend) : backend(backend) {}

  Lease take(std::size_t bytes);

private:
  struct Block {
    Memory memory;
    std::size_t bytes = 0;
    bool isFree = true;
  };

  Backend &backend;
  std::vector<Block> blocks;
};

} // namespace f8c::runtime
