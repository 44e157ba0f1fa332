#pragma once

#include "runtime/cuda/Gpu.h"
#include "runtime/cuda/Nccl.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

namespace f8c::runtime::cuda {

/// An NCCL communicator that cannot hang. If a peer dies or never comes, its kernels spin for ever,
/// and the caller may be waiting for them anywhere. So a thread watches the work in flight, and
/// aborts the communicator on an error or a deadline. Every later call then throws.
class Communicator {
public:
  /// It starts a communicator that does not block, as a safe abort needs. It returns the one to
  /// poll first, if that is another.
  using Create = std::function<ncclComm_t(ncclComm_t *, ncclConfig_t *)>;

  Communicator(const Gpu &gpu, std::chrono::milliseconds timeout, const Create &create);
  Communicator(const Communicator &) = delete;
  /// No work may be in flight.
  ~Communicator();

  /// Puts the calls that `enqueue` makes on their stream, as one group. `what` completes "this
  /// rank".
  void run(const std::function<ncclResult_t(ncclComm_t)> &enqueue, std::string_view what);
  /// Watches what is now on `stream`. Tickets rise.
  void watch(std::uint64_t ticket, CUstream stream, std::string what);
  /// Makes `waiter` wait for it, unless it is done.
  void await(std::uint64_t ticket, CUstream waiter);
  /// Throws if it has failed.
  void check();

private:
  using Clock = std::chrono::steady_clock;
  struct Work {
    std::uint64_t ticket;
    Handle<CUevent> done;
    Clock::time_point deadline;
    std::string what;
  };

  void settle(ncclComm_t communicator, std::string_view what) const;
  /// The caller holds the lock for these.
  void checkLocked(std::string_view what);
  void abort(const Error &cause);
  void patrol();

  const Gpu &gpu;
  const Nccl &nccl = Nccl::get();
  const std::chrono::milliseconds timeout;

  std::mutex mutex;
  /// Null once it has failed.
  ncclComm_t own = nullptr;
  std::string failure;
  std::deque<Work> inFlight;
  std::vector<Handle<CUevent>> spare;
  std::jthread watchdog;
};

/// One that keeps no time.
Handle<CUevent> createEvent(const Gpu &gpu);

} // namespace f8c::runtime::cuda
