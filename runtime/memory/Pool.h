#pragma once

#include "runtime/memory/Ledger.h"

#include <set>

namespace f8c::runtime {

/// Who works on some memory.
struct Use {
  /// The identity of the stream in whose order the work runs.
  const void *stream = nullptr;
  /// The layer's serial number.
  std::uint64_t layer = 0;
  /// Set if the work goes into a graph, which may be replayed at any later time.
  std::optional<std::uint64_t> capture;
  /// That of the stream. Null on the CPU, and for a graph, whose memory must stay with its streams.
  std::shared_ptr<Fence> fence = nullptr;
};

/// Device memory that is handed out again instead of freed, so that a steady step allocates
/// nothing. A block comes back while the device may still be working on it, so it goes only to work
/// that is sure to run later: on the same stream, or on any once that stream's fence has passed. So
/// the pool grows with the streams that work at once, not with all that ever did. A block that a
/// graph has captured stays where it is.
class Pool : public Ledger::Holder {
public:
  enum class Contents : std::uint8_t {
    /// They last for one call. A block serves one stream at a time.
    Scratch,
    /// They last from one call to another. A block may follow its layer to another stream, since
    /// the calls of one layer are ordered. Once captured, it serves that capture alone, since
    /// graphs may be replayed in any order.
    Tapes,
  };

  /// Gives its block back when it goes. It must not outlive the pool.
  using Lease = Handle<std::byte *>;

  /// A stream that has reserved memory in `reservations` keeps its blocks of this pool too, since a
  /// capture on it may count on them.
  Pool(std::shared_ptr<Ledger> ledger, Contents contents, const Pool *reservations = nullptr)
      : Holder(std::move(ledger)), contents(contents), reservations(reservations) {}

  /// Null if the use is captured and no free block fits: a capture cannot allocate. Any other use
  /// gets a block of at most `spareBytes` more than it asks for.
  Lease take(std::size_t bytes, const Use &use, std::size_t spareBytes = SIZE_MAX);
  /// Notes that a call has put work on a leased block. A tape is not captured until then, so a call
  /// that is refused uses none up.
  void touch(const Lease &lease, const Use &use);

  bool isIdle() const;
  bool wasCaptured() const;
  bool hasFree(std::size_t bytes, const Use &use) const;
  /// Whether a block that is never idle would serve a call on `stream`.
  bool holdsFor(std::size_t bytes, const void *stream) const;
  /// How often it has allocated or freed.
  std::uint64_t changes() const { return changeCount; }

  std::size_t idleBytes() const override;
  void freeIdle() override;

  /// While the pool is locked, the block neither moves nor is idle.
  void reserve(const Lease &lease) { blockOf(lease).isReserved = true; }
  void endReservations();
  /// Once no graph that captured its blocks will run again.
  void unpin();

  bool isLocked = true;

private:
  struct Block {
    Memory memory;
    std::size_t bytes = 0;
    bool isFree = true;
    Use lastUse = {};
    /// The fence of the stream before that of `lastUse`, whose call may have failed before it ran.
    std::shared_ptr<Fence> earlierFence = nullptr;
    bool isPinned = false, isReserved = false;
    /// The capture that pinned it, while no other work has touched it since.
    std::optional<std::uint64_t> owner = {};
  };

  bool mayServe(const Block &block, std::size_t bytes, const Use &use) const;
  /// Whether the block is free and its last stream has finished with it.
  bool mayChangeStream(const Block &block) const;
  static void noteUse(Block &block, const Use &use);
  void grow(Block &block, std::size_t bytes);
  Block &blockOf(const Lease &lease);
  bool stays(const Block &block) const { return block.isPinned || (block.isReserved && isLocked); }

  const Contents contents;
  const Pool *const reservations;
  std::vector<Block> blocks;
  std::uint64_t changeCount = 0;
};

/// Memory of others that a graph uses, and that must therefore stay.
using Retained = std::set<std::shared_ptr<void>>;

/// A call's temporaries, copies of its awkward views, and tapes. They are apart so that nothing
/// small holds a large block.
struct Pools {
  explicit Pools(const std::shared_ptr<Ledger> &ledger)
      : scratch(ledger, Pool::Contents::Scratch),
        staging(ledger, Pool::Contents::Scratch, &scratch),
        tapes(std::make_shared<Pool>(ledger, Pool::Contents::Tapes)) {}

  std::uint64_t changes() const { return scratch.changes() + staging.changes() + tapes->changes(); }

  Pool scratch, staging;
  const std::shared_ptr<Pool> tapes;
};

} // namespace f8c::runtime
