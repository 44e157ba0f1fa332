/// Steps at sizes where cuBLASLt splits k or takes clusters, and where a kernel's blocks fill the
/// GPU many times over. Those sizes need F8C_TEST_LARGE=1. Without it the same checks run small.

#include "compiler/driver/Compile.h"
#include "lib/support/Config.h"
#include "test/support/Blocks.h"
#include "test/support/Model.h"

#include <fmt/ranges.h>

#include <bit>
#include <random>

namespace f8c::test {
namespace {

bool runsLarge() { return std::getenv("F8C_TEST_LARGE") != nullptr; }

/// Indices fall into classes, so that a whole product follows from a small table of sums. Index 0
/// is alone in class 0.
constexpr std::int64_t classCount = 62;
std::int64_t classOf(std::int64_t index) { return index == 0 ? 0 : 1 + (index % (classCount - 1)); }

/// A matrix that every recipe casts without rounding, and whose products are sums of integers
/// that stay within the 14 bits which float8 tensor cores keep.
///
/// Element (i, j) is a seeded -1, 0 or 1 for the classes of i and j, times a factor for its row and
/// one for its column. The factors are 1, 2 or 4 with either sign, and make neighbouring rows and
/// blocks differ in their scales. Element (0, 0) is the amax, and is 7 times a power of two as the
/// largest float8 values are, so a scale for the whole tensor is a power of two too.
struct ExactMatrix {
  ExactMatrix(std::int64_t rows, std::int64_t columns, unsigned seed) {
    std::mt19937 engine(seed);
    for (auto &row : table)
      std::ranges::generate(row, [&] { return static_cast<float>(engine() % 3) - 1; });
    table[0][0] = 7;
    auto factors = [&](std::int64_t count) {
      Values drawn = {4};
      for (unsigned ofBlock = 0; std::ssize(drawn) < count;) {
        ofBlock = drawn.size() % 128 == 0 ? engine() % 2 : ofBlock;
        const auto size = static_cast<float>(1U << (ofBlock + (engine() % 2)));
        drawn.push_back(engine() % 2 == 0 ? size : -size);
      }
      return drawn;
    };
    rowFactors = factors(rows);
    columnFactors = factors(columns);
  }

  ExactMatrix transposed() const {
    ExactMatrix other = *this;
    std::swap(other.rowFactors, other.columnFactors);
    for (std::int64_t i = 0; i < classCount; ++i)
      for (std::int64_t j = 0; j < classCount; ++j)
        other.table[i][j] = table[j][i];
    return other;
  }

  /// `this * other^T`, which has the same form.
  ExactMatrix timesTransposed(const ExactMatrix &other) const {
    std::array<float, classCount> weights{};
    for (std::int64_t l = 0; l < std::ssize(columnFactors); ++l)
      weights[classOf(l)] += columnFactors[l] * other.columnFactors[l];
    ExactMatrix product = *this;
    product.columnFactors = other.rowFactors;
    for (std::int64_t i = 0; i < classCount; ++i)
      for (std::int64_t j = 0; j < classCount; ++j) {
        product.table[i][j] = 0;
        for (std::int64_t l = 0; l < classCount; ++l)
          product.table[i][j] += table[i][l] * other.table[j][l] * weights[l];
      }
    return product;
  }

  /// With `bias` added to each row, rounded once to bf16.
  Array toArray(const Values &bias = {}) const {
    Array array = filledArray({std::ssize(rowFactors), std::ssize(columnFactors)}, 0);
    auto out = array.values.begin();
    for (std::int64_t i = 0; i < array.shape[0]; ++i)
      for (std::int64_t j = 0; j < array.shape[1]; ++j) {
        const float value = (table[classOf(i)][classOf(j)] * rowFactors[i] * columnFactors[j]) +
                            (bias.empty() ? 0 : bias[j]);
        // `roundReference` is a search, and too slow for this many.
        const auto bits = std::bit_cast<std::uint32_t>(value);
        *out++ = std::bit_cast<float>((bits + 0x7fff + ((bits >> 16) & 1)) & 0xffff0000);
      }
    return array;
  }

