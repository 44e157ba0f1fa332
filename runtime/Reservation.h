#pragma once

#include "f8c/Layer.h"
#include "runtime/SavedValues.h"

namespace f8c::runtime {

/// The memory that one layer has allocated ahead: the most tokens and tapes that it was ever asked
/// for, on every stream that it was asked on.
class Reservation {
public:
  Reservation(SharedState &shared, Executor &executor, SavedValues &saved)
      : shared(shared), executor(executor), saved(saved) {}

  /// `layer` is the layer's serial number. If it throws, what was reserved before still holds.
  void grow(const ReserveOptions &options, std::uint64_t layer);
  /// The sizes that calls lay their memory out for; none until it has grown.
  const std::optional<Dims> &capacity() const { return largest; }

private:
  /// A call of size `dims` that wants every result and gradient, and has no addresses.
  Request requestFor(format::Phase phase, const Dims &dims, bool hasTape) const;

  SharedState &shared;
  Executor &executor;
  SavedValues &saved;
  std::int64_t tokens = -1, tapes = -1;
  std::optional<Dims> largest;
  std::set<const void *> streams;
};

} // namespace f8c::runtime
