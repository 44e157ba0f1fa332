#include "test/gpu-check/Probes.h"

#include <fmt/format.h>

#include <array>
#include <map>

namespace f8c::test {
namespace {

constexpr cudaDataType e4m3 = CUDA_R_8F_E4M3, e5m2 = CUDA_R_8F_E5M2, bf16 = CUDA_R_16BF;
constexpr cublasLtMatmulMatrixScale_t scalar = CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F,
                                      mx = CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0,
                                      outer = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F,
                                      vector128 = CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F,
                                      square128 = CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F;

/// Adds copies of `base`, one for each of the values of its `field`.
template <typename Field>
void vary(std::vector<Probe> &probes, Probe base, Field Probe::*field,
          std::initializer_list<Field> values) {
  for (const Field value : values) {
    base.*field = value;
    probes.push_back(base);
  }
}

/// Which sizes, types and epilogues the scale modes of `base` take, and where their scales lie.
void addRules(std::vector<Probe> &probes, Probe base) {
  vary(probes, base, &Probe::k, {16, 48, 160, 256, 416});
  vary(probes, base, &Probe::m, {8, 16, 144});
  vary(probes, base, &Probe::n, {1, 4, 8, 144});
  vary(probes, base, &Probe::b, {e5m2});
  vary(probes, base, &Probe::transposesA, {false});
  vary(probes, base, &Probe::fastAccum, {true});
  vary(probes, base, &Probe::accumulates, {true});
  vary(probes, base, &Probe::d, {bf16, CUDA_R_16F});
  base.bias = true;
  vary(probes, base, &Probe::d, {bf16, CUDA_R_32F});
}

/// The results are small enough for a record to hold all of their bits.
void addRounding(std::vector<Probe> &probes, Probe base) {
  base.m = base.n = 16;
  if (base.aMode != mx && base.a != bf16)
    vary(probes, base, &Probe::scales,
         {Probe::Scales::Random, Probe::Scales::HugeA, Probe::Scales::HugeB});
  base.elements = Probe::Elements::Random;
  vary(probes, base, &Probe::k, {32, 128, 512});
  base.fastAccum = true;
  vary(probes, base, &Probe::k, {512});
}

/// Whether a product is rounded before a bias or an earlier result is added to it. Sums of so many
/// integers are exact in any order, but do not all fit bf16.
void addLateAdditions(std::vector<Probe> &probes, Probe base) {
  base.d = bf16;
  base.k = 4096;
  for (const bool bias : {true, false}) {
    base.bias = bias;
    base.accumulates = !bias;
    vary(probes, base, &Probe::n, {1, 2, 7, 128});
    if (base.a != bf16)
      continue;
    vary(probes, base, &Probe::k, {4097, 4098, 4100, 4104});
    vary(probes, base, &Probe::m, {8, 249, 250, 252});
  }
}

/// The algorithms at real sizes, and whether a promise of more alignment changes them.
void addPlans(std::vector<Probe> &probes, Probe base) {
  base.d = bf16;
  base.elements = Probe::Elements::None;
  for (const auto &[m, n, k] :
       {std::array{7168, 16384, 8192}, {14336, 8192, 4096}, {1024, 16, 14336}, {512, 256, 16416}}) {
    std::tie(base.m, base.n, base.k) = std::tie(m, n, k);
    vary(probes, base, &Probe::alignment, {16U, 256U});
  }
}

} // namespace

std::string Probe::name() const {
  static const std::map<cudaDataType, const char *> types = {
      {e4m3, "e4m3"}, {e5m2, "e5m2"}, {bf16, "bf16"}, {CUDA_R_16F, "f16"}, {CUDA_R_32F, "f32"}};
  static const std::map<cublasLtMatmulMatrixScale_t, const char *> modes = {{scalar, "scalar"},
                                                                            {mx, "mx"},
                                                                            {outer, "outer"},
                                                                            {vector128, "1x128"},
                                                                            {square128, "128x128"}};
  constexpr std::array ofElements = {"integers", "random", "planned only"};
  constexpr std::array ofScales = {"", ", random scales", ", huge A scales", ", huge B scales"};
  return fmt::format(
      "{} {} by {} {} to {}, {}x{}x{}, {}{}{}{}{}{}, aligned to {}", types.at(a), modes.at(aMode),
      types.at(b), modes.at(bMode), types.at(d), m, n, k, ofElements.at(static_cast<int>(elements)),
      ofScales.at(static_cast<int>(scales)), transposesA ? "" : ", NN", bias ? ", bias" : "",
      accumulates ? ", beta 1" : "", fastAccum ? ", fast accum" : "", alignment);
}

std::vector<Probe> allProbes() {
  const Probe wide{.a = bf16, .b = bf16};
  std::vector<Probe> probes = {wide,
                               {.a = e5m2},
                               {.a = e5m2, .b = e5m2},
                               {.aMode = square128},
                               {.aMode = outer, .bMode = scalar},
                               {.aMode = vector128, .bMode = square128}};
  addRounding(probes, wide);
  addPlans(probes, wide);
  addLateAdditions(probes, wide);
  addLateAdditions(probes, {});
  for (const Probe &base : {Probe{},
                            {.aMode = outer},
                            {.aMode = vector128},
                            {.aMode = square128, .bMode = vector128},
                            {.aMode = mx}}) {
    addRules(probes, base);
    addRounding(probes, base);
    addPlans(probes, base);
  }
  return probes;
}

} // namespace f8c::test
