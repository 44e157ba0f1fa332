#include "test/fake-cuda/cublaslt/Multiply.h"

#include "lib/support/Shape.h"
#include "test/fake-cuda/cublaslt/Elements.h"
#include "test/fake-cuda/cublaslt/Product.h"
#include "test/fake-cuda/driver/AddressSpace.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace f8c::fake {
namespace {

/// The only NaN that a GPU's arithmetic produces.
constexpr float gpuNan = std::bit_cast<float>(0x7fffffff);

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

  const std::vector<float> product = scaledProduct(*this);
  // An H200's float8 kernels round the product to D's type before they add it to D.
  const bool roundsBeforeAdding = bytesOf(problem.a.type) == 1 && addend == 1 && c == d;
  float amax = 0;
  for (std::int64_t j = 0; j < problem.n; ++j)
    for (std::int64_t i = 0; i < problem.m; ++i) {
      const std::int64_t at = (j * problem.d.ld) + i;
      float value = factor * product[(j * problem.m) + i];
      const float old = addend != 0 ? load(problem.c.type, c, (j * problem.c.ld) + i) : 0;
      if (roundsBeforeAdding) {
        store(problem.d.type, d, at, value);
        value = load(problem.d.type, d, at);
      }
      if (addend != 0)
        value += addend * old;
      if (problem.bias)
        value += load(problem.biasType, problem.bias, i);
      amax = std::max(amax, std::abs(value));
      store(problem.d.type, d, at, std::isnan(value) ? gpuNan : value * resultScale);
    }
  if (problem.resultAmax)
    *problem.resultAmax = amax;
}

} // namespace f8c::fake
