#pragma once

#include "f8c/Error.h"

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace f8c {

/// The policy for which forward values a tape saves. Backward recomputes the rest, bit-identically.
enum class Checkpoint : std::uint8_t {
  /// Whatever makes backward fastest. A value that backward reads only in float8 is saved in
  /// float8.
  None,
  /// Arguments, GEMM results, amaxes and scales. No GEMM is repeated.
  Selective,
  /// Arguments, amaxes and scales. Block scales are recomputed inside their casts, with no extra
  /// pass.
  Amax,
  /// Arguments, and the one amax that each delayed or power-of-two cast of a tensor has used.
  Full,
};

struct MemoryOptions {
  /// The policy of each layer that has none of its own.
  Checkpoint checkpoint = Checkpoint::None;
  /// The most bytes of device memory that the context may hold. The layers then take the cheapest
  /// schedules that fit, and never save more than their policy allows.
  std::optional<std::size_t> budget = {};
  /// How many tapes of each layer the budget is to leave room for, unless the layer has a
  /// reservation.
  std::int64_t tapesPerLayer = 1;
  /// The largest token count of a call, if counts vary. The budget is then planned once, and
  /// smaller calls use the same schedules and memory. If 0, each new count is planned for when it
  /// occurs.
  std::int64_t tokens = 0;
  /// The bytes that the budget leaves for one call's temporary copies: of strided or misaligned
  /// views, and of the zeros that stand for absent result gradients.
  std::size_t copyBytes = 0;
};

/// Allocates `bytes` on the context's device, aligned to 256, and returns their owner. The memory
/// must be usable at once on any stream. If there is no room, the allocator may throw or return
/// null. f8c drops the owner once no work uses the memory, on the thread of whichever call notices.
///
/// The allocator and the owner's deleter both run under the context's lock, which destroying a
/// tape, layer or graph also takes. So they must not use the context, nor wait for a lock that is
/// held around any of those calls.
using Allocator = std::function<std::shared_ptr<void>(std::size_t bytes)>;

/// The device memory that a context has allocated, which leaves out the trainer's tensors.
struct MemoryUse {
  std::size_t bytes = 0;
  /// The peak of `bytes` since the memory options were set.
  std::size_t peakBytes = 0;
};

/// Thrown if no schedule fits the memory budget. The call that throws it has changed nothing.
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
