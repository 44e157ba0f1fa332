#include "test/support/Model.h"
#include "test/support/RandomGraph.h"

#include <cmath>
#include <numeric>

namespace f8c::test {
namespace {

constexpr double eps = 1e-3;

struct NormCase {
  std::string op;
  std::int64_t width;
  /// How many of the gain and the shift it has.
  int affine;
};

/// `rest` makes %y of type !y from the norm's result, %n.
std::string normText(const NormCase &norm, const std::string &element, const std::string &rest = "",
                     std::int64_t resultWidth = 0) {
  const std::array operands = {"", ", %gain", ", %gain, %shift"}, types = {"", ", !v", ", !v, !v"};
  return fmt::format(R"(
    !t = tensor<?x{0}x{1}>
    !v = tensor<{0}xf32>
    !y = tensor<?x{2}x{1}>
    func.func @f(%x: !t {{f8.name = "x"}}) -> (!y {{f8.name = "y"}}) {{
      %gain = f8.param "gain" : !v
      %shift = f8.param "shift" : !v
      {3} = f8.{4} %x{5} {{eps = {6:e}}} : (!t{7}) -> !t
      {8}
      return %y : !y
    }})",
                     norm.width, element, rest.empty() ? norm.width : resultWidth,
                     rest.empty() ? "%y" : "%n", norm.op, operands.at(norm.affine), eps,
                     types.at(norm.affine), rest);
}

using Exact = std::map<std::string, std::vector<double>>;

Exact normReference(const NormCase &norm, Arrays in) {
  const auto width = static_cast<std::size_t>(norm.width);
  const double centers = norm.op == "layer_norm" ? 1 : 0;
  auto mean = [&](auto term) {
    double sum = 0;
    for (std::size_t j = 0; j < width; ++j)
      sum += term(j);
    return sum / static_cast<double>(width);
  };
  Exact out = {{"y", {}},
               {"x.grad", {}},
               {"gain.grad", std::vector(width, 0.0)},
               {"shift.grad", std::vector(width, 0.0)}};
  const Values gain = norm.affine > 0 ? in["gain"].values : Values(width, 1);
  const Values shift = norm.affine > 1 ? in["shift"].values : Values(width, 0);
  for (std::size_t first = 0; first < in["x"].values.size(); first += width) {
    const float *x = &in["x"].values[first], *dy = &in["y.grad"].values[first];
    const double center = centers * mean([&](auto j) { return x[j]; });
    const double deviation =
        std::sqrt(mean([&](auto j) { return std::pow(x[j] - center, 2); }) + eps);
    auto n = [&](std::size_t j) { return (x[j] - center) / deviation; };
    auto g = [&](std::size_t j) { return double{dy[j]} * gain[j]; };
    const double along = mean([&](auto j) { return g(j) * n(j); }), level = centers * mean(g);
    for (std::size_t j = 0; j < width; ++j) {
      out["y"].push_back((n(j) * gain[j]) + shift[j]);
      out["x.grad"].push_back((g(j) - (n(j) * along) - level) / deviation);
      out["gain.grad"][j] += norm.affine > 0 ? dy[j] * n(j) : 0;
      out["shift.grad"][j] += norm.affine > 1 ? dy[j] : 0;
    }
  }
  return out;
}

void expectNear(const Arrays &got, const Exact &want, double relative, double absolute) {
  for (const auto &[name, values] : want) {
    ASSERT_EQ(got.at(name).values.size(), values.size()) << name;
    for (std::size_t i = 0; i < values.size(); ++i)
      ASSERT_NEAR(got.at(name).values[i], values[i], (relative * std::abs(values[i])) + absolute)
          << name << "[" << i << "]";
  }
}

class Norms : public testing::TestWithParam<NormCase> {};

// No term is much above 1, and no sum has more than 150 additions in sequence.
TEST_P(Norms, AgreeWithDoublePrecision) {
  Model model(normText(GetParam(), "f32"));
  for (const std::int64_t rows : {133, 0, 1}) {
    const Arrays in = randomInputs(model.module, rows, 1);
    expectNear(model.step(in), normReference(GetParam(), in), 1e-5, 4e-6);
  }
}

// Fused, the same sums are taken in tiles of other shapes.
TEST_P(Norms, GiveTheSameBitsFusedAndUnfusedBetweenTwoCasts) {
  const std::string text = normText(GetParam(), "bf16",
                                    fmt::format(R"(
      %w = f8.param "w" : tensor<3x{0}xbf16>
      %y = f8.linear %n, %w {{recipe = #f8.recipe<delayed>}} : (!t, tensor<3x{0}xbf16>) -> !y)",
                                                GetParam().width),
                                    3);
  Model fused(text), unfused(text, {.fuse = false});
  for (const std::int64_t rows : {37, 130}) {
    const Arrays in = randomInputs(fused.module, rows, rows);
    const Arrays got = fused.step(in);
    EXPECT_TRUE(std::isfinite(amaxReference(got.at("x.grad").values)));
    EXPECT_TRUE(sameBits(got, unfused.step(in)));
  }
}

// Each width gives a GPU's rows another layout; the last two take a CPU more than one strip.
INSTANTIATE_TEST_SUITE_P(
    Widths, Norms,
    testing::Values(NormCase{"rms_norm", 1, 0}, NormCase{"layer_norm", 7, 1},
                    NormCase{"rms_norm", 200, 2}, NormCase{"rms_norm", 515, 2},
                    NormCase{"layer_norm", 768, 2}, NormCase{"rms_norm", 4096, 1},
                    NormCase{"layer_norm", 5001, 2}, NormCase{"rms_norm", 8192, 1}),
    [](const auto &info) { return fmt::format("{}_{}", info.param.op, info.param.width); });

TEST(Norm, RoundsOnce) {
  const NormCase norm{"layer_norm", 70, 2};
  Model model(normText(norm, "bf16"));
  const Arrays in = randomInputs(model.module, 50, 1);
  expectNear(model.step(in), normReference(norm, in), 0x1p-8, 4e-6);
}

TEST(Norm, ALargeMeanDoesNotSwampTheVariance) {
  const NormCase norm{"layer_norm", 7, 1};
  Model model(normText(norm, "f32"));
  Arrays in = randomInputs(model.module, 1, 1);
  in["x"].values = {9997, 9998, 9999, 10000, 10001, 10002, 10003};
  expectNear(model.step(in), normReference(norm, in), 1e-5, 4e-6);
}

TEST(Norm, ANanStaysInItsRow) {
  Model model(normText({"layer_norm", 7, 1}, "f32"));
  Arrays in = randomInputs(model.module, 3, 1);
  in["x"].values[13] = NAN;
  std::fill_n(in["x"].values.begin(), 7, 0.0F);
  const Values y = model.infer(in)["y"].values;
  for (std::size_t i = 0; i < y.size(); ++i)
    EXPECT_EQ(std::isfinite(y[i]), i / 7 != 1) << i;
}

} // namespace
} // namespace f8c::test
