#include "test/gpu-check/ProbeOperands.h"

#include "lib/support/Shape.h"

#include <cuda_fp8.h>

#include <cmath>
#include <random>

namespace f8c::test {
namespace {

/// The standard fixes this engine's numbers, but not those of any distribution.
using Engine = std::mt19937;

template <typename T>
void append(std::string &bytes, T value) {
  bytes.append(reinterpret_cast<const char *>(&value), sizeof value);
}

float pick(Engine &engine, int least, int most) {
  return static_cast<float>(least + static_cast<int>(engine() % (most - least + 1)));
}

std::string drawElements(Engine &engine, cudaDataType type, int count, Probe::Elements kind) {
  std::string bytes;
  for (int i = 0; i < count; ++i) {
    float value = pick(engine, -2, 2);
    if (kind == Probe::Elements::Random) {
      value = pick(engine, -255, 255);
      value *= std::exp2(pick(engine, -7, 0));
    }
    if (type == CUDA_R_32F)
      append(bytes, value);
    else if (type == CUDA_R_16BF)
      append(bytes, __nv_bfloat16(value));
    else if (type == CUDA_R_16F)
      append(bytes, __half(value));
    else
      append(bytes, __nv_cvt_float_to_fp8(value, __NV_SATFINITE,
                                          type == CUDA_R_8F_E4M3 ? __NV_E4M3 : __NV_E5M2));
  }
  return bytes;
}

/// Exponents in tiles of 128 rows by 4 blocks, which are filled up with zeros.
std::string drawMxScales(Engine &engine, std::int64_t rows, std::int64_t k) {
  const std::int64_t tilesAcross = ceilDiv(k, 128);
  std::string bytes(ceilDiv(rows, 128) * tilesAcross * 512, 0);
  for (std::int64_t row = 0; row < rows; ++row)
    for (std::int64_t block = 0; block < ceilDiv(k, 32); ++block)
      bytes[(((row / 128 * tilesAcross) + (block / 4)) * 512) + (row % 32 * 16) +
            (row % 128 / 32 * 4) + (block % 4)] = static_cast<char>(126 + (engine() % 3));
  return bytes;
}

/// As many as any other mode could read. `extreme` is the value of the huge or tiny ones.
std::string drawScales(Engine &engine, std::int64_t rows, std::int64_t k, Probe::Scales kind,
                       float extreme) {
  std::string bytes;
  for (std::int64_t i = 0; i < roundUp(rows, 128) * roundUp(ceilDiv(k, 128), 4); ++i)
    if (kind == Probe::Scales::PowersOfTwo)
      append(bytes, std::exp2(pick(engine, -1, 1)));
    else
      append(bytes,
             kind == Probe::Scales::Random ? pick(engine, 1 << 22, 1 << 23) * 0x1p-22F : extreme);
  return bytes;
}

} // namespace

ProbeOperands::ProbeOperands(const Probe &probe) {
  Engine engine(1); // NOLINT(bugprone-random-generator-seed): every run must draw the same.
  auto scales = [&](cublasLtMatmulMatrixScale_t mode, int rows, Probe::Scales huge) {
    return mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0
               ? drawMxScales(engine, rows, probe.k)
               : drawScales(engine, rows, probe.k, probe.scales,
                            probe.scales == huge ? 0x1p125F : 0x1p-125F);
  };
  a = drawElements(engine, probe.a, probe.m * probe.k, probe.elements);
  b = drawElements(engine, probe.b, probe.n * probe.k, probe.elements);
  aScales = scales(probe.aMode, probe.m, Probe::Scales::HugeA);
  bScales = scales(probe.bMode, probe.n, Probe::Scales::HugeB);
  bias = drawElements(engine, CUDA_R_16BF, probe.m, Probe::Elements::Integers);
  d = drawElements(engine, probe.d, probe.m * probe.n, Probe::Elements::Integers);
}

} // namespace f8c::test
