#include "runtime/cuda/Communicator.h"

#include <algorithm>
#include <utility>

namespace f8c::runtime::cuda {

using namespace std::chrono_literals;

Handle<CUevent> createEvent(const Gpu &gpu) {
  CUevent event = nullptr;
  gpu.call("create an event", gpu.driver.createEvent, &event, CU_EVENT_DISABLE_TIMING);
  return {event, gpu.driver.destroyEvent};
}

Communicator::Communicator(const Gpu &gpu, std::chrono::milliseconds timeout, const Create &create)
    : gpu(gpu), timeout(timeout) {
  const Gpu::Scope scope = gpu.enter();
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  try {
    if (ncclComm_t parent = create(&own, &config))
      settle(parent, "joins the group");
    settle(own, "joins the group");
  } catch (const Error &error) {
    abort(error);
    throw;
  }
  watchdog = std::jthread([this](const std::stop_token &stop) {
    std::condition_variable_any bell;
    try {
      // A query of an event would otherwise spoil a capture on the caller's thread.
      const Gpu::Scope inside = this->gpu.enter(), relaxed = this->gpu.stepOutsideCapture();
      for (std::unique_lock lock(mutex); own && !stop.stop_requested(); patrol())
        bell.wait_for(lock, stop, std::min<Clock::duration>(this->timeout / 4, 1s) + 1ms,
                      [] { return false; });
    } catch (const Error &error) {
      const std::scoped_lock lock(mutex);
      abort(error);
    }
  });
}

Communicator::~Communicator() {
  watchdog = {};
  if (!own)
    return;
  try {
    const Gpu::Scope scope = gpu.enter();
    // During an unwind the other ranks may not follow.
    if (std::uncaught_exceptions() > 0)
      fail("this rank has failed");
    nccl.check(nccl.ncclCommFinalize(own), "leave the group", own);
    settle(own, "leaves the group");
    nccl.ncclCommDestroy(own);
  } catch (const Error &error) {
    abort(error);
  }
}

void Communicator::settle(ncclComm_t communicator, std::string_view what) const {
  const Clock::time_point start = Clock::now();
  for (ncclResult_t state = ncclInProgress;;) {
    nccl.check(nccl.ncclCommGetAsyncError(communicator, &state), "report on the group");
    nccl.check(state, fmt::format("finish as this rank {}", what), communicator);
    if (state == ncclSuccess)
      return;
    if (Clock::now() - start > timeout)
      fail("the other ranks did not follow within {} ms as this one {}", timeout.count(), what);
    if (Clock::now() - start > 10ms)
      std::this_thread::sleep_for(100us);
  }
}

void Communicator::abort(const Error &cause) {
  if (failure.empty())
    failure = cause.what();
  if (own)
    nccl.ncclCommAbort(std::exchange(own, nullptr));
}

void Communicator::checkLocked(std::string_view what) {
  if (!own)
    throw Error(failure);
  try {
    settle(own, what);
  } catch (const Error &error) {
    abort(error);
    throw;
  }
}

void Communicator::check() {
  const std::scoped_lock lock(mutex);
  checkLocked(inFlight.empty() ? "works with the others" : inFlight.front().what);
}

void Communicator::run(const std::function<ncclResult_t(ncclComm_t)> &enqueue,
                       std::string_view what) {
  check();
  const Gpu::Scope scope = gpu.enter();
  const std::scoped_lock lock(mutex);
  if (!own)
    throw Error(failure);
  nccl.check(nccl.ncclGroupStart(), "start collectives", own);
  const ncclResult_t result = enqueue(own), ended = nccl.ncclGroupEnd();
  try {
    nccl.check(result, "start a collective", own);
    nccl.check(ended, "start collectives", own);
  } catch (const Error &error) {
    abort(error);
  }
  // Only then are the kernels on the stream.
  checkLocked(what);
}

void Communicator::watch(std::uint64_t ticket, CUstream stream, std::string what) {
  const std::scoped_lock lock(mutex);
  if (spare.empty())
    spare.push_back(createEvent(gpu));
  gpu.call("record an event", gpu.driver.recordEvent, spare.back().get(), stream);
  inFlight.push_back({ticket, std::move(spare.back()), Clock::now() + timeout, std::move(what)});
  spare.pop_back();
}

void Communicator::await(std::uint64_t ticket, CUstream waiter) {
  check();
  const std::scoped_lock lock(mutex);
  const auto work = std::ranges::lower_bound(inFlight, ticket, {}, &Work::ticket);
  if (work != inFlight.end() && work->ticket == ticket)
    gpu.call("wait for an event", gpu.driver.waitForEvent, waiter, work->done.get(), 0);
}

void Communicator::patrol() {
  for (; own && !inFlight.empty(); inFlight.pop_front()) {
    Work &oldest = inFlight.front();
    const CUresult state = gpu.driver.queryEvent(oldest.done.get());
    settle(own, oldest.what);
    if (state == CUDA_ERROR_NOT_READY && Clock::now() > oldest.deadline)
      fail("the other ranks did not follow within {} ms as this one {}", timeout.count(),
           oldest.what);
    if (state == CUDA_ERROR_NOT_READY)
      return;
    gpu.check(state, "finish a collective");
    spare.push_back(std::move(oldest.done));
  }
}

} // namespace f8c::runtime::cuda
