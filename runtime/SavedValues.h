#pragma once

#include "runtime/SharedState.h"

namespace f8c::runtime {

/// The memory of one tape.
struct TapeMemory {
  std::shared_ptr<Pool> pool;
  Pool::Lease block;
  bool isCaptured = false;
};

/// The temporaries that one layer's forward calls keep for backward. Those that depend on the
/// parameters alone have one place, which all tapes share. The others go on a tape.
class SavedValues {
public:
  SavedValues(SharedState &shared, const format::PlanT &plan);

  /// Allocates `count` tapes for the request's capacity, all of one size.
  std::shared_ptr<Pool> allocateTapes(const Request &request, std::size_t count, const Use &use);
  /// Makes those this layer's own, for every later call that fits them.
  void reserve(std::shared_ptr<Pool> tapes);
  /// Whether a graph has taken any of them for good.
  bool isReservationCaptured() const { return reserved && reserved->wasCaptured(); }
  /// For a forward call, which touches the tape once it has run.
  TapeMemory take(const Request &request, const Use &use);
  /// For a backward call. Throws if a replay of that call would not find the tape's values.
  void revisit(const TapeMemory &tape, const Use &use) const;
  /// A null `block` supplies no addresses, for a call that is only measured.
  void supply(Call &call, std::byte *block) const;

private:
  /// The size of `ids` laid end to end.
  std::size_t bytesOf(const std::vector<BufferId> &ids, const Request &request) const;
  TapeMemory takeFrom(const std::shared_ptr<Pool> &pool, const Request &request, const Use &use);

  SharedState &shared;
  const format::PlanT &plan;
  std::vector<BufferId> ofLayer, ofTape;
  Memory layerMemory;
  /// Null until `reserve`.
  std::shared_ptr<Pool> reserved;
  /// Earlier reservations that the caller's graphs may still use.
  std::vector<std::shared_ptr<Pool>> captured;
};

} // namespace f8c::runtime
