#pragma once

#include "lib/plan/Cost.h"
#include "runtime/hal/Backend.h"

namespace f8c::runtime {

/// The times at which steps ran on one stream, by the device's clock. A span lasts until the next
/// begins, so on a GPU it includes the gap between two launches.
class Trace {
public:
  struct Span {
    /// The step's name.
    std::string name;
    /// The step's `Step::phaseName`.
    std::string_view phase;
    Cost cost = {};
    /// Whether the span is a call of the GEMM library.
    bool isGemm = false;
    double start = 0, seconds = 0;
  };

  explicit Trace(Backend &backend) : backend(backend), clock(backend.createClock()) {}

  void begin(Span span, Stream stream);
  /// Returns a watcher that begins a span for each stage of a GEMM. `call` is the span of the
  /// library call.
  GemmWatcher watch(const GemmShape &shape, Span call, Stream stream);

  /// Runs `work`, whose calls go on the default stream, and returns their spans.
  std::vector<Span> record(const std::function<void()> &work);

private:
  Backend &backend;
  const std::unique_ptr<Clock> clock;
  std::vector<Span> spans;
};

} // namespace f8c::runtime
