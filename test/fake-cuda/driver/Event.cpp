#include "test/fake-cuda/driver/Stream.h"

using namespace f8c::fake;

/// It holds a moment, or a place in a capture. Events keep no time.
struct CUevent_st { // NOLINT(readability-identifier-naming): cuda.h names it.
  Moment moment;
  Frontier captured;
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

CUresult cuEventCreate(CUevent *event, unsigned) {
  return call(__func__, [&] {
    currentContext();
    *event = Events::add(std::make_shared<CUevent_st>());
  });
}

CUresult cuEventDestroy(CUevent event) {
  return call(__func__, [&] { Events::remove(event); });
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
  return call(__func__, [&] {
    Stream &stream = findStream(handle);
    stream.enqueue({});
    *Events::find(event) = {stream.end(), stream.captured};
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
