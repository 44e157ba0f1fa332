#include "test/fake-cuda/tests/Fixture.h"

#include <cublasLt.h>
#include <cuda_fp8.h>

#include <bit>

namespace f8c::test {
namespace {

constexpr cudaDataType e4m3 = CUDA_R_8F_E4M3, e5m2 = CUDA_R_8F_E5M2;
constexpr cublasLtMatmulMatrixScale_t scalar = CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F,
                                      mx = CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0,
                                      outer = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F,
                                      vector128 = CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F,
                                      square128 = CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F;

/// Small enough for every sum to be exact on any GPU.
int elementOfA(int i, int l) { return ((i * 5) + (l * 3) + (l / 32)) % 4; }
int elementOfB(int j, int l) { return (((j * 3) + (l * 7) + (l / 5)) % 3) - 1; }

struct Call {
  int m = 208, n = 24, k = 256;
  cudaDataType a = e4m3, b = e5m2, d = CUDA_R_32F;
  cublasOperation_t transA = CUBLAS_OP_T;
  cublasLtMatmulMatrixScale_t aMode = scalar, bMode = scalar;
  CUdeviceptr aScale = 0, bScale = 0, bias = 0, amax = 0;
  float beta = 0;
  int aOffset = 0;
  /// If set, the call is only planned, for matrices with this alignment.
  std::uint32_t plannedAlignment = 0;
};

class Gemms : public Fixture {
protected:
  Gemms() { EXPECT_EQ(cublasLtCreate(&handle), CUBLAS_STATUS_SUCCESS); }
  ~Gemms() override { cublasLtDestroy(handle); }

  /// Whether the library takes the call. `result` is both C and D, and starts as ones.
  bool run(const Call &call) {
    cublasLtMatmulDesc_t operation = nullptr;
    cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    const Handle<cublasLtMatmulDesc_t> owner(operation, cublasLtMatmulDescDestroy);
    auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
      EXPECT_EQ(cublasLtMatmulDescSetAttribute(operation, attribute, &value, sizeof value), 0);
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, call.transA);
    set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, call.aMode);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, call.bMode);
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, call.aScale);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, call.bScale);
    set(CUBLASLT_MATMUL_DESC_AMAX_D_POINTER, call.amax);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, call.bias);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE,
        call.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT);

    const auto a = call.transA == CUBLAS_OP_T ? layout(call.a, call.k, call.m)
                                              : layout(call.a, call.m, call.k);
    const auto b = layout(call.b, call.k, call.n), d = layout(call.d, call.m, call.n);
    if (call.plannedAlignment != 0)
      return plan(operation, {a.get(), b.get(), d.get()}, call.plannedAlignment);
    result = upload(std::vector<float>(call.m * call.n, 1));
    auto *out = std::bit_cast<void *>(result);
    const float alpha = 1;
    return cublasLtMatmul(handle, operation, &alpha,
                          matrix(call.a, call.m, call.k, elementOfA) + call.aOffset, a.get(),
                          matrix(call.b, call.n, call.k, elementOfB), b.get(), &call.beta, out,
                          d.get(), out, d.get(), nullptr, workspace, workspaceBytes,
                          nullptr) == CUBLAS_STATUS_SUCCESS;
  }

  /// `factor(i, j, l)` scales one term of the sum, and `addend(i)` is added to it.
  void expectProduct(
      const Call &call, const std::function<float(int, int, int)> &factor,
      const std::function<float(int)> &addend = [](int) { return 0; }) {
    ASSERT_TRUE(run(call));
    const std::vector<float> got = download<float>(result, call.m * call.n);
    for (int j = 0; j < call.n; ++j)
      for (int i = 0; i < call.m; ++i) {
        float sum = addend(i);
        for (int l = 0; l < call.k; ++l)
          sum += static_cast<float>(elementOfA(i, l) * elementOfB(j, l)) * factor(i, j, l);
        ASSERT_EQ(got[(j * call.m) + i], sum) << "row " << i << ", column " << j;
      }
  }

  bool hasHopperModes() { return capability() == 90 && cublasLtGetVersion() >= 120900; }

  /// Scales of 1, but for a 2 at `index`.
  CUdeviceptr doubling(int index, int count = 1024) {
    std::vector<float> scales(count, 1);
    scales.at(index) = 2;
    return upload(scales);
  }

  /// That of the last call.
  CUdeviceptr result = 0;
  /// The id, tile and split of the algorithm that the last planned call was offered first.
  std::array<std::int32_t, 3> offered = {};

