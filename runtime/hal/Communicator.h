#pragma once

/// The collectives that sharding needs, over MPI or NCCL. All ranks must make the same calls in the
/// same order. To check that, they compare *claims*: texts that describe the call that each is
/// making.

#include "f8c/Error.h"
#include "lib/plan/Step.h"
#include "lib/support/Internal.h"

#include <functional>
#include <span>

namespace f8c::runtime {

/// A collective, with addresses in place of buffers.
struct Transfer {
  Collective::Kind kind;
  void *to;
  const void *from;
  /// The elements in one rank's part, or for an all-gather its bytes; never zero.
  std::size_t count;
  /// The element type in which a reduce-scatter sums.
  DType type = DType::F32;
};

/// The hash and length of a claim. Ranks exchange the full texts only if these differ.
struct ClaimSummary {
  explicit ClaimSummary(std::string_view claim = {});
  bool operator==(const ClaimSummary &) const = default;

  std::uint64_t hash, length;
};

class Communicator {
public:
  /// Identifies a call of `start`. The first is 1.
  using Ticket = std::uint64_t;

  Communicator(int rank, int size, DeviceId device, const GroupOptions &options);
  Communicator(const Communicator &) = delete;
  virtual ~Communicator() = default;

  /// Returns the stream on which collectives run, concurrently with the caller's work.
  virtual Stream stream() const = 0;
  /// Makes later work on `stream()` wait for the work that is now on `other`.
  virtual void follow(Stream other) = 0;

  /// Starts a batch of collectives. `then` enqueues the work that follows them on `stream()`; on a
  /// CPU it is called from `await`.
  ///
  /// `claim` is as for `agree`, and is always checked. The check is on the host, before this
  /// returns, if that stalls no device or `carefulStarts` is positive. Otherwise it is on the
  /// device, and a mismatch makes a later call throw.
  virtual Ticket start(std::span<const Transfer> collectives, const std::string &claim,
                       std::function<void()> then) = 0;
  /// Makes later work on `waiter` wait for all that was started up to `ticket`.
  virtual void await(Ticket ticket, Stream waiter) = 0;
  /// Waits on the host until no collective is in flight, and throws if one has failed. On a CPU,
  /// this does not call any pending `then`.
  virtual void synchronize() = 0;
  /// Fills the views with NaN if a collective that `stream` has waited for has failed. A CPU does
  /// nothing, since there the wait itself throws.
  virtual void poisonOnFailure(std::span<const TensorView> views, Stream stream) = 0;

  /// All-gathers `own` on the host, and returns every rank's bytes in rank order. All ranks must
  /// give the same number of bytes.
  virtual std::string exchange(std::string_view own) = 0;
  /// Throws on every rank, naming one that differs, unless all make the same claim. Each line of a
  /// claim must complete a sentence that begins "rank 3".
  void agree(const std::string &claim);
  /// Calls `agree` with the claim that `attempt` returns. If `attempt` throws on any rank, all
  /// ranks throw.
  void agreeOn(const std::function<std::string()> &attempt);

  const int rank, size;
  const DeviceId device;
  const std::chrono::milliseconds timeout;
  /// The ticket of the latest `start`.
  Ticket latest = 0;
  /// How many further calls of `start` check their claim on the host, even if that stalls the
  /// device.
  std::size_t carefulStarts = 0;

protected:
  /// Throws `cause`, after which the ranks' collectives no longer match and none may run.
  [[noreturn]] virtual void abandon(const Error &cause) { throw cause; }
};

/// Creates a communicator between GPUs. `host` serves for start-up and for comparing claims.
std::shared_ptr<Communicator> createNcclCommunicator(std::shared_ptr<Communicator> host, int gpu);
std::shared_ptr<Communicator> createNcclCommunicator(ncclComm *communicator,
                                                     const GroupOptions &options);

/// Implements `Group::shardOf`.
Shard shardOf(const Shape &whole, int rank, int size);

} // namespace f8c::runtime
