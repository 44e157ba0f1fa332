#pragma once

#include "runtime/alloc/BudgetedAllocator.h"

#include <set>

namespace f8c::runtime {

/// Where and for whom a call puts its work, which decides what memory it may reuse.
struct Submission {
  /// The identity of the stream in whose order the work runs.
  const void *stream = nullptr;
  /// The layer's serial number.
  std::uint64_t layer = 0;
  /// Set if the work goes into a graph, which may be replayed at any later time.
  std::optional<std::uint64_t> capture;
  /// The stream's fence. It is null on the CPU, and for a graph, whose memory must stay with its
  /// streams.
  std::shared_ptr<Fence> fence = nullptr;
  /// Whether the caller is capturing the work itself, so that the host will not see its replays.
  bool isInCallersGraph = false;
};

/// Device memory that is handed out again instead of freed, so that a steady step allocates
/// nothing. A block comes back while the device may still be working on it, so it goes only to work
/// that is sure to run later: on the same stream, or on any once that stream's fence has passed. So
/// the pool grows with the streams that work at once, not with all that ever did. A block that a
/// graph has captured stays where it is.
class Pool : public BudgetedAllocator::Holder {
public:
  enum class Contents : std::uint8_t {
    /// Scratch memory lasts for one call. A block serves one stream at a time.
    Scratch,
    /// A tape lasts from one call to another. A block may follow its layer to another stream, since
    /// the calls of one layer are ordered. Once captured, it serves that capture alone, since
    /// graphs may be replayed in any order.
    Tapes,
  };

  /// Gives its block back when destroyed. It must not outlive the pool.
  using Lease = Handle<std::byte *>;

  /// A stream that has reserved memory in `reservations` keeps its blocks of this pool too, since a
  /// capture on it may count on them.
  Pool(std::shared_ptr<BudgetedAllocator> allocator, Contents contents,
       const Pool *reservations = nullptr)
      : Holder(std::move(allocator)), contents(contents), reservations(reservations) {}

  /// Returns null if the call is captured and no free block fits, as a capture cannot allocate. Any
  /// other call gets a block of at most `spareBytes` more than it asks for.
  Lease take(std::size_t bytes, const Submission &submission, std::size_t spareBytes = SIZE_MAX);
  /// Notes that a call has put work on a leased block. A tape is not captured until then, so a call
  /// that is refused uses none up.
  void touch(const Lease &lease, const Submission &submission);

  bool isIdle() const;
  bool wasCaptured() const;
  bool hasFree(std::size_t bytes, const Submission &submission) const;
  /// Whether a block that is never idle would serve a call on `stream`.
  bool holdsFor(std::size_t bytes, const void *stream) const;
  /// Returns how often the pool has allocated or freed.
  std::uint64_t changes() const { return changeCount; }

  std::size_t idleBytes() const override;
  void freeIdle() override;

  /// Reserves a block: while the pool `isLocked`, the block neither moves nor counts as idle.
  void reserve(const Lease &lease) { blockOf(lease).isReserved = true; }
  void endReservations();
  /// Lets captured blocks move again, once no graph that uses them will be replayed.
  void unpin();

  bool isLocked = true;

private:
  struct Block {
    DeviceMemory memory;
    std::size_t bytes = 0;
    bool isFree = true;
    Submission lastSubmission = {};
    /// The fence of the stream before that of `lastSubmission`, whose call may have failed before
    /// it ran.
    std::shared_ptr<Fence> earlierFence = nullptr;
    bool isPinned = false, isReserved = false;
    /// The capture that pinned the block, if no other work has touched it since.
    std::optional<std::uint64_t> owner = {};
  };

  bool mayServe(const Block &block, std::size_t bytes, const Submission &submission) const;
  /// Whether the block is free and its last stream has finished with it.
  bool mayChangeStream(const Block &block) const;
  static void noteSubmission(Block &block, const Submission &submission);
  void grow(Block &block, std::size_t bytes);
  Block &blockOf(const Lease &lease);
  bool stays(const Block &block) const { return block.isPinned || (block.isReserved && isLocked); }

  const Contents contents;
  const Pool *const reservations;
  std::vector<Block> blocks;
  std::uint64_t changeCount = 0;
};

/// Owners of memory that a graph uses, and that must therefore stay alive.
using Retained = std::set<std::shared_ptr<void>>;

/// The pools for temporaries, for copies of strided views, and for tapes. They are separate so that
/// a small request never holds a large block.
struct Pools {
  explicit Pools(const std::shared_ptr<BudgetedAllocator> &allocator)
      : scratch(allocator, Pool::Contents::Scratch),
        staging(allocator, Pool::Contents::Scratch, &scratch),
        tapes(std::make_shared<Pool>(allocator, Pool::Contents::Tapes)) {}

  std::uint64_t changes() const { return scratch.changes() + staging.changes() + tapes->changes(); }

  Pool scratch, staging;
  const std::shared_ptr<Pool> tapes;
};

} // namespace f8c::runtime
