/// How a GEMM's kernel feeds the tensor cores, and where it applies the scales.

#include "test/fake-cuda/cublaslt/Product.h"

#include "lib/support/Shape.h"
#include "test/fake-cuda/cublaslt/Elements.h"
#include "test/fake-cuda/cublaslt/TensorCore.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace f8c::fake {
namespace {

/// The products after which a kernel may move its sum into an f32, and start again from zero.
constexpr std::int64_t promotionDepth = 128;
/// Those that share an MX scale. Every step's depth divides it.
constexpr std::int64_t mxDepth = 32;

/// The scale that is part of an element, as the tensor cores see it.
double innerScale(const Operand &operand, std::int64_t r, std::int64_t l) {
  if (operand.mode != CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0)
    return 1;
  const int code = static_cast<const std::uint8_t *>(operand.scales)[operand.scaleIndex(r, l)];
  return code == 0xff ? NAN : std::ldexp(1.0, code - 127);
}

/// The scale that multiplies a sum.
float outerScale(const Operand &operand, std::int64_t r, std::int64_t l) {
  if (!operand.scales || operand.mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0)
    return 1;
  return static_cast<const float *>(operand.scales)[operand.scaleIndex(r, l)];
}

float smallestNormal(cudaDataType type) {
  if (type == CUDA_R_8F_E4M3)
    return 0x1p-6F;
  return type == CUDA_R_8F_E5M2 || type == CUDA_R_16F ? 0x1p-14F : 0x1p-126F;
}

/// An operand in groups of `width` interleaved rows, padded with zeros to whole groups and steps.
template <typename Real>
class Packed {
public:
  Packed(const Operand &operand, const void *data, std::int64_t depth, std::int64_t width)
      : stride(roundUp(depth, mxDepth)), width(width),
        values(roundUp(operand.outer(), width) * stride), powers(values.size()) {
    const float least = smallestNormal(operand.type);
    const std::int64_t along = operand.isAlongK ? 1 : operand.ld,
                       across = operand.isAlongK ? operand.ld : 1;
    for (std::int64_t r = 0; r < operand.outer(); ++r)
      for (std::int64_t begin = 0, at = indexOf(r, 0); begin < depth; begin += mxDepth) {
        const double scale = innerScale(operand, r, begin);
        for (std::int64_t l = begin; l < std::min(begin + mxDepth, depth); ++l, at += width) {
          const float value = load(operand.type, data, (r * across) + (l * along));
          const float leading = std::bit_cast<float>(std::bit_cast<unsigned>(value) & 0x7f800000);
          const bool isFinite = std::isfinite(value * scale);
          const double power = isFinite && value != 0 ? std::max(leading, least) * scale : 0;
          fitsFloat &= isFinite && TensorCore::fitsFloat(power);
          values[at] = static_cast<Real>(value * scale);
          powers[at] = static_cast<Real>(power);
        }
      }
  }

  /// From element (r, l) on.
  Factors<Real> at(std::int64_t r, std::int64_t l) const {
    return {&values[indexOf(r, l)], &powers[indexOf(r, l)]};
  }

  const std::int64_t stride;
  bool fitsFloat = true;

private:
  std::int64_t indexOf(std::int64_t r, std::int64_t l) const {
    return (((r / width * stride) + l) * width) + (r % width);
  }

  const std::int64_t width;
  std::vector<Real> values, powers;
};

/// A GEMM of f32 operands uses no tensor cores, and rounds each addition to nearest.
template <typename Real>
Sums sumInF32(Factors<Real> rows, Factors<Real> column, std::int64_t count) {
  Sums sums{};
  for (std::int64_t l = 0; l < count; ++l)
#pragma omp simd
    for (int i = 0; i < lanes; ++i)
      sums[i] += static_cast<float>(rows.values[(l * lanes) + i] * column.values[l]);
  return sums;
}

/// Applies the scales of A and B in the order that was recorded on sm_90.
void addScaled(float &total, float sum, const Problem &problem, float ofA, float ofB) {
  if (problem.a.mode == CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F)
    total += sum * ofA * ofB;
  else if (problem.a.mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F &&
           problem.b.mode == problem.a.mode)
    total = std::fma(sum * ofB, ofA, total);
  else
    total = std::fma(sum, ofA * ofB, total);
}

template <typename Real>
std::vector<float> multiply(const Problem &problem, const Packed<Real> &a, const Packed<Real> &b) {
  const TensorCore core(problem.capability, problem.hasFloat8());
  const bool isF32 = problem.a.type == CUDA_R_32F;
  const bool promotes = isF32 || (core.resultBits < 23 && !problem.fastAccum);
  const bool hasBlocks = problem.a.mode >= CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F;
  const std::int64_t k = a.stride, chain = promotes ? promotionDepth : k,
                     block = hasBlocks ? promotionDepth : k;

  std::vector<float> product(problem.m * problem.n);
  for (std::int64_t first = 0; first < problem.m; first += lanes)
    for (std::int64_t begin = 0; begin < k; begin += block) {
      const std::int64_t rows = std::min(lanes, problem.m - first);
      Sums rowScales{};
      for (std::int64_t i = 0; i < rows; ++i)
        rowScales[i] = outerScale(problem.a, first + i, begin);
      for (std::int64_t j = 0; j < problem.n; ++j) {
        Sums promoted{};
        for (std::int64_t l = begin; l < std::min(begin + block, k); l += chain) {
          const std::int64_t count = std::min(chain, k - l);
          const Sums sums = isF32 ? sumInF32(a.at(first, l), b.at(j, l), count)
                                  : core.sum(a.at(first, l), b.at(j, l), count);
          for (int i = 0; i < lanes; ++i)
            promoted[i] += sums[i];
        }
        const float columnScale = outerScale(problem.b, j, begin);
        for (std::int64_t i = 0; i < rows; ++i)
          addScaled(product[(j * problem.m) + first + i], promoted[i], problem, rowScales[i],
                    columnScale);
      }
    }
  return product;
}

} // namespace

std::vector<float> scaledProduct(const Multiplication &call) {
  const Problem &problem = call.problem;
  const Packed<float> a(problem.a, call.a, call.depth, lanes), b(problem.b, call.b, call.depth, 1);
  if (a.fitsFloat && b.fitsFloat)
    return multiply(problem, a, b);
  return multiply<double>(problem, {problem.a, call.a, call.depth, lanes},
                          {problem.b, call.b, call.depth, 1});
}

} // namespace f8c::fake
