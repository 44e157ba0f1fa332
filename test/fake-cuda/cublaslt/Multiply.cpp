#include "test/fake-cuda/cublaslt/Multiply.h"

#include "lib/Shape.h"
#include "test/fake-cuda/device/Abi.h"
#include "test/fake-cuda/driver/AddressSpace.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>
#include <vector>

namespace f8c::fake {
namespace {

/// The depth of one tensor-core instruction, and that after which its sum is moved to an f32.
constexpr std::int64_t instructionDepth = 32, promotionDepth = 128;

Format formatOf(cudaDataType type) {
  if (isFloat8(type))
    return type == CUDA_R_8F_E4M3 ? Format::E4M3 : Format::E5M2;
  return type == CUDA_R_16F ? Format::F16 : Format::BF16;
}

float load(cudaDataType type, const void *from, std::int64_t index) {
  if (type == CUDA_R_32F)
    return static_cast<const float *>(from)[index];
  return widen(formatOf(type), isFloat8(type) ? static_cast<const std::uint8_t *>(from)[index]
                                              : static_cast<const std::uint16_t *>(from)[index]);
}

void store(cudaDataType type, void *to, std::int64_t index, float value) {
  if (type == CUDA_R_32F)
    static_cast<float *>(to)[index] = value;
  else if (isFloat8(type))
    static_cast<std::uint8_t *>(to)[index] = narrow(formatOf(type), value);
  else
    static_cast<std::uint16_t *>(to)[index] = narrow(formatOf(type), value);
}

float scaleOf(const Operand &operand, std::int64_t r, std::int64_t l) {
  if (!operand.scales)
    return 1;
  if (operand.mode != CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0)
    return load(CUDA_R_32F, operand.scales, operand.scaleIndex(r, l));
  const int code = static_cast<const std::uint8_t *>(operand.scales)[operand.scaleIndex(r, l)];
  return code == 0xff ? NAN : std::ldexp(1.0F, code - 127);
}

/// How far along k one scale lasts.
std::int64_t scaleDepth(const Operand &operand) {
  if (operand.mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0)
    return 32;
  return operand.mode >= CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F ? 128 : operand.inner();
}

/// The manual asks for zeros in what is unused of MX's tiles, and does not say what happens
/// otherwise. Rows that only pad the operand may have any scale.
bool hasDirtyTiles(const Operand &operand) {
  if (operand.mode != CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0)
    return false;
  for (std::int64_t r = 0; r < roundUp(operand.outer(), 128); ++r)
    for (std::int64_t l = 0; l < roundUp(operand.inner(), 128); l += 32)
      if ((r >= operand.outer() || l >= operand.inner()) &&
          static_cast<const std::uint8_t *>(operand.scales)[operand.scaleIndex(r, l)] != 0)
        return true;
  return false;
}

/// Filling 32 MiB takes far longer than most tests' GEMMs. A buffer that overlaps the workspace by
/// mistake most likely lies at one end, so the middle gets only a part of each page.
void dirty(std::span<char> workspace) {
  constexpr std::size_t page = 4096, part = 64, edge = 1 << 20;
  for (std::size_t at = 0; at < workspace.size(); at += page) {
    const std::size_t left = workspace.size() - at;
    std::fill_n(&workspace[at], std::min(left, at < edge || left <= edge ? page : part),
                static_cast<char>(AddressSpace::poison));
  }
}

/// With element (r, l) at `l * outer + r`.
std::vector<float> widenAll(const Operand &operand, const void *from) {
  std::vector<float> values(operand.outer() * operand.inner());
  for (std::int64_t r = 0; r < operand.outer(); ++r)
    for (std::int64_t l = 0; l < operand.inner(); ++l)
      values[(l * operand.outer()) + r] =
          load(operand.type, from, operand.isAlongK ? (r * operand.ld) + l : (l * operand.ld) + r);
  return values;
}

/// Computes the columns of the scaled product, one at a time.
class Product {
public:
  explicit Product(const Multiplication &call)
      : problem(call.problem), depth(call.depth), a(widenAll(problem.a, call.a)),
        b(widenAll(problem.b, call.b)) {}

