#pragma once

#include "lib/plan/Cost.h"
#include "runtime/hal/Backend.h"

namespace f8c::runtime {

/// When each piece of work ran on one stream, by the device's clock. A span lasts until the next
/// begins, so on a GPU it includes the gap between two launches.
class Trace {
public:
  struct Span {
    /// A kernel's symbol, or what else it is.
    std::string name;
    /// "forward", "recompute", "backward" or "update".
    std::string_view phase;
    Effort effort = {};
    /// A call of the GEMM library.
    bool isGemm = false;
    double start = 0, seconds = 0;
  };

  explicit Trace(Backend &backend) : backend(backend), clock(backend.createClock()) {}

  void begin(Span span, Stream stream);
  /// Begins a span for each stage of a GEMM. `call` is that of the library's.
  GemmWatcher watch(const GemmShape &shape, Span call, Stream stream);

  /// Runs `work`, whose calls go on the default stream, and returns their spans.
  std::vector<Span> record(const std::function<void()> &work);

private:
  Backend &backend;
  const std::unique_ptr<Clock> clock;
  std::vector<Span> spans;
};

} // namespace f8c::runtime
