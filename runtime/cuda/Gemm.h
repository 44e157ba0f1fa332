#pragma once

#include "runtime/cuda/CublasLt.h"
#include "runtime/cuda/Support.h"

#include <map>
#include <mutex>

namespace f8c::runtime::cuda {

/// GEMMs on cuBLASLt. A result that it cannot write, for its width or its type, goes through an f32
/// product in the workspace.
class Gemm {
public:
  Gemm(const Gpu &gpu, const SupportKernels &support);

  /// Returns the size of the workspace.
  std::size_t prepare(const GemmShape &shape);
  void run(const GemmShape &shape, const GemmOperands &operands, Stream stream);

private:
  struct Plan {
    Handle<cublasLtMatmulDesc_t> operation;
    /// cuBLASLt is column-major and so computes the transposed result: A is rhs, and B is lhs.
    Handle<cublasLtMatrixLayout_t> a, b, result;
    cublasLtMatmulAlgo_t algorithm;
  };

  const Plan &planFor(GemmShape shape);
  Plan makePlan(const GemmShape &shape) const;
  void setPointers(const Plan &plan, const GemmShape &shape, const GemmOperands &operands) const;
  cublasLtMatmulAlgo_t chooseAlgorithm(const Plan &plan, const GemmShape &shape) const;
  bool isKnownWrong(const cublasLtMatmulAlgo_t &algorithm, const GemmShape &shape) const;
  Handle<cublasLtMatrixLayout_t> describe(DType type, std::int64_t rows,
                                          std::int64_t columns) const;
  template <typename T>
  void set(const Plan &plan, cublasLtMatmulDescAttributes_t attribute, T value) const;

  const Gpu &gpu;
  const SupportKernels &support;
  const CublasLt &lt = CublasLt::get();
  /// The part of the workspace that is cuBLASLt's: what NVIDIA advises for the architecture.
  const std::size_t libraryBytes;
  Handle<cublasLtHandle_t> handle;
  /// Device memory for the pointers that choosing an algorithm looks at but does not follow.
  const Memory placeholder;
  /// Each call sets pointers in its plan.
  std::mutex mutex;
  std::map<GemmShape, Plan> plans;
};

} // namespace f8c::runtime::cuda