  std::vector<float> column(std::int64_t j) const {
    std::vector<float> totals(problem.m);
    for (std::int64_t begin = 0, step = scaleDepth(problem.a); begin < depth; begin += step) {
      const std::vector<float> sums = sum(j, begin, std::min(begin + step, depth));
      for (std::int64_t i = 0; i < problem.m; ++i)
        totals[i] += sums[i] * (scaleOf(problem.a, i, begin) * scaleOf(problem.b, j, begin));
    }
    return totals;
  }

private:
  /// The truncation is a model, not NVIDIA's arithmetic. It keeps tests from counting on more bits
  /// than a GPU has.
  std::vector<float> sum(std::int64_t j, std::int64_t begin, std::int64_t end) const {
    const std::int64_t m = problem.m;
    const unsigned kept = problem.truncatesSums() ? ~0U << 10 : ~0U;
    std::vector<float> promoted(m), running(m);
    for (std::int64_t l = begin; l < end; ++l) {
      const float factor = b[(l * problem.n) + j], *row = &a[l * m];
      for (std::int64_t i = 0; i < m; ++i)
        running[i] += row[i] * factor;
      const bool isLast = l + 1 == end;
      if (isLast || (l + 1) % instructionDepth == 0)
        for (float &value : running)
          value = std::bit_cast<float>(std::bit_cast<unsigned>(value) & kept);
      if (isLast || ((l + 1) % promotionDepth == 0 && !problem.fastAccum))
        for (std::int64_t i = 0; i < m; ++i)
          promoted[i] += std::exchange(running[i], 0.0F);
    }
    return promoted;
  }

  const Problem &problem;
  const std::int64_t depth;
  const std::vector<float> a, b;
};

} // namespace

void Multiplication::run(int device) const {
  auto check = [&](const void *start, std::size_t bytes, const char *what) {
    if (start && bytes > 0)
      AddressSpace::get().open(start, bytes, device, what);
  };
  auto read = [&](const float *scalar, float absent) {
    check(scalar, sizeof(float), "a GEMM's scalar");
    return scalar ? *scalar : absent;
  };
  const float factor = read(alphaOnDevice, alpha), addend = read(betaOnDevice, beta);
  const float resultScale = read(problem.resultScale, 1);
  check(a, problem.a.bytes(), "a GEMM's A");
  check(b, problem.b.bytes(), "a GEMM's B");
  check(addend != 0 ? c : nullptr, problem.c.bytes(), "a GEMM's C");
  check(d, problem.d.bytes(), "a GEMM's D");
  check(problem.a.scales, problem.a.scaleBytes(), "the scale of a GEMM's A");
  check(problem.b.scales, problem.b.scaleBytes(), "the scale of a GEMM's B");
  check(problem.bias, problem.m * bytesOf(problem.biasType), "a GEMM's bias");
  check(problem.resultAmax, sizeof(float), "a GEMM's amax");
  check(workspace.data(), workspace.size(), "a GEMM's workspace");

  // The library may write anywhere in its workspace, and anywhere in D before it has read A and B.
  dirty(workspace);
  for (std::int64_t j = 0; j < problem.n && (addend == 0 || c != d); ++j)
    for (std::int64_t i = 0; i < problem.m; ++i)
      store(problem.d.type, d, (j * problem.d.ld) + i, NAN);

  if (hasDirtyTiles(problem.a) || hasDirtyTiles(problem.b))
    return; // It leaves NaN.

  const Product product(*this);
  float amax = 0;
  for (std::int64_t j = 0; j < problem.n; ++j) {
    const std::vector<float> column = product.column(j);
    for (std::int64_t i = 0; i < problem.m; ++i) {
      float value = factor * column[i];
      if (addend != 0)
        value += addend * load(problem.c.type, c, (j * problem.c.ld) + i);
      if (problem.bias)
        value += load(problem.biasType, problem.bias, i);
      amax = std::max(amax, std::abs(value));
      store(problem.d.type, d, (j * problem.d.ld) + i, value * resultScale);
    }
  }
  if (problem.resultAmax)
    *problem.resultAmax = amax;
}

} // namespace f8c::fake
