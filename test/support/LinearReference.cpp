#include "test/support/LinearReference.h"

#include "lib/support/Shape.h"
#include "test/support/GemmBound.h"

namespace f8c::test {
namespace {

void expectWithin(const Array &got, const GemmBound &bound, const Values &bias = {}) {
  const std::int64_t n = got.shape[1];
  for (std::int64_t at = 0; at < got.shape.elements(); ++at) {
    const double added = bias.empty() ? 0 : bias[at % n];
    ASSERT_TRUE(bound.admits(got.values[at], at / n, at % n, added))
        << "element " << at << " of " << toString(got.shape) << " is " << got.values[at]
        << ", outside " << testing::PrintToString(bound.range(at / n, at % n, added));
  }
}

} // namespace

void expectStep(Model &model, Arrays in, const Seen &seen) {
  const std::int64_t m = in["x"].shape[0], k = in["x"].shape[1], n = in["w"].shape[0];
  SCOPED_TRACE(fmt::format("M = {}, K = {}, N = {}", m, k, n));
  Arrays out = model.step(in);
  const Module &module = model.module;
  const DType type = module.results()[0].dtype;
  const std::string target = testDevice().target();
  auto rows = [&](const SeenOperand &operand, std::int64_t length) {
    return GemmRows(operand, {.k = length, .wideType = type});
  };
  auto columns = [&](const SeenOperand &operand, std::int64_t length) {
    return GemmRows(operand, {.k = length, .isTransposed = true, .wideType = type});
  };
  auto forGradient = [&](const std::optional<DType> &result) {
    return GemmBoundOptions{
        .target = target, .result = result.value_or(type), .rounding = seen.rounding};
  };
  expectWithin(out["y"],
               {rows(seen.x, k),
                rows(seen.w, k),
                {.target = target, .result = type, .fastAccum = true, .rounding = seen.rounding}},
               in["b"].values);
  expectWithin(out["x.grad"], {rows(seen.dy, n), columns(seen.wForGradInput, n),
                               forGradient(module.arguments()[0].gradient)});
  expectWithin(out["w.grad"], {columns(seen.dyForGradWeight, m), columns(seen.xForGradWeight, m),
                               forGradient(module.parameters()[0].gradient)});
  // No tensor core sums the bias's gradient, so every device has the CPU's bound.
  expectWithin({{1, n}, out["b.grad"].values}, {rows({Doubles(m, 1)}, m),
                                                columns(uncast(in["y.grad"]), m),
                                                {.target = "cpu", .result = type}});
}

} // namespace f8c::test
