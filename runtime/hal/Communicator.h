#pragma once

/// What sharding asks of MPI or NCCL. All ranks make the same calls in the same order.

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
  /// What a reduce-scatter sums in.
  DType type = DType::F32;
};

/// What the ranks exchange first to compare their claims.
struct ClaimSummary {
  explicit ClaimSummary(std::string_view claim = {});
  bool operator==(const ClaimSummary &) const = default;

  std::uint64_t hash, length;
};

class Communicator {
public:
  /// Counts the calls of `start` from 1.
  using Ticket = std::uint64_t;

  Communicator(int rank, int size, DeviceId device, const GroupOptions &options);
  Communicator(const Communicator &) = delete;
  virtual ~Communicator() = default;

  /// Where collectives run, beside the caller's work.
  virtual Stream stream() const = 0;
  /// Makes later work on that stream wait for what is now on `other`.
  virtual void follow(Stream other) = 0;

  /// Starts some collectives. `then` puts what follows them on the transport's stream; a CPU calls
  /// it when it awaits them. `claim` is as for `agree`, and is always checked: before this
  /// returns if that stalls no device or this is one of the `carefulStarts`, and else on the
  /// device, so that a later call throws.
  virtual Ticket start(std::span<const Transfer> collectives, const std::string &claim,
                       std::function<void()> then) = 0;
  /// Makes later work on `waiter` wait for all that was started up to `ticket`.
  virtual void await(Ticket ticket, Stream waiter) = 0;
  /// Waits on the host until no collective is in flight, and throws if one has failed. A CPU calls
  /// no `then` for it.
  virtual void synchronize() = 0;
  /// Fills the views with NaN if a collective that `stream` has waited for has failed. A CPU does
  /// nothing, since there the wait itself throws.
  virtual void poisonOnFailure(std::span<const TensorView> views, Stream stream) = 0;

  /// The bytes of every rank in turn, from as many on each. It waits on the host.
  virtual std::string exchange(std::string_view own) = 0;
  /// Throws on every rank, naming one that differs, unless all make the same claim. Each of its
  /// lines completes "rank 3".
  void agree(const std::string &claim);
  /// Agrees on what `attempt` returns. If that throws on any rank, all do.
  void agreeOn(const std::function<std::string()> &attempt);

  const int rank, size;
  const DeviceId device;
  const std::chrono::milliseconds timeout;
  /// That of the last `start`.
  Ticket latest = 0;
  /// How many of the next are to check their claims at any cost.
  std::size_t carefulStarts = 0;

protected:
  /// Throws an error after which the ranks' collectives no longer pair up.
  [[noreturn]] virtual void abandon(const Error &cause) { throw cause; }
};

/// Between GPUs, with `host` for start-up and for its `agree`.
std::shared_ptr<Communicator> createNcclCommunicator(std::shared_ptr<Communicator> host, int gpu);
std::shared_ptr<Communicator> createNcclCommunicator(ncclComm *communicator,
                                                     const GroupOptions &options);

/// As `Group::shardOf`.
Shard shardOf(const Shape &whole, int rank, int size);

} // namespace f8c::runtime
