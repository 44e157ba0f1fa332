#pragma once

#include "lib/cuda/Libraries.h"
#include "lib/support/Fail.h"
#include "runtime/hal/Gemm.h"

#include <cublasLt.h>

#include <utility>

namespace f8c::runtime::cuda {

/// cuBLASLt, opened at run time.
struct CublasLt {
  /// Throws an error that names what is missing.
  static const CublasLt &get() {
    static const CublasLt &instance = *new CublasLt;
    return instance;
  }

  /// Throws unless `status` is a success; `action` completes "cuBLASLt failed to".
  void check(cublasStatus_t status, std::string_view action) const {
    if (status == CUBLAS_STATUS_SUCCESS)
      return;
    if (status == CUBLAS_STATUS_ALLOC_FAILED)
      failOutOfMemory("cuBLASLt cannot allocate what it needs to {}", action);
    const std::string message =
        fmt::format("cuBLASLt failed to {}: {}", action, cublasLtGetStatusString(status));
    if (isRefusal(status))
      throw GemmRefusal(message);
    throw Error(message);
  }

  static bool isRefusal(cublasStatus_t status) {
    return status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE ||
           status == CUBLAS_STATUS_ARCH_MISMATCH;
  }

  /// `T` must be the attribute's own type.
  template <typename T>
  T read(const cublasLtMatmulAlgo_t &algorithm,
         cublasLtMatmulAlgoConfigAttributes_t attribute) const {
    T value = 0;
    std::size_t written = 0;
    check(
        cublasLtMatmulAlgoConfigGetAttribute(&algorithm, attribute, &value, sizeof value, &written),
        "describe an algorithm");
    return value;
  }

  /// Formats a version, such as "13.1.0".
  static std::string spell(std::size_t version) {
    return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  }

  static std::size_t versionOf(const SharedLibrary &library) {
    return library.get<decltype(cublasLtGetVersion)>("cublasLtGetVersion")();
  }

  static std::optional<std::string> objectionTo(const SharedLibrary &library) {
    const std::size_t found = versionOf(library);
    // 12.1.3 brought float8 to sm_89.
    if (found < 120103)
      return "is version " + spell(found);
    if (const int served = f8c::cuda::driverVersion();
        served != 0 && std::cmp_greater(found / 10000, served / 1000))
      return fmt::format("is version {}, and the NVIDIA driver is only for CUDA {}", spell(found),
                         f8c::cuda::spellVersion(served));
    return std::nullopt;
  }

  SharedLibrary library = f8c::cuda::openLibrary({.need = "cuBLASLt 12.1.3 or later",
                                                  .stem = "libcublasLt.so",
                                                  .package = "cublas",
                                                  .objection = objectionTo});
  const std::size_t version = versionOf(library);
  F8C_IMPORT(cublasLtGetStatusString);
  F8C_IMPORT(cublasLtCreate);
  F8C_IMPORT(cublasLtDestroy);
  F8C_IMPORT(cublasLtMatmulDescCreate);
  F8C_IMPORT(cublasLtMatmulDescDestroy);
  F8C_IMPORT(cublasLtMatmulDescSetAttribute);
  F8C_IMPORT(cublasLtMatrixLayoutCreate);
  F8C_IMPORT(cublasLtMatrixLayoutDestroy);
  F8C_IMPORT(cublasLtMatrixLayoutSetAttribute);
  F8C_IMPORT(cublasLtMatmulPreferenceCreate);
  F8C_IMPORT(cublasLtMatmulPreferenceDestroy);
  F8C_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  F8C_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  F8C_IMPORT(cublasLtMatmulAlgoConfigGetAttribute);
  F8C_IMPORT(cublasLtMatmul);
};

} // namespace f8c::runtime::cuda
