#pragma once

#include "runtime/memory/Reservation.h"

namespace f8c::runtime {

class SharedState;

/// What a forward call may keep.
struct Allowance {
  Keep keep;
  /// By how much its tape may be larger than it needs.
  std::size_t spareBytes = SIZE_MAX;
};

/// The memory of one tape.
struct TapeMemory {
  ByRegion<std::byte *> regions() const { return {nullptr, block.get(), shared->data()}; }

  std::shared_ptr<const Schedule> schedule;
  std::shared_ptr<Pool> pool;
  Pool::Lease block;
  std::shared_ptr<SharedValues::Block> shared;
  /// Its layer and that block count the copies of these.
  std::shared_ptr<void> token, reader;
  bool isCaptured = false;
};

/// Where one layer's forward calls keep values for backward.
class LayerMemory {
public:
  /// `layer` is the layer's serial number. Unless `ledger` is the context's, as for a report, the
  /// layer keeps everything and is outside any budget.
  LayerMemory(SharedState &shared, std::shared_ptr<Ledger> ledger, Scheduler &scheduler,
              std::uint64_t layer);

  Checkpoint policy() const;
  /// Gives a call's extents the capacity that was reserved, or that a budget plans for, if any.
  void addCapacity(Extents &extents, bool isTraining);

  /// For a forward call, which touches the tape once it has run.
  TapeMemory take(const Extents &extents, const Use &use);
  /// The shared region of a call with no tape, if casts are kept.
  std::shared_ptr<SharedValues::Block> takeHeld(const Schedule &schedule, const Use &use);
  /// For a later call on the tape. Throws if a replay of that call would not find the tape's
  /// values.
  void revisit(const TapeMemory &tape, const Use &use) const;

  std::size_t liveTapes() const { return token.use_count() - 1; }
  /// The most that one of them needs.
  std::size_t liveScratch() const { return liveTapes() > 0 ? mostScratch : 0; }

  /// A new one for `request`, which is not yet this layer's.
  std::unique_ptr<Reservation> allocate(Keep keep);
  /// Null ends the reservation, and leaves the request.
  void adopt(std::unique_ptr<Reservation> next);

  Scheduler &scheduler;
  const std::uint64_t layer;
  std::optional<Checkpoint> ownPolicy;
  SharedValues values;
  std::optional<Request> request;
  std::unique_ptr<Reservation> reservation;

private:
  /// Null if the call has to take a tape of the context's.
  std::shared_ptr<const Schedule> scheduleIfReserved(const Extents &extents, const Use &use) const;
  /// For such a call.
  Allowance allowanceFor(const Extents &extents, const Use &use);
  /// For as long as a graph may use it.
  void retain(const std::shared_ptr<SharedValues::Block> &block, const Use &use);

  SharedState &shared;
  const std::shared_ptr<Ledger> ledger;
  const std::shared_ptr<void> token = std::make_shared<char>();
  std::size_t mostScratch = 0;
  std::int64_t mostTokens = 0;
  /// The token count that a budget last planned for, and its sizes.
  std::int64_t plannedTokens = -1;
  Dims plannedDims;
  /// What the caller's graphs may still use.
  Retained captured;
};

} // namespace f8c::runtime
