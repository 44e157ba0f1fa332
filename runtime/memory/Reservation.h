#pragma once

#include "runtime/memory/Pool.h"
#include "runtime/memory/SharedValues.h"
#include "runtime/schedule/Scheduler.h"

#include <set>

namespace f8c::runtime {

/// The most tokens and tapes that a layer was ever asked to reserve, and every stream that it was
/// asked on.
struct Request {
  std::int64_t tokens = 0, tapes = 0;
  std::set<const void *> streams = {};
};

/// The memory that one layer has allocated ahead, for one schedule.
class Reservation {
public:
  /// Allocates the tapes and the shared values. `layer` is the layer's serial number.
  Reservation(const std::shared_ptr<Ledger> &ledger, SharedValues &values, Scheduler &scheduler,
              Keep keep, const Request &request, std::uint64_t layer);
  Reservation(const Reservation &) = delete;
  ~Reservation();

  /// The largest calls that a request provides for.
  static Extents extentsOf(const Flow &flow, const Request &request);

  /// While it is unlocked its memory is idle, and so open to planning. Nothing may be allocated
  /// until it is locked again or gone.
  void unlock();
  void lock();

  const Keep keep;
  const std::int64_t tapes;
  const Extents extents;
  /// Null if it is for inference alone.
  const std::shared_ptr<const Schedule> schedule;
  const std::shared_ptr<Pool> pool;

private:
  SharedValues &values;
  /// That or the one for inference, which has shared values if casts are kept.
  const std::shared_ptr<const Schedule> sharing;
  std::shared_ptr<SharedValues::Block> block;
};

} // namespace f8c::runtime
