#pragma once

#include "lib/Plan.h"

#include <functional>

namespace f8c::runtime {

/// What one call asks for.
struct Request {
  /// The bytes that a buffer gets in an arena or on a tape.
  std::size_t roomFor(const format::BufferT &buffer) const;

  format::Phase phase = format::Phase::Forward;
  Dims dims;
  /// The sizes that were reserved. Memory is then laid out for them and for every step of the
  /// phase, so that no address depends on a call's own sizes or on the gradients that it wants.
  std::optional<Dims> capacity;
  /// For each buffer, whether the call supplies its memory. A supplied buffer that the phase
  /// writes is wanted; a history's record is written only if its cast is needed.
  std::vector<bool> supplied;
  /// For each buffer, whether it is added to.
  std::vector<bool> accumulated;

  bool operator==(const Request &) const = default;
};

/// The steps that a request needs, and a place in one arena for all that they pass to each other.
struct Schedule {
  static constexpr std::size_t unplaced = SIZE_MAX;

  struct Entry {
    const format::StepT *step;
    std::size_t workspace = unplaced;
  };

  std::vector<Entry> entries;
  /// For each buffer, whether anything wanted depends on it. Writes to the others are switched off.
  /// A kernel may still read one of them, for a write that is off, and then reads garbage.
  std::vector<bool> needed;
  /// For each buffer that is not supplied.
  std::vector<std::size_t> offsets;
  /// The arena starts with the amaxes, which one fill clears.
  std::size_t zeroedBytes = 0;
  std::size_t bytes = 0;
};

Schedule makeSchedule(const format::PlanT &plan, const Request &request,
                      const std::function<std::size_t(const format::StepT &)> &workspaceBytes);

} // namespace f8c::runtime
