/// Holds each transcendental op to the errors that docs/numerics.md states.

#include "test/support/Model.h"

#include <fmt/ranges.h>

#include <bit>
#include <cmath>
#include <numbers>
#include <random>
#include <utility>

namespace f8c::test {
namespace {

constexpr std::int64_t width = 203;
using Exact = double (*)(double);

struct Function {
  std::string op;
  Exact value, slope;
  /// In units in the last place of the exact value.
  double error;
  /// The size of the gradient's terms, if they can cancel; its error is in units of that.
  double slopeTerms = 0;
  /// An error of the argument that the function magnifies: this many more units for x.
  Exact extra = [](double) { return 0.0; };
};

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double cdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }
double bell(double x) { return std::exp(-x * x) * std::numbers::inv_sqrtpi; }
double cubic(double x, double weight = 1) {
  return std::sqrt(8 / std::numbers::pi) * (x + (weight * 0.044715 * x * x * x));
}

std::vector<Function> functions() {
  using std::numbers::ln10, std::numbers::ln2, std::numbers::sqrt2;
  return {
      {"math.exp %x", std::exp, std::exp, 2},
      {"math.exp2 %x", std::exp2, [](double x) { return std::exp2(x) * ln2; }, 2},
      {"math.expm1 %x", std::expm1, std::exp, 5},
      {"math.log %x", std::log, [](double x) { return 1 / x; }, 2},
      {"math.log2 %x", std::log2, [](double x) { return 1 / x / ln2; }, 2},
      {"math.log10 %x", std::log10, [](double x) { return 1 / x / ln10; }, 3},
      {"math.log1p %x", std::log1p, [](double x) { return 1 / (1 + x); }, 3},
      {"math.sqrt %x", std::sqrt, [](double x) { return 0.5 / std::sqrt(x); }, 0.5},
      {"math.rsqrt %x", [](double x) { return 1 / std::sqrt(x); },
       [](double x) { return -0.5 / std::sqrt(x) / x; }, 2},
      {"math.sin %x", std::sin, std::cos, 2},
      {"math.cos %x", std::cos, [](double x) { return -std::sin(x); }, 2},
      {"math.tanh %x", std::tanh, [](double x) { return 1 - (std::tanh(x) * std::tanh(x)); }, 3, 1},
      {"math.erf %x", std::erf, [](double x) { return 2 * bell(x); }, 3},
      {"math.erfc %x", std::erfc, [](double x) { return -2 * bell(x); }, 10},
      {"f8.sigmoid %x", sigmoid, [](double x) { return sigmoid(x) * sigmoid(-x); }, 5, 1},
      {"f8.silu %x", [](double x) { return x * sigmoid(x); },
       [](double x) { return sigmoid(x) * (1 + (x * sigmoid(-x))); }, 5, 4},
      {"f8.gelu %x", [](double x) { return x * cdf(x); },
       [](double x) { return cdf(x) + (x * bell(x / sqrt2) / sqrt2); }, 10, 1},
      {"f8.gelu %x {approximate = \"tanh\"}", [](double x) { return x * sigmoid(cubic(x)); },
       [](double x) { return sigmoid(cubic(x)) * (1 + (cubic(x, 3) * sigmoid(-cubic(x)))); }, 5, 8,
       [](double x) { return 4 * std::max(-cubic(x), 0.0); }}};
}

/// Every bf16, and then f32 values at random: of any size, and of the sizes that models have.
Array samples(unsigned seed = 1) {
  Values values = allValuesOf(DType::BF16);
  std::mt19937 engine(seed);
  std::normal_distribution<float> normal;
  for (int i = 0; i < 20'000; ++i)
    values.insert(values.end(), {std::bit_cast<float>(static_cast<std::uint32_t>(engine())),
                                 normal(engine), normal(engine) * 5, normal(engine) * 40});
  return asMatrix(values, width);
}

/// A result below 2^-119 may come from an intermediate value that a GPU flushes to zero.
double unitsApart(float got, double want, double scale) {
  if (std::isnan(want) || std::isnan(got))
    return std::isnan(want) == std::isnan(got) ? 0 : INFINITY;
  if (got == static_cast<float>(want) || std::max<double>(std::abs(got), std::abs(want)) < 0x1p-119)
    return 0;
  return std::abs(got - want) / std::ldexp(1, std::ilogb(std::max(std::abs(want), scale)) - 23);
}

std::string textFor(const std::string &body) {
  return fmt::format(R"(
    !t = tensor<?x{}xf32>
    func.func @f(%x: !t {{f8.name = "x"}}, %p: !t {{f8.name = "p"}}) -> (!t {{f8.name = "y"}}) {{
      {} : !t
      return %y : !t
    }})",
                     width, body);
}

Arrays stepOn(const std::string &body, const Array &x, const Array &p) {
  return Model(textFor(body)).step({{"x", x}, {"p", p}, {"y.grad", filledArray(x.shape, 1)}});
}

TEST(Functions, ValuesAndGradientsAreWithinTheirStatedErrors) {
  const Array x = samples();
  for (const Function &function : functions()) {
    Arrays got = stepOn("%y = " + function.op, x, x);
    std::pair<double, float> worst, worstSlope;
    for (std::size_t i = 0; i < x.values.size(); ++i) {
      const float at = x.values[i], y = got["y"].values[i];
      const double want = function.value(at);
      EXPECT_TRUE(at != 0 || std::signbit(y) == std::signbit(want)) << function.op << " of " << at;
      const double extra = std::isfinite(at) ? function.extra(at) : 0;
      worst = std::max(worst, {unitsApart(y, want, 0) - extra, at});
      if (std::isfinite(y) && std::isfinite(at) && (at == 0 || std::isnormal(at)))
        worstSlope = std::max(
            worstSlope,
            {unitsApart(got["x.grad"].values[i], function.slope(at), function.slopeTerms), at});
    }
    EXPECT_LE(worst.first, function.error) << function.op << " at " << worst.second;
    EXPECT_LE(worstSlope.first, 6)
        << "the gradient of " << function.op << " at " << worstSlope.second;
    RecordProperty(function.op.substr(0, function.op.find(' ')) +
                       (function.op.ends_with("}") ? "_tanh" : ""),
                   fmt::format("{:.2f}, {:.2f}", worst.first, worstSlope.first));
  }
}

// A GPU takes a faster `exp` for these. A unit of bf16 is 2^16 of f32.
TEST(Functions, ResultsInBf16AreWithinAHundredthOfAUnitOfCorrectRounding) {
  const std::vector<Function> all = functions();
  std::vector<std::string> results, values, types(all.size(), "!t");
  std::string body;
  for (const Function &function : all) {
    const std::string name = fmt::format("y{}", values.size());
    results.push_back(fmt::format("!t {{f8.name = \"{}\"}}", name));
    body += fmt::format("{} = {} : !t\n", values.emplace_back("%" + name), function.op);
  }
  Model model(fmt::format(R"(
    !t = tensor<?x256xbf16>
    func.func @f(%x: !t {{f8.name = "x", f8.frozen}}) -> ({}) {{
      {}
      return {} : {}
    }})",
                          fmt::join(results, ", "), body, fmt::join(values, ", "),
                          fmt::join(types, ", ")));
  const Array x = asMatrix(allValuesOf(DType::BF16), 256);
  const Arrays got = model.infer({{"x", x}});
  for (std::size_t index = 0; index < all.size(); ++index) {
    const Values &y = got.at(fmt::format("y{}", index)).values;
    std::pair<double, float> worst;
    for (std::size_t i = 0; i < y.size(); ++i)
      worst = std::max(worst, {unitsApart(y[i], all[index].value(x.values[i]), 0), x.values[i]});
    EXPECT_LE(worst.first, 0.51 * 0x1p16) << all[index].op << " at " << worst.second;
  }
}

