#include "runtime/hal/nccl/NcclComm.h"

#include <algorithm>
#include <utility>

namespace f8c::runtime::cuda {

using namespace std::chrono_literals;

namespace {

[[noreturn]] void failToFollow(std::chrono::milliseconds timeout, std::string_view what) {
  fail("the other ranks did not follow within {} ms as this one {}", timeout.count(), what);
}

/// Returns a slot for the result of `ncclCommSplit`. The slot is never freed, since NCCL writes it
/// from a thread of its own, possibly long after the split has timed out.
ncclComm_t &newSplitResult() {
  static std::mutex mutex;
  static auto &results = *new std::deque<ncclComm_t>;
  const std::scoped_lock lock(mutex);
  return results.emplace_back();
}

} // namespace

void waitUntilReady(ncclComm_t communicator, std::chrono::milliseconds timeout,
                    std::string_view what) {
  const Nccl &nccl = Nccl::get();
  const auto start = std::chrono::steady_clock::now();
  for (ncclResult_t state = ncclInProgress;;) {
    nccl.check(nccl.ncclCommGetAsyncError(communicator, &state), "report on the group");
    if (state == ncclSuccess)
      return;
    if (state != ncclInProgress)
      nccl.check(state, fmt::format("finish as this rank {}", what), communicator);
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > timeout)
      failToFollow(timeout, what);
    if (waited > 10ms)
      std::this_thread::sleep_for(100us);
  }
}

NcclComm::NcclComm(const Gpu &gpu, std::chrono::milliseconds timeout, ncclComm_t parent,
                   CollectiveGuard &guard)
    : gpu(gpu), timeout(timeout), guard(guard) {
  const Gpu::Scope scope = gpu.enter();
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 1;
  // Ranks with equal keys keep their order.
  ncclComm_t &child = newSplitResult();
  nccl.check(nccl.ncclCommSplit(parent, /*color=*/0, /*key=*/0, &child, &config),
             "copy the communicator", parent);
  waitUntilReady(parent, timeout, "joins the group");
  own = child;
  checkLocked("joins the group");

  watchdog = std::jthread([this](const std::stop_token &stop) {
    std::condition_variable_any bell;
    const Clock::duration period = std::min<Clock::duration>(this->timeout / 4, 1s) + 1ms;
    for (Lock lock(mutex); own && !stop.stop_requested();) {
      bell.wait_for(lock, stop, period, [] { return false; });
      try {
        patrol();
      } catch (const Error &error) {
        abort(error);
      }
    }
  });
}

NcclComm::~NcclComm() {
  try {
    const Gpu::Scope scope = gpu.enter();
    // During stack unwinding, abort instead of finalizing, since the other ranks may never join in.
    if (std::uncaught_exceptions() > 0)
      fail("this rank has failed");
    Lock lock(mutex);
    callWatched(lock, nccl.ncclCommFinalize, "leaves the group");
    nccl.ncclCommDestroy(std::exchange(own, nullptr));
  } catch (const Error &error) {
    const std::scoped_lock lock(mutex);
    abort(error);
  }
}

void NcclComm::abort(const Error &cause) {
  if (failure.empty())
    failure = cause.what();
  guard.noteAbort();
  if (own && (!running || Clock::now() > running->deadline))
    nccl.ncclCommAbort(std::exchange(own, nullptr));
}

void NcclComm::abandon(const Error &cause) {
  const std::scoped_lock lock(mutex);
  abort(cause);
}