  std::array<std::array<float, classCount>, classCount> table{};
  Values rowFactors, columnFactors;
};

/// Zeros of either sign are equal.
void expectEqualMatrices(const char *name, const Array &got, const Array &want) {
  ASSERT_EQ(got.shape, want.shape) << name;
  const auto at = std::ranges::mismatch(got.values, want.values).in1 - got.values.begin();
  EXPECT_EQ(at, want.shape.elements())
      << fmt::format("{}[{}, {}] is {} instead of {}", name, at / want.shape[1], at % want.shape[1],
                     got.values[at], want.values[at]);
}

/// The tokens, and the features into the layer and out of it.
using LinearSize = std::array<std::int64_t, 3>;

std::vector<LinearSize> linearSizes() {
  if (!runsLarge())
    return {{1100, 160, 160}};
  // Llama 8B's widest weight, a ragged count of tokens on it, and then small results over a long k:
  // in the forward pass, and in the weight's gradient with a k that few splits divide.
  return {{8192, 4096, 14336}, {2051, 4096, 14336}, {16, 14336, 1024}, {16400, 512, 256}};
}

class LargeLinear : public testing::TestWithParam<std::tuple<std::string, LinearSize>> {};

TEST_P(LargeLinear, GivesEveryElementOfTheExactProducts) {
  const auto [m, k, n] = std::get<LinearSize>(GetParam());
  const ExactMatrix x(m, k, 1), w(n, k, 2), dy(m, n, 3);
  const Array bias{{n}, ExactMatrix(1, n, 4).toArray().values};
  Model model(linearText(k, n, std::get<std::string>(GetParam())));
  const Arrays out =
      model.step({{"x", x.toArray()}, {"w", w.toArray()}, {"b", bias}, {"y.grad", dy.toArray()}});
  expectEqualMatrices("y", out.at("y"), x.timesTransposed(w).toArray(bias.values));
  expectEqualMatrices("x.grad", out.at("x.grad"), dy.timesTransposed(w.transposed()).toArray());
  expectEqualMatrices("w.grad", out.at("w.grad"),
                      dy.transposed().timesTransposed(x.transposed()).toArray());
}

INSTANTIATE_TEST_SUITE_P(Large, LargeLinear,
                         testing::Combine(testing::Values("tensorwise", "delayed", "rowwise",
                                                          "rowwise_with_gw_hp", "blockwise",
                                                          "mxfp8", "none"),
                                          testing::ValuesIn(linearSizes())),
                         [](const auto &info) {
                           return fmt::format("{}_{}", std::get<0>(info.param),
                                              fmt::join(std::get<1>(info.param), "x"));
                         });

/// Inputs for a block of `tokens`. They repeat after a prime number of elements, since drawing each
/// would take longer than the rest of the test.
Arrays periodicInputs(const Module &module, std::int64_t tokens) {
  Arrays inputs;
  auto add = [&](const std::string &name, const Shape &shape, float spread) {
    const Values period = randomArray({10007}, inputs.size(), spread).values;
    Values &values = (inputs[name] = filledArray(shape, 0)).values;
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = period[i % period.size()];
  };
  for (const char *name : {"x", "y.grad"})
    add(name, {tokens, module.arguments().front().shape[1]}, 1);
  for (const TensorInfo &info : module.parameters())
    add(info.name, info.shape, info.shape.rank() == 2 ? 1.0F / 64 : 1);
  return inputs;
}

/// A recipe, and a tiling other than the default.
using TilingCase = std::pair<std::string, int>;

std::vector<TilingCase> tilingCases() {
  if (!runsLarge())
    return {{"delayed", 1}};
  std::vector<TilingCase> cases;
  for (const char *recipe : {"tensorwise", "delayed", "rowwise", "blockwise"})
    for (int tiling = 1; tiling < compiler::countTilings(F8C_CUDA ? "sm_90" : "cpu"); ++tiling)
      cases.emplace_back(recipe, tiling);
  return cases;
}

class LargeBlock : public testing::TestWithParam<TilingCase> {};

// Casts that guess or remember their scales take other kernels from the second step on.
TEST_P(LargeBlock, HasTheSameBitsUnderEachTiling) {
  const std::string target = testDevice().target();
  const auto &[recipe, tiling] = GetParam();
  if (tiling >= compiler::countTilings(target))
    GTEST_SKIP() << target << " has no such tiling";
  const std::string text =
      runsLarge() ? blockText(Block::Llama, 4096, 14336) : blockText(Block::Llama, 48, 80);
  Model usual(text, {.recipe = recipe});
  Model other(compiler::compileTiled({text}, {target}, {.recipe = recipe},
                                     [chosen = tiling](const std::string &) { return chosen; }));
  const Arrays inputs = periodicInputs(usual.module, runsLarge() ? 2083 : 35);
  for (int step = 0; step < 2; ++step) {
    const Arrays expected = usual.step(inputs);
    EXPECT_TRUE(std::isnormal(amaxReference(expected.at("x.grad").values)));
    EXPECT_TRUE(sameBits(other.step(inputs), expected)) << "step " << step;
  }
}

INSTANTIATE_TEST_SUITE_P(Large, LargeBlock, testing::ValuesIn(tilingCases()), [](const auto &info) {
  return fmt::format("{}_{}", info.param.first, info.param.second);
});

} // namespace
} // namespace f8c::test
