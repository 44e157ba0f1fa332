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
    if (status != CUBLAS_STATUS_SUCCESS)
      fail("cuBLASLt failed to {}: {}", action, cublasLtGetStatusString(status));
  }

  SharedLibrary library{fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR),
                        fmt::format("cuBLASLt {}", CUBLAS_VER_MAJOR)};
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
