#include "runtime/hal/Trace.h"
#include "test/support/Model.h"

namespace f8c::test {
namespace {

using Span = runtime::Trace::Span;
using testing::ElementsAre;

std::vector<Span> traceOf(Model &model, const Arrays &inputs) {
  runtime::Backend &backend = backendOf(model.context.device());
  std::vector<Span> spans = runtime::Trace(backend).record([&] { model.step(inputs); });
  EXPECT_EQ(backend.trace, nullptr);
  return spans;
}

TEST(Trace, HasEachGemmWithItsTimeAndWork) {
  const auto counts = std::make_shared<Counts>();
  counts->time = 100;
  counts->onGemm = [&](const GemmShape &shape, const runtime::GemmOperands &operands, Stream) {
    operands.enters(runtime::GemmStage::Multiply);
    counts->time = counts->time.value_or(0) + static_cast<double>(shape.k);
  };
  // No device pads these sizes.
  Model model(compileForDevice(linearText(32, 96)), watchedDevice(counts));
  std::vector<std::tuple<std::string_view, double, double>> timed;
  for (const Span &span : traceOf(model, linearInputs(64, 32, 96)))
    if (span.seconds != 0) {
      EXPECT_TRUE(span.isGemm);
      EXPECT_EQ(span.cost.flops, 2 * 64 * 32 * 96);
      timed.emplace_back(span.phase, span.start, span.seconds);
    }
  EXPECT_THAT(timed, ElementsAre(std::tuple{"forward", 0, 32}, std::tuple{"backward", 32, 96},
                                 std::tuple{"backward", 128, 64}));
}

TEST(Trace, RunsOnTheDevicesClockAndChangesNoResult) {
  const Arrays inputs = linearInputs(16, 32, 48);
  Model traced(linearText(32, 48, "delayed")), plain(traced.module);
  const std::vector<Span> spans = traceOf(traced, inputs);
  ASSERT_EQ(std::ranges::count(spans, true, &Span::isGemm), 3);
  for (std::size_t i = 1; i < spans.size(); ++i) {
    EXPECT_GE(spans[i].start, spans[i - 1].start);
    EXPECT_DOUBLE_EQ(spans[i].start, spans[i - 1].start + spans[i - 1].seconds);
  }
  EXPECT_GT(spans.back().start, 0);
  EXPECT_EQ(spans.back().phase, "update");
  plain.step(inputs);
  EXPECT_TRUE(sameBits(traced.step(inputs), plain.step(inputs)));
}

} // namespace
} // namespace f8c::test
