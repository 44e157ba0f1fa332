#pragma once

#include "f8c/Function.h"
#include "runtime/report/NumericsObserver.h"

namespace f8c {

class ReportRecorder::Call {
public:
  Call(std::shared_ptr<runtime::Findings> findings, const Device &device, const std::string &layer)
      : findings(std::move(findings)), device(device), observer(backendOf(device), layer) {}

  /// Observes a pass that is about to run.
  void attach(runtime::Invocation &call, Stream stream);

private:
  const std::shared_ptr<runtime::Findings> findings;
  const Device device;
  runtime::NumericsObserver observer;
};

} // namespace f8c