private:
  bool plan(cublasLtMatmulDesc_t operation, std::array<cublasLtMatrixLayout_t, 3> layouts,
            std::uint32_t alignment) {
    cublasLtMatmulPreference_t preference = nullptr;
    cublasLtMatmulPreferenceCreate(&preference);
    const Handle<cublasLtMatmulPreference_t> owner(preference, cublasLtMatmulPreferenceDestroy);
    auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      EXPECT_EQ(cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof value),
                0);
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{workspaceBytes});
    for (const auto matrix :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
      prefer(matrix, alignment);
    cublasLtMatmulHeuristicResult_t best{};
    int count = 0;
    const auto [a, b, d] = layouts;
    if (cublasLtMatmulAlgoGetHeuristic(handle, operation, a, b, d, d, preference, 1, &best,
                                       &count) != CUBLAS_STATUS_SUCCESS ||
        count == 0)
      return false;
    std::size_t at = 0, written = 0;
    for (const auto attribute :
         {CUBLASLT_ALGO_CONFIG_ID, CUBLASLT_ALGO_CONFIG_TILE_ID, CUBLASLT_ALGO_CONFIG_SPLITK_NUM})
      EXPECT_EQ(cublasLtMatmulAlgoConfigGetAttribute(&best.algo, attribute, &offered.at(at++),
                                                     sizeof(std::int32_t), &written),
                0);
    return true;
  }

  static Handle<cublasLtMatrixLayout_t> layout(cudaDataType type, int rows, int columns) {
    cublasLtMatrixLayout_t created = nullptr;
    const int ld = rows;
    EXPECT_EQ(cublasLtMatrixLayoutCreate(&created, type, rows, columns, ld), 0);
    return {created, cublasLtMatrixLayoutDestroy};
  }

  const char *matrix(cudaDataType type, int count, int k, int (*element)(int, int)) {
    std::vector<__nv_fp8_storage_t> bytes((count * k) + 16);
    for (int at = 0; at < count * k; ++at)
      bytes[at] = __nv_cvt_float_to_fp8(static_cast<float>(element(at / k, at % k)), __NV_SATFINITE,
                                        type == e4m3 ? __NV_E4M3 : __NV_E5M2);
    return std::bit_cast<const char *>(upload(bytes));
  }

  static constexpr std::size_t workspaceBytes = 32 << 20;
  cublasLtHandle_t handle = nullptr;
  void *workspace = std::bit_cast<void *>(allocate(workspaceBytes));
};

TEST_F(Gemms, AreColumnMajorAndMultiplyByTheScalesBeforeAnyAddition) {
  std::vector<__nv_bfloat16> bias;
  while (bias.size() < 208)
    bias.emplace_back(static_cast<float>(bias.size()));
  expectProduct(
      {.aScale = upload<float>({4}),
       .bScale = upload<float>({0.5}),
       .bias = upload(bias),
       .beta = 3},
      [](int, int, int) { return 2; }, [](int i) { return i + 3; });
}

// Were the sum multiplied by the larger scale alone, it would overflow.
TEST_F(Gemms, MultiplyScalarScalesTogetherFirst) {
  for (const auto &[a, b] : {std::pair{0x1p127F, 0x1p-126F}, {0x1p-126F, 0x1p127F}})
    expectProduct({.aScale = upload<float>({a}), .bScale = upload<float>({b})},
                  [](int, int, int) { return 2; });
}

TEST_F(Gemms, ApplyTheRowScalesOfABeforeThoseOfB) {
  if (!hasHopperModes())
    GTEST_SKIP() << "it needs sm_90 and cuBLASLt 12.9";
  Call call{.aMode = outer,
            .bMode = outer,
            .aScale = upload(std::vector(256, 0x1p-126F)),
            .bScale = upload(std::vector(256, 0x1p127F))};
  expectProduct(call, [](int, int, int) { return 2; });
  std::swap(call.aScale, call.bScale);
  ASSERT_TRUE(run(call));
  EXPECT_EQ(download<float>(result, 1)[0], -INFINITY);
}

// f8c promises only 16 bytes, so that a result's bits do not depend on its address.
TEST_F(Gemms, AreOfferedTheSameAlgorithmForAnAlignmentOf16AsFor256) {
  for (const auto &[m, n, k] :
       {std::array{14336, 2048, 4096}, {4096, 8192, 14336}, {7168, 16384, 8192}})
    for (const cudaDataType type : {e4m3, CUDA_R_16BF}) {
      Call call{
          .m = m, .n = n, .k = k, .a = type, .b = type, .d = CUDA_R_16BF, .plannedAlignment = 256};
      ASSERT_TRUE(run(call));
      const std::array best = offered;
      call.plannedAlignment = 16;
      ASSERT_TRUE(run(call));
      EXPECT_EQ(offered, best) << m << " x " << n << " x " << k << " of type " << type;
    }
}

