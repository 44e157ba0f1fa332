#pragma once

#include "test/fake-cuda/nccl/Channel.h"
#include "test/fake-cuda/nccl/Collective.h"

namespace f8c::fake {

/// One rank's communicator. Any thread may poll or abort it, and neither waits for the driver's
/// lock: nothing does while it holds a communicator's.
class Communicator : public std::enable_shared_from_this<Communicator> {
public:
  Communicator(Context &context, std::shared_ptr<Channel> channel, bool isBlocking)
      : context(context), isBlocking(isBlocking), channel(std::move(channel)) {}

  /// No handle is given out twice, so a stale one is always refused.
  static ncclComm_t add(std::shared_ptr<Communicator> communicator);
  static std::shared_ptr<Communicator> find(ncclComm_t handle);
  /// Null if there is none.
  static std::shared_ptr<Communicator> tryFind(ncclComm_t handle);
  static std::shared_ptr<Communicator> remove(ncclComm_t handle);

  // If the communicator is not blocking, these four return ncclInProgress, and polls finish them.

  ncclResult_t join();
  /// `child` is written only when the split finishes.
  ncclResult_t split(int color, int key, bool isChildBlocking, ncclComm_t *child);
  ncclResult_t launch(std::vector<Collective> collectives);
  ncclResult_t finalize();

  ncclResult_t poll();
  /// Finishes this rank's collectives first.
  void destroy();
  /// Ends a collective that is waiting, and the later ones too, with garbage for results.
  void abort();

  /// Refuses if it has failed, or if a call has yet to be polled to its end.
  void checkReady();
  /// Empty unless it has failed.
  std::string reasonForFailure();
  int rank() const { return channel->rank(); }
  int size() const { return channel->size(); }

  Context &context;
  const bool isBlocking;

private:
  /// Tries to finish a call without blocking, under the communicator's lock. If it refuses, the
  /// communicator fails.
  using Attempt = std::function<bool()>;

  ncclResult_t perform(Attempt attempt);
  ncclResult_t complete(const Attempt &attempt);
  ncclResult_t tryOnce(const Attempt &attempt);
  bool tryFlush();
  void fail(const NcclRefusal &refusal);
  void leave(const NcclRefusal &refusal, const std::string &farewell);

  void enqueue(const Collective &collective);
  bool advance(Collective &collective);
  /// The progress thread, which stands for the GPU. It runs a stream up to a collective at which
  /// some rank waits, and otherwise sleeps.
  void serve();
  void startServing();

  std::mutex mutex;
  const std::shared_ptr<Channel> channel;
  /// It is also set by an abort or a destroy.
  std::optional<NcclRefusal> failure;
  Attempt inProgress;
  int polls = 0;
  bool isFinalized = false;
  /// When each unfinished collective ends, in order.
  std::deque<Moment> pending;
  std::uint64_t finished = 0;
};

} // namespace f8c::fake
