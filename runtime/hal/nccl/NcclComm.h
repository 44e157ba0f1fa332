#pragma once

#include "runtime/hal/cuda/Events.h"
#include "runtime/hal/nccl/CollectiveGuard.h"
#include "runtime/hal/nccl/Nccl.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>

namespace f8c::runtime::cuda {

/// An NCCL communicator with a timeout. If a peer dies or never joins, NCCL's kernels spin for
/// ever, and the caller may be waiting for them anywhere. So a watchdog thread polls the work in
/// flight, and aborts the communicator on an error, a failed vote or a missed deadline. Every later
/// call then throws.
///
/// The communicator is a blocking one, because NCCL starts a thread for each group of a
/// non-blocking one. A call can then wait inside NCCL, as when it first connects to its peers. The
/// watchdog aborts under a running call only as a last resort, once that call has timed out.
class NcclComm {
public:
  /// Splits a new communicator off `parent`, which the caller still owns. The timeout applies to
  /// the split only if `parent` is non-blocking. `guard` must outlive this object.
  NcclComm(const Gpu &gpu, std::chrono::milliseconds timeout, ncclComm_t parent,
           CollectiveGuard &guard);
  NcclComm(const NcclComm &) = delete;
  /// No work may be in flight.
  ~NcclComm();

  /// Calls `enqueue` inside one NCCL group. `what` completes "this rank" in error messages.
  void run(const std::function<ncclResult_t(ncclComm_t)> &enqueue, std::string_view what);
  /// Has the watchdog track the work that is now on `stream`. Tickets must increase from call to
  /// call.
  void watch(std::uint64_t ticket, CUstream stream, std::string what);
  /// Makes `waiter` wait for the work of `ticket`, unless that has already finished.
  void await(std::uint64_t ticket, CUstream waiter);
  /// Throws if the communicator has failed.
  void check();
  /// Aborts, so that every later call throws `cause`.
  void abandon(const Error &cause);

private:
  using Clock = std::chrono::steady_clock;
  struct Work {
    std::uint64_t ticket;
    /// The sequence number of the last vote in this work.
    std::uint64_t lastVote;
    Handle<CUevent> done;
    Clock::time_point deadline;
    std::string what;
  };

  /// A call into NCCL that has not returned.
  struct Call {
    Clock::time_point deadline;
    std::string_view what;
  };
  using Lock = std::unique_lock<std::mutex>;

  /// Calls `body` with the lock released, so that the watchdog can abort it. Throws if it fails.
  void callWatched(Lock &lock, const std::function<ncclResult_t(ncclComm_t)> &body,
                   std::string_view what);
  // The methods below need `mutex`.
  void checkLocked(std::string_view what);
  /// Throws if NCCL or the guard knows of a failure. The error names `what`, unless the failed vote
  /// belongs to older work in flight.
  void checkHealth(std::string_view what);
  /// Records the failure, and aborts unless a call is running that has not timed out.
  void abort(const Error &cause);
  void patrol();

  const Gpu &gpu;
  const Nccl &nccl = Nccl::get();
  const std::chrono::milliseconds timeout;
  CollectiveGuard &guard;

  std::mutex mutex;
  /// Null after an abort.
  ncclComm_t own = nullptr;
  /// The message of the first failure, or empty.
  std::string failure;
  std::optional<Call> running;
  std::deque<Work> inFlight;
  std::vector<Handle<CUevent>> spare;
  std::jthread watchdog;
};

/// Polls a communicator until its last call has finished, and throws on an error or at the timeout.
/// `what` completes "this rank".
void waitUntilReady(ncclComm_t communicator, std::chrono::milliseconds timeout,
                    std::string_view what);

} // namespace f8c::runtime::cuda
