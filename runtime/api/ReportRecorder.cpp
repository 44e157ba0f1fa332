#include "runtime/api/ReportRecorder.h"

#include "lib/support/Fail.h"

namespace f8c {

class ReportRecorder::Impl : public runtime::Findings {};

void ReportRecorder::Call::attach(runtime::Invocation &call, Stream stream) {
  if (call.checker().device != device.id())
    fail("the observer was made for another device");
  if (backendOf(device).inspect(stream).capture)
    fail("cannot report on a call during a capture");
  observer.startCall(*findings, call, stream);
  call.observer = &observer;
}

ReportRecorder::ReportRecorder() : impl(std::make_shared<Impl>()) {}

std::shared_ptr<ReportRecorder::Call> ReportRecorder::observe(const Device &device,
                                                              const std::string &layer) const {
  alive(impl);
  return std::make_shared<Call>(impl, device, layer);
}

Report ReportRecorder::report() const { return alive(impl).summarize(); }

} // namespace f8c