/// The f32 values that lie nearest to multiples of pi / 2, where the reduction cancels most: in
/// each binade, those whose mantissas are denominators of the continued fraction of 2^exponent * 2
/// / pi.
Values nearMultiplesOfHalfPi() {
  Values values;
  for (int exponent = -23; exponent <= 104; ++exponent) {
    const long double unit = std::ldexp(1.0L, exponent);
    // The C library reduces exactly, and a tangent repeats after pi.
    long double fraction =
        std::abs(std::atan(std::tan(2 * unit))) / std::numbers::pi_v<long double>;
    for (long double previous = 0, mantissa = 1; mantissa < 0x1p24L;) {
      for (const long double factor : {1, -1, 2, -2})
        values.push_back(static_cast<float>(mantissa * unit * factor));
      const long double term = std::floor(1 / fraction);
      fraction = (1 / fraction) - term;
      previous = std::exchange(mantissa, (term * mantissa) + previous);
    }
  }
  return values;
}

TEST(Functions, SinesKeepTheirAccuracyNearEveryZero) {
  const Array x = asMatrix(nearMultiplesOfHalfPi(), width);
  ASSERT_THAT(x.values, testing::Contains(0x1.f37c8ap+95F)) << "the nearest of all is missing";
  Arrays sine = stepOn("%y = math.sin %x", x, x), cosine = stepOn("%y = math.cos %x", x, x);
  for (std::size_t i = 0; i < x.values.size(); ++i) {
    const long double at = x.values[i];
    const auto sin = static_cast<double>(std::sin(at)), cos = static_cast<double>(std::cos(at));
    ASSERT_LE(std::max({unitsApart(sine["y"].values[i], sin, 0),
                        unitsApart(sine["x.grad"].values[i], cos, 0),
                        unitsApart(cosine["y"].values[i], cos, 0),
                        unitsApart(cosine["x.grad"].values[i], -sin, 0)}),
              2)
        << "at " << x.values[i];
  }
}