void NcclComm::checkHealth(std::string_view what) {
  // Mismatched calls may also cause an NCCL error, but the failed vote describes them better. For a
  // missing ballot, NCCL's error is the better one, since it gives the cause.
  std::exception_ptr fromNccl;
  try {
    waitUntilReady(own, timeout, what);
  } catch (const Error &) {
    fromNccl = std::current_exception();
  }
  const std::optional<CollectiveGuard::Failure> found = guard.failure();
  if (fromNccl && !(found && found->isOtherCall))
    std::rethrow_exception(fromNccl);
  if (!found)
    return;
  if (const auto work = std::ranges::lower_bound(inFlight, found->vote, {}, &Work::lastVote);
      work != inFlight.end())
    what = work->what;
  if (found->isOtherCall)
    fail("the ranks disagree: rank {} makes another call as this one {}", found->rank, what);
  fail("rank {} failed or gave up as this one {}", found->rank, what);
}

void NcclComm::checkLocked(std::string_view what) {
  try {
    if (!failure.empty())
      throw Error(failure);
    checkHealth(what);
  } catch (const Error &error) {
    abort(error);
    throw;
  }
}

void NcclComm::check() {
  const std::scoped_lock lock(mutex);
  checkLocked(inFlight.empty() ? std::string_view("works with the others") : inFlight.front().what);
}

void NcclComm::callWatched(Lock &lock, const std::function<ncclResult_t(ncclComm_t)> &body,
                           std::string_view what) {
  if (!failure.empty())
    throw Error(failure);
  ncclComm_t communicator = own;
  running = {Clock::now() + timeout, what};
  lock.unlock();
  const ncclResult_t result = body(communicator);
  lock.lock();
  running.reset();
  try {
    if (result != ncclSuccess && result != ncclInProgress)
      nccl.check(result, fmt::format("start as this rank {}", what), own);
  } catch (const Error &error) {
    abort(error);
  }
  // NCCL_COMM_BLOCKING=0 overrides the configuration, and the call then completes only in this
  // check.
  checkLocked(what);
}

void NcclComm::run(const std::function<ncclResult_t(ncclComm_t)> &enqueue, std::string_view what) {
  check();
  const Gpu::Scope scope = gpu.enter();
  Lock lock(mutex);
  callWatched(
      lock,
      [&](ncclComm_t communicator) {
        if (const ncclResult_t started = nccl.ncclGroupStart(); started != ncclSuccess)
          return started;
        const ncclResult_t result = enqueue(communicator), ended = nccl.ncclGroupEnd();
        return result == ncclSuccess || result == ncclInProgress ? ended : result;
      },
      what);
}

void NcclComm::watch(std::uint64_t ticket, CUstream stream, std::string what) {
  const std::scoped_lock lock(mutex);
  if (spare.empty())
    spare.push_back(createEvent(gpu));
  gpu.call("record an event", gpu.driver.recordEvent, spare.back().get(), stream);
  inFlight.push_back(
      {ticket, guard.votes(), std::move(spare.back()), Clock::now() + timeout, std::move(what)});
  spare.pop_back();
}

void NcclComm::await(std::uint64_t ticket, CUstream waiter) {
  check();
  const std::scoped_lock lock(mutex);
  const auto work = std::ranges::lower_bound(inFlight, ticket, {}, &Work::ticket);
  if (work != inFlight.end() && work->ticket == ticket)
    gpu.call("wait for an event", gpu.driver.waitForEvent, waiter, work->done.get(), 0);
}

void NcclComm::patrol() {
  if (running && Clock::now() > running->deadline)
    failToFollow(timeout, running->what);
  // Outside relaxed mode, querying an event would invalidate a capture on the caller's thread.
  const Gpu::Scope inside = gpu.enter(), relaxed = gpu.stepOutsideCapture();
  for (; own && !inFlight.empty(); inFlight.pop_front()) {
    Work &oldest = inFlight.front();
    const CUresult state = gpu.driver.queryEvent(oldest.done.get());
    checkHealth(oldest.what);
    if (state == CUDA_ERROR_NOT_READY && Clock::now() > oldest.deadline)
      failToFollow(timeout, oldest.what);
    if (state == CUDA_ERROR_NOT_READY)
      return;
    gpu.check(state, "finish a collective");
    spare.push_back(std::move(oldest.done));
  }
}

} // namespace f8c::runtime::cuda
