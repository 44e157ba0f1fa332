#pragma once

#include "test/fake-cuda/driver/Stream.h"
#include "test/fake-cuda/nccl/Errors.h"

#include <span>

namespace f8c::fake {

/// Zero if the type is unknown.
std::size_t bytesOf(ncclDataType_t type);

/// One rank's part in a collective: its rules and its arithmetic. All but `subject` and `isDone`
/// need the driver's lock.
struct Collective {
  enum class Kind : std::uint8_t { AllGather, ReduceScatter, AllReduce };

  /// Refuses arguments that NCCL would reject or get wrong, and those that are not modelled.
  void check() const;
  /// All that the ranks must agree on, in words.
  std::string subject() const;
  bool isDone() const { return done == count; }
  /// For the next three. Refuses with an illegal address if a buffer has been freed.
  void openBuffers() const;
  /// Copies out as much of the remaining input as fits.
  void pack(std::span<char> message);
  /// Writes the results for what every rank has packed.
  void unpack(std::span<const char *const> messages);
  /// Ends it early, as an abort does. The results that are still missing get a value that is small
  /// and finite in every format, so that nothing but a check can tell them from real ones.
  void spoil();

  Kind kind;
  const char *input;
  char *output;
  std::size_t count;
  ncclDataType_t type;
  ncclRedOp_t op = ncclSum;
  int rank = 0, ranks = 0;
  std::shared_ptr<Stream> stream = {};
  /// Of the `count` elements, those that are finished and those that are on their way.
  std::size_t done = 0, packed = 0;
};

} // namespace f8c::fake
