#pragma once

#include "runtime/fsdp/GatherPlan.h"

namespace f8c::runtime {

/// A gather that is cut at its collectives, for a framework that runs one all-gather of its own in
/// their place. Both halves keep the gather's buffer numbers, and each has a `transit` of its own.
///
/// A rank's *piece* has what its collectives would send, one after the other. Behind that come the
/// scales that every rank computes alike, which stay on the rank.
struct GatherHalves {
  explicit GatherHalves(const GatherPlan &gather);

  const GatherPlan &gather;
  /// `send` writes `piece`. `receive` reads that and `pieces`, which has the sent bytes of every
  /// rank in turn, and writes the gather's outputs.
  Plan send, receive;
  BufferId piece, pieces;
  std::size_t sentBytes = 0, pieceBytes = 0;
};

} // namespace f8c::runtime
