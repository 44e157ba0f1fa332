#include "test/fake-cuda/driver/Stream.h"

#include <chrono>

using namespace f8c::fake;

using Time = std::chrono::steady_clock::time_point;

/// It holds a moment, or a place in a capture.
struct CUevent_st { // NOLINT(readability-identifier-naming): cuda.h names it.
  Moment moment;
  Frontier captured;
  /// When the host got to its moment, which says nothing of a GPU. Null if it keeps no time.
  std::shared_ptr<Time> time;
};

namespace {

using Events = Handles<CUevent_st>;

const Moment &momentOf(CUevent handle) {
  const CUevent_st &event = *Events::find(handle);
  if (event.captured)
    event.captured.capture->violate(CUDA_ERROR_CAPTURED_EVENT,
                                    "the event was recorded in a capture");
  return event.moment;
}

} // namespace

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  return call(__func__, [&] {
    currentContext();
    *event = Events::add(std::make_shared<CUevent_st>());
    if ((flags & CU_EVENT_DISABLE_TIMING) == 0)
      (*event)->time = std::make_shared<Time>();
  });
}

CUresult cuEventDestroy(CUevent event) {
  return call(__func__, [&] { Events::remove(event); });
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
  return call(__func__, [&] {
    Stream &stream = findStream(handle);
    const std::shared_ptr<Time> time = Events::find(event)->time;
    stream.enqueue(time ? Work([time] { *time = std::chrono::steady_clock::now(); }) : Work());
    *event = {stream.end(), stream.captured, time};
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return call(__func__, [&] {
    // A copy, since another thread may record the event again during the wait.
    const Moment moment = momentOf(event);
    moment.reach();
    if (moment.stream)
      moment.stream->context.checkHealthy();
  });
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  return call(__func__, [&] {
    for (CUevent event : {start, end}) {
      require(momentOf(event).stream && event->time, CUDA_ERROR_INVALID_HANDLE,
              "the event keeps no time, or was not recorded");
      require(momentOf(event).hasPassed(), CUDA_ERROR_NOT_READY, "the event has not happened");
    }
    *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
  });
}

// Like a stream's query, it then does the work. A watchdog must not be held up by another thread's.
CUresult cuEventQuery(CUevent event) {
  const std::unique_lock lock(driverMutex(), std::try_to_lock);
  if (!lock)
    return CUDA_ERROR_NOT_READY;
  bool wasDone = true;
  const CUresult result = call(__func__, [&] {
    wasDone = momentOf(event).hasPassed();
    momentOf(event).tryReach();
  });
  return result == CUDA_SUCCESS && !wasDone ? CUDA_ERROR_NOT_READY : result;
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent eventHandle, unsigned flags) {
  return call(__func__, [&] {
    Stream &stream = findStream(handle);
    const CUevent_st &event = *Events::find(eventHandle);
    require(flags == 0, CUDA_ERROR_NOT_SUPPORTED, "external waits are not modelled");
    if (event.captured)
      return event.captured.joinBy(stream);
    if (stream.captured && event.moment.stream)
      stream.captured.capture->violate(CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                                       "a capture cannot wait for work outside it");
    stream.enqueue({}, {event.moment});
  });
}
