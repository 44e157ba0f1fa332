#include "runtime/hal/Trace.h"

#include "lib/numerics/NumberFormat.h"

#include <fmt/format.h>

#include <utility>

namespace f8c::runtime {

void Trace::begin(Span span, Stream stream) {
  spans.push_back(std::move(span));
  clock->mark(stream);
}

GemmWatcher Trace::watch(const GemmShape &shape, Span call, Stream stream) {
  call.name += fmt::format(" {}x{}x{}", shape.m, shape.k, shape.n);
  call.isGemm = true;
  return [this, call = std::move(call), scales = isFloat8(shape.lhs), stream](GemmStage stage,
                                                                              std::size_t bytes) {
    const char *pass = stage == GemmStage::Widen ? (scales ? "widen_float8" : "widen")
                                                 : (scales ? "scale_product" : "round_product");
    begin(stage == GemmStage::Multiply ? call
                                       : Span{pass, call.phase, {static_cast<double>(bytes)}},
          stream);
  };
}

std::vector<Trace::Span> Trace::record(const std::function<void()> &work) {
  const Handle<Trace *> scope(backend.trace = this, [this](Trace *) { backend.trace = nullptr; });
  work();
  clock->mark(nullptr);
  const std::vector<double> marks = clock->read();
  for (std::size_t i = 0; i < spans.size(); ++i) {
    spans[i].start = marks[i];
    spans[i].seconds = marks[i + 1] - marks[i];
  }
  return std::exchange(spans, {});
}

} // namespace f8c::runtime