TEST_F(Gemms, OfFloat8HaveRules) {
  EXPECT_TRUE(run({.n = 7, .a = e5m2, .b = e4m3, .d = CUDA_R_16BF}));
  EXPECT_FALSE(run({.a = e5m2}));
  EXPECT_FALSE(run({.d = e4m3}));
  EXPECT_FALSE(run({.k = 40}));
  EXPECT_FALSE(run({.m = 10}));
  EXPECT_FALSE(run({.amax = allocate(16)}));
  EXPECT_EQ(run({.transA = CUBLAS_OP_N}), capability() / 10 == 10);
}

// The real library has let some of these through, and then faulted or been wrong.
TEST_F(Gemms, RefuseMisalignedPointers) {
  SKIP_UNLESS_STAND_IN();
  EXPECT_FALSE(run({.aOffset = 8}));
  EXPECT_FALSE(run({.aScale = doubling(0) + 4}));
  EXPECT_FALSE(run({.bias = allocate(1024) + 2}));
}

TEST_F(Gemms, HaveScaleModesThatDependOnTheGpu) {
  auto has = [&](cublasLtMatmulMatrixScale_t a, cublasLtMatmulMatrixScale_t b) {
    return run({.b = e4m3, .aMode = a, .bMode = b, .aScale = doubling(0), .bScale = doubling(0)});
  };
  EXPECT_EQ(has(outer, outer), hasHopperModes());
  EXPECT_EQ(has(vector128, vector128), hasHopperModes());
  EXPECT_EQ(has(square128, vector128), hasHopperModes());
  EXPECT_EQ(has(mx, mx), capability() >= 100);
  EXPECT_FALSE(has(square128, square128));
  EXPECT_FALSE(has(outer, scalar));
}

TEST_F(Gemms, FindHoppersScalesWhereTheManualPutsThem) {
  if (!hasHopperModes())
    GTEST_SKIP() << "it needs sm_90 and cuBLASLt 12.9";
  auto twice = [](bool first, bool second) { return (first ? 2 : 1) * (second ? 2 : 1); };
  expectProduct({.aMode = outer, .bMode = outer, .aScale = doubling(200), .bScale = doubling(3)},
                [&](int i, int j, int) { return twice(i == 200, j == 3); });
  expectProduct(
      {.aMode = square128, .bMode = vector128, .aScale = doubling(4), .bScale = doubling(24 + 3)},
      [&](int i, int j, int l) { return twice(i >= 128 && l < 128, j == 3 && l >= 128); });
  // A weight's gradient has a short last block at most token counts.
  expectProduct(
      {.k = 160,
       .aMode = vector128,
       .bMode = vector128,
       .aScale = doubling(208 + 200),
       .bScale = doubling(3)},
      [&](int i, int j, int l) { return twice(i == 200 && l >= 128, j == 3 && l < 128); });
}

TEST_F(Gemms, FindMxScalesInTheirTiles) {
  if (capability() < 100)
    GTEST_SKIP() << "it needs sm_100";
  // For 7 blocks of so many rows, with zeros in the rest of their tiles.
  auto onesFor = [](int rows) {
    std::vector<std::uint8_t> bytes(2048);
    for (int at = 0; at < 2048; ++at)
      if ((at / 1024 * 128) + (at / 4 % 4 * 32) + (at / 16 % 32) < rows &&
          (at / 512 % 2 * 4) + (at % 4) < 7)
        bytes[at] = 127;
    return bytes;
  };
  for (const std::array<int, 3> &at :
       {std::array{1, 0, 16}, {32, 0, 4}, {0, 4, 512}, {128, 0, 1024}, {199, 6, 1658}}) {
    std::vector<std::uint8_t> scales = onesFor(208);
    scales[at[2]] = 128;
    expectProduct({.k = 224,
                   .aMode = mx,
                   .bMode = mx,
                   .aScale = upload(scales),
                   .bScale = upload(onesFor(24))},
                  [&](int i, int, int l) { return i == at[0] && l / 32 == at[1] ? 2 : 1; });
  }
}

} // namespace
} // namespace f8c::test
