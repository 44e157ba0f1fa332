#pragma once

#include "runtime/alloc/Pool.h"
#include "runtime/memory/CastStorage.h"
#include "runtime/schedule/Scheduler.h"

#include <set>

namespace f8c::runtime {

/// The most tokens and tapes that a layer was ever asked to reserve, and every stream that it was
/// asked on.
struct ReserveRequest {
  std::int64_t tokens = 0, tapes = 0;
  std::set<const void *> streams = {};
};

/// The memory that one layer has allocated ahead, for one schedule.
class Reservation {
public:
  /// Allocates the tapes and the cache. `layer` is the layer's serial number.
  Reservation(const std::shared_ptr<BudgetedAllocator> &allocator, CastStorage &casts,
              Scheduler &scheduler, SaveSet saved, const ReserveRequest &request,
              std::uint64_t layer);
  Reservation(const Reservation &) = delete;
  ~Reservation();

  /// Returns the size of the largest call that a request provides for.
  static CallSize sizeFor(const DependencyGraph &graph, const ReserveRequest &request);

  /// While a reservation is unlocked its memory counts as idle, so that it can be replanned.
  /// Nothing may be allocated until it is locked again or gone.
  void unlock();
  void lock();

  const SaveSet saved;
  const std::int64_t tapes;
  const CallSize size;
  /// Null if the reservation is for inference alone.
  const std::shared_ptr<const Schedule> schedule;
  const std::shared_ptr<Pool> pool;

private:
  CastStorage &casts;
  /// `schedule`, or else the schedule for inference, which also has a cache if casts are kept.
  const std::shared_ptr<const Schedule> cacheSchedule;
  std::shared_ptr<CastStorage::Block> block;
};

} // namespace f8c::runtime
