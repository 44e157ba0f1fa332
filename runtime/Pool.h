#pragma once

#include "runtime/Backend.h"

namespace f8c::runtime {

/// Who works on some memory.
struct Use {
  /// The identity of the stream in whose order the work runs.
  const void *stream = nullptr;
  /// The layer's serial number.
  std::uint64_t layer = 0;
  /// Set if the work goes into a graph, which may be replayed at any later time.
  std::optional<std::uint64_t> capture;
};

/// Device memory that is handed out again instead of freed, so that a steady step allocates
/// nothing. A block comes back while the device may still be working on it, so it goes only to work
/// that is sure to run later. A block that a graph has captured stays where it is.
class Pool {
public:
  enum class Contents : std::uint8_t {
    /// They last for one call. A block serves one stream.
    Scratch,
    /// They last from one call to another. A block may follow its layer to another stream, since
    /// the calls of one layer are ordered. Once captured, it serves that capture alone, since
    /// graphs may be replayed in any order.
    Tapes,
  };

  /// Gives its block back when it goes. It must not outlive the pool.
  using Lease = Handle<std::byte *>;

  Pool(Backend &backend, Contents contents) : backend(backend), contents(contents) {}

  /// Null if the use is captured and no free block fits: a capture cannot allocate.
  Lease take(std::size_t bytes, const Use &use);
  /// Notes that a call has put work on a leased block. A tape is not captured until then, so a call
  /// that is refused uses none up.
  void touch(const Lease &lease, const Use &use);

  bool isIdle() const;
  bool wasCaptured() const;
  /// How often it has allocated.
  std::uint64_t allocations() const { return allocationCount; }

private:
  struct Block {
    Memory memory;
    std::size_t bytes = 0;
    bool isFree = true;
    Use lastUse = {};
    bool isPinned = false;
    /// The capture that pinned it, while no other work has touched it since.
    std::optional<std::uint64_t> owner = {};
  };

  bool mayServe(const Block &block, std::size_t bytes, const Use &use) const;
  void grow(Block &block, std::size_t bytes);

  Backend &backend;
  const Contents contents;
  std::vector<Block> blocks;
  std::uint64_t allocationCount = 0;
};

/// A call's temporaries, copies of its awkward views, and tapes. They are apart so that nothing
/// small holds a large block.
struct Pools {
  explicit Pools(Backend &backend)
      : scratch(backend, Pool::Contents::Scratch), staging(backend, Pool::Contents::Scratch),
        tapes(std::make_shared<Pool>(backend, Pool::Contents::Tapes)) {}

  std::uint64_t allocations() const {
    return scratch.allocations() + staging.allocations() + tapes->allocations();
  }

  Pool scratch, staging;
  const std::shared_ptr<Pool> tapes;
};

} // namespace f8c::runtime
