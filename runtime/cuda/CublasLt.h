#pragma once

#include "lib/Fail.h"
#include "lib/SharedLibrary.h"

#include <cublasLt.h>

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
    if (status == CUBLAS_STATUS_ALLOC_FAILED)
      fail("out of memory: cuBLASLt cannot allocate what it needs to {}", action);
    if (status != CUBLAS_STATUS_SUCCESS)
      fail("cuBLASLt failed to {}: {}", action, cublasLtGetStatusString(status));
  }

  /// Such as "13.1.0".
  static std::string spell(std::size_t version) {
    return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  }

  /// It comes before any other function is looked up, so that an old library is called old.
  std::size_t readVersion() const {
    // 12.1.3 brought float8 to sm_89, and a major version changes the ABI.
    constexpr std::size_t oldest = std::max(120103, CUBLAS_VER_MAJOR * 10000);
    const std::size_t found = library.get<decltype(cublasLtGetVersion)>("cublasLtGetVersion")();
    if (found < oldest)
      fail("cuBLASLt is version {}, and f8c needs {} or later", spell(found), spell(oldest));
    return found;
  }

  SharedLibrary library{fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR),
                        fmt::format("cuBLASLt {}", CUBLAS_VER_MAJOR)};
  const std::size_t version = readVersion();
  F8C_IMPORT(cublasLtGetStatusString);
  F8C_IMPORT(cublasLtCreate);
  F8C_IMPORT(cublasLtDestroy);
  F8C_IMPORT(cublasLtMatmulDescCreate);
  F8C_IMPORT(cublasLtMatmulDescDestroy);
  F8C_IMPORT(cublasLtMatmulDescSetAttribute);
  F8C_IMPORT(cublasLtMatrixLayoutCreate);
  F8C_IMPORT(cublasLtMatrixLayoutDestroy);
  F8C_IMPORT(cublasLtMatmulPreferenceCreate);
  F8C_IMPORT(cublasLtMatmulPreferenceDestroy);
  F8C_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  F8C_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  F8C_IMPORT(cublasLtMatmulAlgoConfigGetAttribute);
  F8C_IMPORT(cublasLtMatmul);
};

} // namespace f8c::runtime::cuda
