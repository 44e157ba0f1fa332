#pragma once

#include "runtime/memory/Reservation.h"

namespace f8c::runtime {

class ContextMemory;

/// What a memory budget allows one forward call.
struct Allowance {
  SaveSet saved;
  /// By how much the tape's block may be larger than the tape.
  std::size_t spareBytes = SIZE_MAX;
};

/// The memory of one tape.
struct TapeMemory {
  std::shared_ptr<const Schedule> schedule;
  std::shared_ptr<Pool> pool;
  Pool::Lease block;
  std::shared_ptr<CastStorage::Block> cache;
  /// The layer counts its live tapes by the copies of `token`, and the cache block by `reader`.
  std::shared_ptr<void> token, reader;
  bool isCaptured = false;
  /// As they were in the forward call. They decide which weights a sharded backward call gathers.
  Checkpoint policy = Checkpoint::None;
  bool hasBudget = false;
};

/// Chooses the schedule of each forward call of one layer, and finds memory for its tape.
class LayerMemory {
public:
  /// `layer` is the layer's serial number. With an allocator other than the context's, as for a
  /// report, the layer saves everything and is outside any budget.
  LayerMemory(ContextMemory &context, std::shared_ptr<BudgetedAllocator> allocator,
              Scheduler &scheduler, std::uint64_t layer);

  Checkpoint policy() const;
  /// Gives a call's size the capacity that was reserved, or that a budget plans for, if any.
  void addCapacity(CallSize &size, bool isTraining);

  /// Returns a tape for a forward call, which must call `Pool::touch` once it has run.
  TapeMemory take(const CallSize &size, const Submission &submission);
  /// Returns the cache block for a call that has no tape.
  std::shared_ptr<CastStorage::Block> takeCache(const Schedule &schedule,
                                                const Submission &submission);
  /// Notes a later call on a tape. Throws if a replay of that call would not find the tape's
  /// casts.
  void revisit(const TapeMemory &tape, const Submission &submission) const;

  std::size_t liveTapes() const { return token.use_count() - 1; }
  /// Returns the most scratch memory that the backward call of a live tape needs.
  std::size_t liveScratch() const { return liveTapes() > 0 ? mostScratch : 0; }

  /// Allocates a reservation for `request`, which takes effect when it is adopted.
  std::unique_ptr<Reservation> allocate(SaveSet saved);
  /// Replaces the reservation. Null ends it, and leaves the request.
  void adopt(std::unique_ptr<Reservation> next);

  Scheduler &scheduler;
  const std::uint64_t layer;
  std::optional<Checkpoint> ownPolicy;
  CastStorage casts;
  std::optional<ReserveRequest> request;
  std::unique_ptr<Reservation> reservation;

private:
  /// Returns null if the call has to take a tape from the context's pool.
  std::shared_ptr<const Schedule> scheduleIfReserved(const CallSize &size,
                                                     const Submission &submission) const;
  Allowance allowanceFor(const CallSize &size, const Submission &submission);
  /// Keeps a block alive for as long as a graph may use it.
  void retain(const std::shared_ptr<CastStorage::Block> &block, const Submission &submission);

  ContextMemory &context;
  const std::shared_ptr<BudgetedAllocator> allocator;
  const std::shared_ptr<void> token = std::make_shared<char>();
  std::size_t mostScratch = 0;
  std::int64_t mostTokens = 0;
  /// The token count that a budget last planned for, and its sizes.
  std::int64_t plannedTokens = -1;
  Dims plannedDims;
  /// The memory that the caller's own graphs may still use.
  Retained captured;
};

} // namespace f8c::runtime
