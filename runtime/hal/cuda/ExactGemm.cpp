#include "runtime/hal/cuda/ExactGemm.h"

#include "lib/numerics/Formats.h"
#include "lib/support/Shape.h"
#include "lib/target/GemmMethod.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <random>

namespace f8c::runtime::cuda {
namespace {

using Bytes = ExactGemm::Bytes;
using Floats = std::vector<float>;

/// A row of lhs has one nonzero in this many. With scales of up to 2 and 4, a sum is then at most
/// 30 * 8, which leaves 8 each for the bias and for the result's earlier value.
constexpr std::int64_t sparsity = 13;
constexpr int largestAddend = 8;
static_assert(((ExactGemm::maxDepth + sparsity - 1) / sparsity * 8) + (2 * largestAddend) <= 256);

/// For a float8 type the values must be 0, 1 or -1.
Bytes encode(DType type, const Floats &values) {
  Bytes bytes(values.size() * sizeOf(type));
  if (!isFloat8(type)) {
    narrow(type, values.data(), bytes.data(), values.size());
    return bytes;
  }
  const int one = formatOf(type).bias() << formatOf(type).mantissaBits;
  std::ranges::transform(values, bytes.begin(), [&](float value) {
    return static_cast<std::byte>(value == 0 ? 0 : one | (value < 0 ? 0x80 : 0));
  });
  return bytes;
}

/// A matrix of `rows` by `k`, and its scales.
class ExactOperand {
public:
  struct Options {
    DType type;
    std::int64_t rows, k, paddedDepth;
    bool transposed;
    ScaleLayout grid;
    /// One value in this many is 1 or -1, and the others are 0.
    std::int64_t period;
    /// The scales are powers of two, from 1 up to 2 to this power.
    int largestExponent;
  };

  ExactOperand(const Options &options, std::mt19937 &random)
      : options(options), values(options.rows * options.k),
        exponents(blocksDown() * blocksAlong(),
                  isFloat8(options.type) ? options.largestExponent : 0) {
    for (std::int64_t row = 0; row < options.rows; ++row)
      for (std::int64_t along = row % options.period; along < options.k; along += options.period)
        values[(row * options.k) + along] = random() % 2 == 0 ? 1 : -1;
    if (exponents.size() > 1)
      for (int &exponent : exponents)
        exponent = static_cast<int>(random() % (options.largestExponent + 1));
  }

  /// The values times their scales, packed.
  Floats scaled() const {
    const ScaleLayout &grid = options.grid;
    Floats all = values;
    for (std::int64_t row = 0; row < options.rows; ++row)
      for (std::int64_t along = 0; along < options.k; ++along)
        all[(row * options.k) + along] *= scaleOf(grid.rows == 0 ? 0 : row / grid.rows,
                                                  grid.hasBlocks() ? along / grid.depth : 0);
    return all;
  }

  Bytes storedValues() const {
    Floats stored(paddedRows() * options.paddedDepth);
    for (std::int64_t row = 0; row < options.rows; ++row)
      for (std::int64_t along = 0; along < options.k; ++along)
        stored[options.transposed ? (along * options.rows) + row
                                  : (row * options.paddedDepth) + along] =
            values[(row * options.k) + along];
    return encode(options.type, stored);
  }

  Bytes storedScales() const {
    if (!isFloat8(options.type))
      return {};
    return options.grid.tiled ? tiledScales() : stridedScales();
  }

private:
  std::int64_t paddedRows() const { return roundUp(options.rows, gpuBlockPadding); }
  std::int64_t blocksDown() const {
    return options.grid.rows == 0 ? 1 : ceilDiv(options.rows, options.grid.rows);
  }
  std::int64_t blocksAlong() const {
    return options.grid.hasBlocks() ? ceilDiv(options.k, options.grid.depth) : 1;
  }
  int exponentOf(std::int64_t down, std::int64_t along) const {
    return exponents[(down * blocksAlong()) + along];
  }
  float scaleOf(std::int64_t down, std::int64_t along) const {
    return static_cast<float>(1 << exponentOf(down, along));
  }

  /// The padding between the scales is NaN, so a library that reads it gives a wrong result.
  Bytes stridedScales() const {
    const auto [rowStride, depthStride] = options.grid.stridesFor(options.rows, options.k);
    Floats stored((paddedRows() * rowStride) + (blocksAlong() * depthStride) + 4, NAN);
    for (std::int64_t down = 0; down < blocksDown(); ++down)
      for (std::int64_t along = 0; along < blocksAlong(); ++along)
        stored[(down * rowStride) + (along * depthStride)] = scaleOf(down, along);
    return encode(DType::F32, stored);
  }

  Bytes tiledScales() const {
    Bytes stored(MxTiles::bytesFor(options.rows, options.k));
    for (std::int64_t row = 0; row < blocksDown(); ++row)
      for (std::int64_t block = 0; block < blocksAlong(); ++block)
        stored[MxTiles::offsetOf(row, block * options.grid.depth, options.k)] =
            static_cast<std::byte>(127 + exponentOf(row, block));
    return stored;
  }

  Options options;
  Floats values;
  std::vector<int> exponents;
};

Floats smallIntegers(std::int64_t count, std::mt19937 &random) {
  Floats values(count);
  for (float &value : values)
    value = static_cast<float>(random() % largestAddend) + 1;
  return values;
}

} // namespace

ExactGemm::ExactGemm(const GemmShape &shape, std::int64_t paddedDepth)
    : resultType(shape.result), product(shape.m * shape.n) {
  // NOLINTNEXTLINE(bugprone-random-generator-seed): every run must get the same operands.
  std::mt19937 random;
  const ExactOperand left({.type = shape.lhs,
                           .rows = shape.m,
                           .k = shape.k,
                           .paddedDepth = paddedDepth,
                           .transposed = shape.transposedLhs,
                           .grid = shape.lhsScales,
                           .period = sparsity,
                           .largestExponent = 1},
                          random);
  const ExactOperand right({.type = shape.rhs,
                            .rows = shape.n,
                            .k = shape.k,
                            .paddedDepth = paddedDepth,
                            .transposed = shape.transposedRhs,
                            .grid = shape.rhsScales,
                            .period = 1,
                            .largestExponent = 2},
                           random);
  lhs = left.storedValues();
  rhs = right.storedValues();
  lhsInverse = left.storedScales();
  rhsInverse = right.storedScales();
  priorValues = smallIntegers(shape.m * shape.n, random);
  prior = encode(resultType, priorValues);
  const Floats addends = shape.bias ? smallIntegers(shape.n, random) : Floats(shape.n);
  if (shape.bias)
    bias = encode(resultType, addends);

  const Floats a = left.scaled(), b = right.scaled();
  for (std::int64_t row = 0; row < shape.m; ++row)
    for (std::int64_t column = 0; column < shape.n; ++column) {
      float sum = addends[column];
      for (std::int64_t along = row % sparsity; along < shape.k; along += sparsity)
        sum += a[(row * shape.k) + along] * b[(column * shape.k) + along];
      product[(row * shape.n) + column] = sum;
    }
}

std::optional<std::string> ExactGemm::compare(const Bytes &result, bool accumulated) const {
  Floats got(product.size());
  widen(resultType, result.data(), got.data(), got.size());
  for (std::size_t i = 0; i < got.size(); ++i)
    if (const float wanted = product[i] + (accumulated ? priorValues[i] : 0); got[i] != wanted)
      return fmt::format("element {} is {} instead of {}", i, got[i], wanted);
  return std::nullopt;
}

} // namespace f8c::runtime::cuda
