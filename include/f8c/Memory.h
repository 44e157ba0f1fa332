#pragma once

#include "f8c/Error.h"

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace f8c {

/// What backward keeps from forward. It computes the rest again, to the same bits.
enum class Checkpoint : std::uint8_t {
  /// What makes it fastest, in float8 where that is all it reads.
  None,
  /// Arguments, GEMM results, amaxes and scales. No GEMM is repeated.
  Selective,
  /// Arguments, amaxes and scales. A block's scale is found again inside its cast, at no extra
  /// pass.
  Amax,
  /// Arguments, and the one amax that each delayed or power-of-two cast of a tensor has used.
  Full,
};

struct MemoryOptions {
  /// For each layer that has no policy of its own.
  Checkpoint checkpoint = Checkpoint::None;
  /// The most bytes of device memory that the context may hold. Its layers then take the cheapest
  /// schedules that fit, and never keep what their policy does not.
  std::optional<std::size_t> budget = {};
  /// How many tapes of each layer the budget is to leave room for, unless the layer has a
  /// reservation.
  std::int64_t tapesPerLayer = 1;
  /// If token counts vary, the most in a call. The budget then plans once, and smaller calls take
  /// the same schedules and memory. Without it, each new count is planned for as it comes.
  std::int64_t tokens = 0;
  /// The room that it is to leave for the copies in one call: of strided or misaligned views, and
  /// of the zeros that stand for absent result gradients.
  std::size_t copyBytes = 0;
};

/// Returns the owner of that many bytes on the context's device, aligned to 256, which any stream
/// may use at once. It may throw or return null if there is no room. The owner is dropped once no
/// work uses the memory, on the thread of whichever call finds that out.
///
/// Both happen under the context's lock, which destroying a tape, layer or graph also takes. So
/// they must not use the context, nor wait for a lock that is held around any of those calls.
using Allocator = std::function<std::shared_ptr<void>(std::size_t bytes)>;

/// The device memory that a context has allocated, which leaves out the trainer's tensors.
struct MemoryUse {
  std::size_t bytes = 0;
  /// The most at one time since the memory options were set.
  std::size_t peakBytes = 0;
};

/// Nothing fits the memory budget. The call that throws it has changed nothing.
class BudgetError : public Error {
public:
  BudgetError(const std::string &message, std::size_t smallest)
      : Error(message), smallest(smallest) {}

  /// The smallest budget that would fit, by what the context knows of its layers.
  std::size_t smallestBudget() const { return smallest; }

private:
  std::size_t smallest;
};

} // namespace f8c