TEST(Functions, PowersFollowC) {
  const Values awkward = {0.0F, -0.0F, 1,    -1,      0.5F,     -0.5F,     2,  -2,
                          3,    -3,    2.5F, 0x1p30F, INFINITY, -INFINITY, NAN};
  Array x = randomArray({40, width}, 1, 3, DType::F32),
        p = randomArray({40, width}, 2, 4, DType::F32);
  for (std::size_t i = 0; i < awkward.size() * awkward.size(); ++i) {
    x.values[i] = awkward[i / awkward.size()];
    p.values[i] = awkward[i % awkward.size()];
  }
  Arrays got = stepOn("%y = math.powf %x, %p", x, p);
  for (std::size_t i = 0; i < x.values.size(); ++i) {
    const double base = x.values[i], power = p.values[i], want = std::pow(base, power);
    const double error = 2 + (std::isnormal(want) ? 3 * std::abs(std::log2(std::abs(want))) : 0);
    ASSERT_LE(unitsApart(got["y"].values[i], want, 0), error) << base << " to the " << power;
    EXPECT_TRUE(want != 0 || std::signbit(got["y"].values[i]) == std::signbit(want))
        << base << " to the " << power;
    if (i < width * 2 || base <= 0)
      continue;
    EXPECT_NEAR(got["x.grad"].values[i] / (power * want / base), 1, 1e-4);
    EXPECT_NEAR(got["p.grad"].values[i] / (want * std::log(base)), 1, 1e-4);
  }
}

TEST(Functions, AConstantSquareIsAProduct) {
  const Array x = randomArray({3, width}, 1, 100, DType::F32);
  Arrays got = stepOn(R"(%two = arith.constant 2.0
                         %twos = f8.broadcast %two, %x : (f64, !t) -> !t
                         %y = math.powf %x, %twos)",
                      x, x);
  for (std::size_t i = 0; i < x.values.size(); ++i) {
    ASSERT_EQ(got["y"].values[i], x.values[i] * x.values[i]);
    ASSERT_EQ(got["x.grad"].values[i], 2 * x.values[i]);
  }
}

TEST(Functions, RoundingToWholeNumbersIsExactAndHasNoGradient) {
  Array x = samples();
  std::ranges::copy(Values{0.5F - 0x1p-25F, 0x1p23F + 1, -0x1p22F - 0.5F}, x.values.rbegin());
  for (const auto &[op, exact] :
       std::map<std::string, float (*)(float)>{{"floor", std::floor},
                                               {"ceil", std::ceil},
                                               {"trunc", std::trunc},
                                               {"round", std::round},
                                               {"roundeven", std::nearbyint}}) {
    Values want = x.values;
    std::ranges::transform(want, want.begin(), exact);
    Arrays got = stepOn("%y = math." + op + " %x", x, x);
    EXPECT_TRUE(sameBits(got["y"].values, want)) << op;
    EXPECT_EQ(amaxReference(got["x.grad"].values), 0) << op;
  }
}

} // namespace
} // namespace f8c::test
