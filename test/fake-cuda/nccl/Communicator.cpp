#include "test/fake-cuda/nccl/Communicator.h"

#include "test/fake-cuda/nccl/Counts.h"

#include <atomic>
#include <bit>
#include <thread>

namespace f8c::fake {
namespace {

using namespace std::chrono_literals;

/// The sleep after an attempt that came too early.
constexpr auto retryPause = 500us;
/// How often a waiting rank looks for what rings no bell: a death, or the end of its patience.
constexpr auto lookInterval = 20ms;
/// Polls that report ncclInProgress even if the call could finish.
constexpr int idlePolls = 1;

std::mutex handlesMutex;
auto &handles = *new std::map<ncclComm_t, std::shared_ptr<Communicator>>;
std::uintptr_t lastHandle = 0;
std::atomic<long> asynchronousLaunches = 0;

} // namespace

ncclComm_t Communicator::add(std::shared_ptr<Communicator> communicator) {
  const std::scoped_lock lock(handlesMutex);
  return handles.emplace(std::bit_cast<ncclComm_t>(++lastHandle), std::move(communicator))
      .first->first;
}

std::shared_ptr<Communicator> Communicator::tryFind(ncclComm_t handle) {
  const std::scoped_lock lock(handlesMutex);
  const auto found = handles.find(handle);
  return found != handles.end() ? found->second : nullptr;
}

std::shared_ptr<Communicator> Communicator::find(ncclComm_t handle) {
  std::shared_ptr<Communicator> found = tryFind(handle);
  require(found != nullptr, ncclInvalidArgument, "the communicator is null, aborted or destroyed");
  return found;
}

std::shared_ptr<Communicator> Communicator::remove(ncclComm_t handle) {
  std::shared_ptr<Communicator> found = find(handle);
  const std::scoped_lock lock(handlesMutex);
  handles.erase(handle);
  return found;
}

ncclResult_t Communicator::join() {
  return perform([this] {
    const bool hasMet = channel->tryMeet();
    if (hasMet)
      startServing();
    return hasMet;
  });
}

ncclResult_t Communicator::split(int color, int key, bool isChildBlocking, ncclComm_t *child) {
  checkReady();
  const auto part = std::make_shared<Channel>(channel->nameChild(), size(), rank(), color, key);
  return perform([=, this] {
    const bool hasMet = part->tryMeet(channel.get());
    if (hasMet && color != NCCL_SPLIT_NOCOLOR) {
      const auto made = std::make_shared<Communicator>(context, part, isChildBlocking);
      made->startServing();
      *child = add(made);
    }
    return hasMet;
  });
}

ncclResult_t Communicator::launch(std::vector<Collective> collectives) {
  // With the lock already held, a blocking launch works at the first attempt.
  const std::scoped_lock held(driverMutex());
  checkReady();
  asynchronousLaunches += isBlocking ? 0 : 1;
  return perform([this, collectives = std::move(collectives)] {
    const std::unique_lock driver(driverMutex(), std::try_to_lock);
    if (driver)
      for (const Collective &collective : collectives)
        enqueue(collective);
    return driver.owns_lock();
  });
}

ncclResult_t Communicator::finalize() {
  checkReady();
  return perform([this] { return tryFlush(); });
}

ncclResult_t Communicator::poll() {
  std::unique_lock lock(mutex);
  if (failure || !inProgress)
    return failure ? failure->status : ncclSuccess;
  if (polls++ < idlePolls)
    return ncclInProgress;
  const ncclResult_t state = tryOnce(inProgress);
  if (state != ncclInProgress) {
    inProgress = {};
    return state;
  }
  lock.unlock();
  std::this_thread::sleep_for(retryPause);
  return state;
}

void Communicator::destroy() {
  std::unique_lock lock(mutex);
  require(failure || !inProgress, ncclInvalidArgument, "a call is still in progress");
  lock.unlock();
  complete([this] { return tryFlush(); });
  lock.lock();
  leave({ncclInvalidUsage, "it was destroyed"}, "has destroyed its communicator");
}

void Communicator::abort() {
  const std::scoped_lock lock(mutex);
  inProgress = {};
  leave({ncclInvalidUsage, "it was aborted"}, "has aborted its communicator");
}

void Communicator::checkReady() {
  const std::scoped_lock lock(mutex);
  if (failure)
    refuse(failure->status, "the communicator has failed: {}", failure->what());
  require(!inProgress, ncclInvalidArgument,
          "a call is still in progress: poll ncclCommGetAsyncError until it gives ncclSuccess");
  require(!isFinalized, ncclInvalidArgument, "the communicator is finalized");
}

std::string Communicator::reasonForFailure() {
  const std::scoped_lock lock(mutex);
  return failure ? failure->what() : "";
}

ncclResult_t Communicator::perform(Attempt attempt) {
  if (isBlocking)
    return complete(attempt);
  const std::scoped_lock lock(mutex);
  inProgress = std::move(attempt);
  polls = 0;
  return ncclInProgress;
}

ncclResult_t Communicator::complete(const Attempt &attempt) {
  for (;; std::this_thread::sleep_for(retryPause)) {
    const std::scoped_lock lock(mutex);
    if (const ncclResult_t state = tryOnce(attempt); state != ncclInProgress)
      return state;
  }
}

ncclResult_t Communicator::tryOnce(const Attempt &attempt) {
  if (failure)
    return failure->status;
  try {
    return onGpu(attempt) ? ncclSuccess : ncclInProgress;
  } catch (const NcclRefusal &refusal) {
    fail(refusal);
    return refusal.status;
  }
}

bool Communicator::tryFlush() {
  if (!std::exchange(isFinalized, true))
    channel->ring();
  return pending.empty();
}

void Communicator::fail(const NcclRefusal &refusal) {
  recordError(refusal, fmt::format("NCCL rank {} of {}", rank(), size()));
  leave(refusal, fmt::format("has failed: {}", refusal.what()));
}

void Communicator::leave(const NcclRefusal &refusal, const std::string &farewell) {
  if (failure)
    return;
  failure = refusal;
  channel->leave(farewell);
}

void Communicator::enqueue(const Collective &collective) {
  // A capture may have begun since the call.
  collective.check();
  if (collective.isDone())
    return;
  // NCCL keeps one communicator's collectives in order, even across streams.
  Stream &stream = *collective.stream;
  stream.enqueue({}, {pending.empty() ? Moment() : pending.back()});
  stream.jobs.back().advance = [self = shared_from_this(), job = collective]() mutable {
    return self->advance(job);
  };
  pending.push_back(stream.end());
  channel->countIssued();
  if (channel->isAwaited())
    channel->ring();
}

bool Communicator::advance(Collective &collective) {
  const Attempt exchange = [&] {
    // Memory that was freed too early ruins the context, as it does under any other kernel.
    if (context.stickyError == CUDA_SUCCESS)
      context.stickyError = answer<CUresult>("on the GPU", [&] { collective.openBuffers(); });
    context.checkHealthy();
    while (!collective.isDone()) {
      if (!channel->hasPosted()) {
        Channel::Message &message = channel->draft();
        std::snprintf(message.subject, sizeof message.subject, "%s", collective.subject().c_str());
        collective.pack(message.bytes);
        channel->post();
      }
      const std::vector<const char *> messages = channel->tryTake(finished);
      if (messages.empty())
        return false;
      collective.unpack(messages);
      channel->endRound();
    }
    return true;
  };
  const std::scoped_lock lock(mutex);
  if (tryOnce(exchange) == ncclInProgress)
    return false;
  if (!collective.isDone() && context.stickyError == CUDA_SUCCESS)
    context.stickyError = answer<CUresult>("on the GPU", [&] {
      collective.openBuffers();
      collective.spoil();
    });
  pending.pop_front();
  ++finished;
  return true;
}

void Communicator::serve() {
  auto waitsForPeers = [this] {
    const std::scoped_lock lock(mutex);
    return failure || channel->hasPosted();
  };
  while (true) {
    const std::uint32_t heard = channel->bell();
    std::unique_lock lock(mutex);
    if (failure)
      break;
    const bool isWanted = !pending.empty() && (isFinalized || channel->isAwaited());
    const Moment wanted = isWanted ? pending.front() : Moment();
    lock.unlock();
    if (isWanted) {
      const std::scoped_lock driver(driverMutex());
      // If another communicator's collective is in the way, its own thread sees to it.
      while (!wanted.tryReach() && !waitsForPeers())
        awaitProgress();
      if (wanted.hasPassed())
        continue;
    }
    channel->sleep(heard, isWanted ? lookInterval : 1h);
  }
  // Whoever waits for one of the collectives can now pass it.
  const std::scoped_lock driver(driverMutex());
  announceProgress();
}

void Communicator::startServing() {
  std::thread(&Communicator::serve, shared_from_this()).detach();
}

} // namespace f8c::fake

long fakeNcclAsynchronousLaunches() { return f8c::fake::asynchronousLaunches; }
