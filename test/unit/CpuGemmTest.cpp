/// The CPU's GEMM, whose route depends on the instructions that oneDNN may use.

#include "lib/numerics/Formats.h"
#include "lib/support/Shape.h"
#include "runtime/hal/Backend.h"
#include "runtime/hal/cpu/Matmul.h"
#include "runtime/hal/cpu/TeamPolicy.h"
#include "test/support/Model.h"

#include <omp.h>

#include <cmath>
#include <cstring>
#include <numeric>
#include <random>
#include <set>
#include <thread>

namespace f8c::test {
namespace {

using enum DType;

struct Operand {
  std::vector<std::uint8_t> codes;
  Values inverses;
};

Values multiply(const GemmShape &shape, const Operand &lhs, const Operand &rhs,
                const Device &device = Device::cpu()) {
  const Tensor result(device, shape.result, {shape.m, shape.n});
  const std::size_t bytes = backendOf(device).prepare(shape);
  const runtime::DeviceMemory workspace = backendOf(device).allocate(bytes);
  std::memset(workspace.get(), 0xff, bytes);
  backendOf(device).gemm(shape,
                         {result.view().data, lhs.codes.data(), rhs.codes.data(),
                          lhs.inverses.data(), rhs.inverses.data(), nullptr, workspace.get()},
                         nullptr);
  return result.read();
}

/// A matrix of `rows` in any type, stored by columns if `transposed`. Only float8 has a scale.
Operand operandOf(const Values &values, std::int64_t rows, DType type, bool transposed,
                  float inverse) {
  const std::int64_t k = std::ssize(values) / rows;
  Values stored = values;
  for (std::int64_t i = 0; transposed && i < rows * k; ++i)
    stored[(i % k * rows) + (i / k)] = values[i];
  std::vector<std::uint8_t> codes(values.size() * sizeOf(type));
  if (!isFloat8(type)) {
    narrow(type, stored.data(), codes.data(), stored.size());
    return {codes, {}};
  }
  Values magnitudes(0x7e);
  for (unsigned code = 0; code < magnitudes.size(); ++code)
    magnitudes[code] = decodeReference(type, code);
  std::ranges::transform(stored, codes.begin(), [&](float value) {
    return (std::ranges::lower_bound(magnitudes, std::abs(value)) - magnitudes.begin()) |
           (value < 0 ? 0x80 : 0);
  });
  return {codes, {inverse}};
}

/// The GEMMs of a linear layer of `in` x `out` in float8, bf16 and f32: tokens are the rows of two,
/// and the third sums over them.
std::vector<GemmShape> gemmsOfLinear(std::int64_t tokens, std::int64_t in, std::int64_t out) {
  std::vector<GemmShape> shapes;
  for (const auto &[type, result] :
       {std::pair{F8E4M3FN, BF16}, {F8E4M3FN, F32}, {BF16, BF16}, {F32, F32}}) {
    const bool isWide = type != F8E4M3FN;
    shapes.emplace_back(GemmShape{tokens, out, in, type, type, result}).dynamicM = true;
    shapes.emplace_back(GemmShape{tokens, in, out, type, type, result, false, isWide}).dynamicM =
        true;
    shapes.emplace_back(GemmShape{out, in, tokens, type, type, result, isWide, isWide}).dynamicK =
        true;
  }
  return shapes;
}

Values multiplyValues(const GemmShape &shape, const Values &a, const Values &b,
                      const Device &device) {
  return multiply(shape, operandOf(a, shape.m, shape.lhs, shape.transposedLhs, 8),
                  operandOf(b, shape.n, shape.rhs, shape.transposedRhs, 0.125), device);
}

Device cpuWithThreads(int threads) {
  const int usual = omp_get_max_threads();
  omp_set_num_threads(threads);
  const Device device = Device::cpu();
  omp_set_num_threads(usual);
  return device;
}

std::string spell(const GemmShape &shape) {
  return fmt::format("{} x {} x {} from {} to {}, transposed: {} {}", shape.m, shape.n, shape.k,
                     nameOf(shape.lhs), nameOf(shape.result), shape.transposedLhs,
                     shape.transposedRhs);
}

TEST(CpuGemm, EveryLayoutIsExactAtAnyTokenCount) {
  const Device device = cpuWithThreads(6);
  std::mt19937 random(0); // NOLINT(bugprone-random-generator-seed): tests repeat.
  for (const auto &[tokens, in, out] : std::vector<std::array<std::int64_t, 3>>{
           {1, 1, 1}, {5, 1, 70}, {7, 70, 1}, {17, 33, 65}, {96, 64, 128}, {301, 130, 200}})
    for (const GemmShape &shape : gemmsOfLinear(tokens, in, out)) {
      const std::int64_t k = shape.k;
      Values a(shape.m * k), b(shape.n * k), expected(shape.m * shape.n);
      for (Values *values : {&a, &b})
        std::ranges::generate(*values, [&] { return static_cast<float>(random() % 7) - 3; });
      for (std::int64_t i = 0; i < std::ssize(expected); ++i)
        expected[i] = roundReference(shape.result, std::inner_product(&a[i / shape.n * k],
                                                                      &a[i / shape.n * k] + k,
                                                                      &b[i % shape.n * k], 0.0F));
      EXPECT_TRUE(multiplyValues(shape, a, b, device) == expected) << spell(shape);
    }
}

TEST(CpuGemm, GivesTheSameBitsOnceItCutsTokensIntoBands) {
  for (const int threads : {1, 16}) {
    const Device seasoned = cpuWithThreads(threads);
    for (std::size_t i = 0; i < runtime::cpu::Matmuls::maxUncut; ++i) {
      const GemmShape shape = gemmsOfLinear(257 + static_cast<std::int64_t>(i), 1, 1).front();
      multiplyValues(shape, Values(shape.m), Values(1), seasoned);
    }
    const Device fresh = cpuWithThreads(threads);
    for (const auto &[tokens, in, out] : std::vector<std::array<std::int64_t, 3>>{{17, 33, 65},
                                                                                  {45, 1100, 70},
                                                                                  {311, 130, 200},
                                                                                  {65, 700, 48},
                                                                                  {37, 300, 1},
                                                                                  {40, 20500, 8}})
      for (const GemmShape &shape : gemmsOfLinear(tokens, in, out)) {
        const Values a = unevenArray({shape.m, shape.k}, 0).values,
                     b = randomArray({shape.n, shape.k}, 1).values;
        EXPECT_TRUE(
            sameBits(multiplyValues(shape, a, b, seasoned), multiplyValues(shape, a, b, fresh)))
            << spell(shape);
      }
  }
}

TEST(CpuGemm, ATileOfALargeResultIsRoundedInPlace) {
  GemmShape shape{1100, 1000, 5, BF16, BF16, BF16, true, true};
  shape.dynamicK = true;
  Values a(shape.m * shape.k), b(shape.n * shape.k), expected;
  for (std::int64_t row = 0; row < shape.m; ++row)
    a[row * shape.k] = static_cast<float>(row % 13);
  for (std::int64_t row = 0; row < shape.n; ++row)
    b[row * shape.k] = static_cast<float>(row % 17);
  for (std::int64_t i = 0; i < shape.m * shape.n; ++i)
    expected.push_back(static_cast<float>((i / shape.n % 13) * (i % shape.n % 17)));
  EXPECT_TRUE(multiplyValues(shape, a, b, cpuWithThreads(1)) == expected);
}

TEST(CpuGemm, ThousandsOfTokenCountsShareAFewKernels) {
  runtime::cpu::Matmuls matmuls;
  std::set<std::shared_ptr<const void>> kernels;
  for (std::int64_t tokens = 1; tokens <= 4096; ++tokens)
    for (const auto &plan :
         {matmuls.plan({tokens, 32, 16, F32, F32, false, false, false, false}, true, false),
          matmuls.plan({32, 16, tokens, F32, F32, true, true, false, false}, false, true)})
      kernels.insert(plan.bands.begin(), plan.bands.end());
  EXPECT_LE(kernels.size(), 48 + runtime::cpu::Matmuls::maxUncut);
  EXPECT_EQ(kernels.empty(), !runtime::cpu::uses(dnnl::cpu_isa::avx512_core));
}

TEST(CpuGemm, AModelSaysWhichSizeCountsTokens) {
  const auto counts = std::make_shared<Counts>();
  counts->onGemm = [](const GemmShape &shape, const auto &...) {
    EXPECT_EQ(shape.dynamicM, shape.m == 5) << spell(shape);
    EXPECT_EQ(shape.dynamicK, shape.k == 5) << spell(shape);
  };
  for (const char *recipe : {"tensorwise", "none"})
    Model(compileForDevice(linearText(24, 40, recipe)), Context(watchedDevice(counts)))
        .step(linearInputs(5, 24, 40));
  EXPECT_EQ(counts->gemms, 6);
}

// The sizes include those at which oneDNN shares a sum among threads.
TEST(CpuGemm, GivesTheSameBitsWhenABusyMachineKeepsItFromItsTeam) {
  using runtime::cpu::TeamPolicy;
  for (const int threads : {2, 16})
    std::jthread([&] {
      omp_set_num_threads(threads);
      const Device device = Device::cpu();
      for (const auto &[tokens, in, out] : std::vector<std::array<std::int64_t, 3>>{{256, 200, 70},
                                                                                    {3, 2100, 40},
                                                                                    {1024, 32, 32},
                                                                                    {2048, 32, 32},
                                                                                    {3001, 48, 64},
                                                                                    {8, 20500, 8},
                                                                                    {1, 8192, 128}})
        for (const GemmShape &shape : gemmsOfLinear(tokens, in, out)) {
          const Values a = unevenArray({shape.m, shape.k}, 0).values,
                       b = randomArray({shape.n, shape.k}, 1).values;
          TeamPolicy &policy = TeamPolicy::ofThread();
          policy = {};
          const Values shared = multiplyValues(shape, a, b, device);
          policy.record(1, -std::chrono::hours(1),
                        TeamPolicy::Clock::now() + std::chrono::hours(1));
          EXPECT_TRUE(sameBits(multiplyValues(shape, a, b, device), shared)) << spell(shape);
          EXPECT_EQ(omp_get_max_threads(), threads);
        }
    }).join();
}

TEST(CpuGemm, WidensEveryCodeExactlyOnEitherSide) {
  // Each row has one code among zeros: alone, in a whole vector, or after the last one.
  for (const std::int64_t k : {1, 32, 35}) {
    Operand all{std::vector<std::uint8_t>(256 * k), {0.25}};
    for (unsigned code = 0; code < 256; ++code)
      all.codes[(code * k) + (code % k)] = code;
    const Operand ones{std::vector<std::uint8_t>(k, 0x38), {4}};
    for (const DType type : {F8E4M3FN, F8E5M2})
      for (const DType result : {BF16, F32}) {
        Values expected;
        for (unsigned code = 0; code < 256; ++code)
          expected.push_back(decodeReference(type, code) + 0); // A sum starts at +0.
        Values left = multiply({256, 1, k, type, F8E4M3FN, result}, all, ones);
        Values right = multiply({1, 256, k, F8E4M3FN, type, result}, ones, all);
        left[0x80] = std::abs(left[0x80]), right[0x80] = std::abs(right[0x80]);
        EXPECT_TRUE(sameBits(left, expected)) << k;
        EXPECT_TRUE(sameBits(right, expected)) << k;
      }
  }
}

// Small integers and powers of two add up exactly in any order.
TEST(CpuGemm, EveryGridOfScalesIsExactAtRaggedSizes) {
  const int usual = omp_get_max_threads();
  for (const auto &[m, n, k] : std::vector<std::array<std::int64_t, 3>>{
           {3, 1, 33}, {17, 65, 130}, {130, 200, 257}, {5, 70, 9001}})
    for (const ScaleLayout grid : {ScaleLayout{},
                                   {.rows = 1},
                                   {.rows = 1, .powersOfTwo = true},
                                   {.rows = 1, .depth = 32, .powersOfTwo = true},
                                   {.rows = 128, .depth = 128}}) {
      std::mt19937 random(k);
      auto indexOf = [&](std::int64_t row, std::int64_t column) {
        const std::int64_t down = grid.rows == 0 ? 0 : row / grid.rows;
        return grid.depth == 0 ? down : (down * ceilDiv(k, grid.depth)) + (column / grid.depth);
      };
      auto make = [&](std::int64_t rows) {
        Operand operand{std::vector<std::uint8_t>(rows * k), Values(indexOf(rows - 1, k - 1) + 1)};
        std::ranges::generate(operand.codes,
                              [&] { return std::array{0, 0x38, 0xc0, 0x44, 0xb8}[random() % 5]; });
        std::ranges::generate(operand.inverses, [&] { return 1 << (random() % 3); });
        return operand;
      };
      const Operand lhs = make(m), rhs = make(n);
      auto wide = [&](const Operand &operand) {
        Values values(operand.codes.size());
        for (std::int64_t i = 0; i < std::ssize(values); ++i)
          values[i] =
              decodeReference(F8E4M3FN, operand.codes[i]) * operand.inverses[indexOf(i / k, i % k)];
        return values;
      };
      const Values a = wide(lhs), b = wide(rhs);
      Values expected(m * n);
      for (std::int64_t i = 0; i < m * n; ++i)
        expected[i] = roundReference(
            BF16, std::inner_product(&a[i / n * k], &a[i / n * k] + k, &b[i % n * k], 0.0F));
      // oneDNN splits a long sum among idle threads.
      for (const int threads : {1, 8}) {
        omp_set_num_threads(threads);
        EXPECT_EQ(multiply({.m = m,
                            .n = n,
                            .k = k,
                            .lhs = F8E4M3FN,
                            .rhs = F8E4M3FN,
                            .result = BF16,
                            .lhsScales = grid,
                            .rhsScales = grid},
                           lhs, rhs),
                  expected)
            << fmt::format("{}x{}x{}, blocks of {}x{}, {} threads", m, k, n, grid.rows, grid.depth,
                           threads);
      }
      omp_set_num_threads(usual);
    }
}

TEST(CpuGemm, InverseScalesMayPassTheRangeOfF32Together) {
  auto product = [](std::uint8_t code, float a, float b) {
    return multiply({1, 1, 1, F8E5M2, F8E5M2, BF16}, {{code}, {a}}, {{code}, {b}}).front();
  };
  EXPECT_EQ(product(0x01, 0x1p70, 0x1p80), 0x1p118);
  EXPECT_EQ(product(0x78, 0x1p-70, 0x1p-85), 0x1p-125);
  EXPECT_EQ(product(0x78, 0x1p120, 0x1p-110), 0x1p40);
  EXPECT_EQ(product(0, 0x1.fp127, 0x1.fp127), 0);
  EXPECT_TRUE(std::isnan(product(0x3c, NAN, 1)));
}

TEST(CpuGemm, ARowsScaleDoesNotOverflowItsOperand) {
  const ScaleLayout rows = {.rows = 1, .powersOfTwo = true};
  // 256 is what the largest bf16 rounds to.
  EXPECT_EQ(multiply({.m = 1,
                      .n = 2,
                      .k = 1,
                      .lhs = F8E4M3FN,
                      .rhs = F8E4M3FN,
                      .result = BF16,
                      .lhsScales = rows,
                      .rhsScales = rows},
                     {{0x78}, {0x1p120}}, {{0x38, 0}, {0x1p-10, 1}}),
            (Values{0x1p118, 0}));
}

TEST(CpuGemm, AnyDimensionMayBeAsLongAsTheLimitsAllow) {
  const Device device = Device::cpu();
  constexpr std::int64_t mostFeatures = 1 << 26;
  for (int bits = 23; bits <= 30; ++bits)
    for (const std::int64_t size : {(1 << bits) - 32, 1 << bits})
      for (const auto &[m, n, k] : {std::array<std::int64_t, 3>{size, 64, 64},
                                    {64, std::min(size, mostFeatures), 64},
                                    {64, 64, size}})
        for (const auto &[type, transposedLhs, transposedRhs] : {std::tuple{F8E4M3FN, false, false},
                                                                 {BF16, false, false},
                                                                 {BF16, false, true},
                                                                 {BF16, true, true}})
          for (const DType result : {BF16, F32})
            EXPECT_NO_THROW(backendOf(device).prepare(
                {m, n, k, type, type, result, transposedLhs, transposedRhs}));
}

TEST(CpuGemm, FewerTokensNeedNoMoreWorkspaceOnManyThreads) {
  const int usual = omp_get_max_threads();
  omp_set_num_threads(16);
  const Device device = Device::cpu();
  omp_set_num_threads(usual);
  for (const DType type : {F8E4M3FN, BF16}) {
    const std::size_t reserved = backendOf(device).prepare({128, 2816, 1024, type, type, BF16});
    for (std::int64_t tokens = 2; tokens < 128; tokens += 5)
      EXPECT_LE(backendOf(device).prepare({tokens, 2816, 1024, type, type, BF16}), reserved)
          << tokens;
  }
}

} // namespace
} // namespace f8c::test
