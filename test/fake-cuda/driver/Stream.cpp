#include "test/fake-cuda/driver/Stream.h"

#include "test/fake-cuda/driver/AddressSpace.h"
#include "test/fake-cuda/driver/Settings.h"

#include <algorithm>
#include <condition_variable>
#include <thread>

using namespace f8c::fake;

namespace {

auto &progress = *new std::condition_variable_any;

Stream &legacyStream(Context &context) {
  if (context.streams.empty())
    context.streams.push_back(std::make_shared<Stream>(context, true));
  return *context.streams.front();
}

CUstream createStream(Context &context, unsigned flags) {
  require(flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE, "the flags are unknown");
  legacyStream(context);
  return Handles<Stream>::add(context.streams.emplace_back(
      std::make_shared<Stream>(context, flags != CU_STREAM_NON_BLOCKING)));
}

/// Gives the streams turns at random, until each is done or waits for another process.
void takeTurns(std::vector<std::shared_ptr<Stream>> busy) {
  const AddressSpace::Window window;
  while (!busy.empty()) {
    if (const std::size_t turn = chance()() % busy.size(); !busy[turn]->tryNextJob())
      busy.erase(busy.begin() + turn);
    std::erase_if(busy, [](const auto &stream) { return stream->jobs.empty(); });
  }
}

/// For the host to wait on a stream, or ask about it.
Moment endOfWork(Stream &stream) {
  if (stream.captured)
    stream.captured.capture->violate(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                     "a stream that is being captured cannot be waited for");
  // An empty job brings in what the legacy stream waits for.
  if (stream.isLegacy())
    stream.enqueue({});
  return stream.end();
}

} // namespace

bool Moment::hasPassed() const { return !stream || stream->finished >= count; }

void Moment::reach() const {
  while (!tryReach())
    awaitProgress();
}

bool Moment::tryReach() const {
  if (hasPassed())
    return true;
  const AddressSpace::Window window;
  while (!hasPassed())
    if (!stream->tryNextJob())
      return false;
  return true;
}

void f8c::fake::awaitProgress() { progress.wait(driverMutex()); }

void f8c::fake::announceProgress() { progress.notify_all(); }

Stream &f8c::fake::findStream(CUstream handle) {
  Context &context = currentContext();
  if (!handle || handle == CU_STREAM_LEGACY)
    return legacyStream(context);
  if (handle == CU_STREAM_PER_THREAD) {
    static auto &ofThreads = *new std::map<std::pair<std::thread::id, int>, CUstream>;
    CUstream &own = ofThreads[{std::this_thread::get_id(), context.device}];
    handle = own = own ? own : createStream(context, CU_STREAM_DEFAULT);
  }
  Stream &stream = *Handles<Stream>::find(handle);
  require(&stream.context == &context, CUDA_ERROR_INVALID_HANDLE,
          "the stream belongs to GPU {}, but GPU {} is current", stream.context.device,
          context.device);
  return stream;
}

void f8c::fake::finishAll(Context &context) {
  std::vector<std::shared_ptr<Stream>> busy;
  for (const std::shared_ptr<Stream> &stream : context.streams) {
    if (stream->captured)
      stream->captured.capture->violate(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                        "a context cannot be waited for during a capture");
    if (!stream->jobs.empty())
      busy.push_back(stream);
  }
  if (busy.empty())
    return;
  takeTurns(busy);
  for (const std::shared_ptr<Stream> &stream : busy)
    stream->end().reach();
  context.checkHealthy();
}

Capture *CUstream_st::blockingCapture() const {
  for (const std::shared_ptr<Stream> &other : context.streams)
    if (isLegacy() && other->isBlocking && other->captured)
      return other->captured.capture.get();
  return nullptr;
}

void CUstream_st::enqueue(Work work, std::vector<Moment> after) {
  if (captured)
    return captured.append(std::move(work));
  if (Capture *capture = blockingCapture())
    capture->violate(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                     "the legacy stream would wait for one being captured");
  for (const std::shared_ptr<Stream> &other : context.streams)
    if (isLegacy() != other->isLegacy() && isBlocking && other->isBlocking && !other->jobs.empty())
      after.push_back(other->end());
  jobs.push_back({std::move(work), std::move(after)});
}

void CUstream_st::synchronize() {
  endOfWork(*this).reach();
  context.checkHealthy();
}

bool CUstream_st::tryNextJob() {
  const Job &job = jobs.front();
  if (!std::ranges::all_of(job.after, &Moment::tryReach))
    return false;
  if (job.advance) {
    if (!job.advance())
      return false;
    announceProgress();
  }
  if (job.work && context.stickyError == CUDA_SUCCESS)
    context.stickyError = answer<CUresult>("on the GPU", job.work);
  jobs.pop_front();
  ++finished;
  return true;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  return call(__func__, [&] { *stream = createStream(currentContext(), flags); });
}

// A priority is only a hint, and one that is out of range is clamped.
CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int) {
  return call(__func__, [&] { *stream = createStream(currentContext(), flags); });
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
  return call(__func__, [&] {
    currentContext();
    if (least)
      *least = 0;
    if (greatest)
      *greatest = -5;
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return call(__func__, [&] {
    Stream &found = *Handles<Stream>::find(stream);
    if (found.jobs.empty() && !found.captured)
      std::erase(found.context.streams, found.shared_from_this());
    Handles<Stream>::remove(stream);
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return call(__func__, [&] { findStream(stream).synchronize(); });
}

// Work that is found unfinished is then done, so that a loop that polls ends.
CUresult cuStreamQuery(CUstream stream) {
  bool wasDone = true;
  const CUresult result = call(__func__, [&] {
    wasDone = findStream(stream).jobs.empty();
    endOfWork(findStream(stream)).tryReach();
  });
  return result == CUDA_SUCCESS && !wasDone ? CUDA_ERROR_NOT_READY : result;
}
