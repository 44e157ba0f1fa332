#include "test/support/LinearReference.h"

#include <cmath>

namespace f8c::test {
namespace {

/// A matrix whose element (i, l) is at `i * outer + l * inner`, with l along the contraction.
struct Operand {
  Doubles values;
  std::int64_t outer, inner;
};

/// Holds `got` to the exact product. A sum of k terms in f32 is off by at most k * 2^-24 of the sum
/// of their magnitudes; the scales and the bias add four more such roundings, and the result's own
/// type one. Float8 tensor cores keep about 13 bits between promotions.
void expectProduct(const Array &got, DType type, const Operand &a, const Operand &b, std::int64_t k,
                   double rounding, const Values &bias = {}) {
  const double sumError = (static_cast<double>(k + 4) * 0x1p-24) + (testsAGpu() ? 0x1p-11 : 0) +
                          (rounding * (2 + rounding));
  const std::int64_t n = got.shape[1];
  for (std::int64_t i = 0; i < got.shape.elements(); ++i) {
    double sum = bias.empty() ? 0 : bias[i % n], size = std::abs(sum);
    for (std::int64_t l = 0; l < k; ++l) {
      const double term =
          a.values[(i / n * a.outer) + (l * a.inner)] * b.values[(i % n * b.outer) + (l * b.inner)];
      sum += term;
      size += std::abs(term);
    }
    ASSERT_GE(got.values[i], roundReference(type, sum - (sumError * size))) << "element " << i;
    ASSERT_LE(got.values[i], roundReference(type, sum + (sumError * size))) << "element " << i;
  }
}

} // namespace

void expectStep(Model &model, Arrays in, const Seen &seen) {
  const std::int64_t m = in["x"].shape[0], k = in["x"].shape[1], n = in["w"].shape[0];
  SCOPED_TRACE(fmt::format("M = {}, K = {}, N = {}", m, k, n));
  Arrays out = model.step(in);
  const Module &module = model.module;
  const DType type = module.results()[0].dtype;
  expectProduct(out["y"], type, {seen.x, k, 1}, {seen.w, k, 1}, k, seen.rounding, in["b"].values);
  expectProduct(out["x.grad"], module.arguments()[0].gradient.value_or(type), {seen.dy, n, 1},
                {seen.wForGradInput, 1, k}, n, seen.rounding);
  expectProduct(out["w.grad"], module.parameters()[0].gradient.value_or(type),
                {seen.dyForGradWeight, 1, n}, {seen.xForGradWeight, 1, k}, m, seen.rounding);
  expectProduct({{1, n}, out["b.grad"].values}, type, {{1}, 0, 0}, {exactly(in["y.grad"]), 1, n}, m,
                0);
}

} // namespace f8c::test
