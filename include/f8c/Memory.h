#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace f8c {

/// What backward keeps from forward. It computes the rest again, to the same bits.
enum class Checkpoint : std::uint8_t {
  /// What makes it fastest, in float8 where that is all it reads.
  None,
  /// Arguments, GEMM results, amaxes and scales. No GEMM is repeated.
  Selective,
  /// Arguments, amaxes and scales.
  Amax,
  /// Arguments alone.
  Full,
};

struct MemoryOptions {
  /// For each layer that has no policy of its own.
  Checkpoint checkpoint = Checkpoint::None;
  /// The most bytes of device memory that the context may hold. Its layers then take the cheapest
  /// schedules that fit, and never keep what their policy does not.
  std::optional<std::size_t> budget = {};
  /// How many tapes of a layer the budget is to leave room for, unless the layer has a reservation.
  std::int64_t tapes = 1;
  /// The room that it is to leave for the copies in one call: of strided or misaligned views, and
  /// of the zeros that stand for absent result gradients.
  std::size_t copyBytes = 0;
};

/// The device memory that a context has allocated, which leaves out the trainer's tensors.
struct MemoryUse {
  std::size_t bytes = 0;
  /// The most at one time since the memory options were set.
  std::size_t peakBytes = 0;
};

} // namespace f8c
