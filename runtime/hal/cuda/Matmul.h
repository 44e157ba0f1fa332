#pragma once

#include "runtime/hal/cuda/GemmPasses.h"
#include "runtime/hal/cuda/KnownDefects.h"

namespace f8c::runtime::cuda {

/// What the GEMMs of one GPU share.
struct MatmulContext {
  MatmulContext(const Gpu &gpu, const GemmPasses &passes);

  const Gpu &gpu;
  const GemmPasses &passes;
  const CublasLt &lt = CublasLt::get();
  const KnownDefects defects{gpu};
  Handle<cublasLtHandle_t> handle;
  /// Device memory for the pointers that choosing an algorithm looks at but does not follow.
  const Memory placeholder = gpu.allocate(alignment);
};

/// One route, planned in cuBLASLt. The caller makes the GPU's context current, and uses an object
/// on one thread at a time.
class Matmul {
public:
  /// Throws `CublasLt::Refusal` if the library offers no sound algorithm.
  Matmul(const MatmulContext &context, const GemmRoute &route);

  /// The indices of the other algorithms that add in the same order as the first.
  std::vector<std::uint32_t> alternatives() const;
  /// Enqueues the library's call and the passes around it. An algorithm that the library refuses is
  /// replaced by the next. If it refuses all, this throws `CublasLt::Refusal`, and the result is
  /// untouched.
  void run(const GemmShape &shape, const GemmOperands &operands, Stream stream,
           std::uint32_t algorithm = 0);

  const GemmRoute route;

private:
  Handle<cublasLtMatrixLayout_t> describe(DType type, std::int64_t rows, std::int64_t columns,
                                          bool transposed) const;
  template <typename T>
  void set(cublasLtMatmulDescAttributes_t attribute, T value) const;
  void setPointers(const float *lhsInverse, const float *rhsInverse, const void *bias) const;
  std::vector<cublasLtMatmulAlgo_t> findAlgorithms() const;

  const MatmulContext &context;
  const CublasLt &lt = context.lt;
  Handle<cublasLtMatmulDesc_t> operation;
  /// cuBLASLt is column-major and so computes the transposed result: A is rhs, and B is lhs.
  Handle<cublasLtMatrixLayout_t> a, b, result;
  /// In the heuristic's order; at least one.
  std::vector<cublasLtMatmulAlgo_t> algorithms;
};

} // namespace f8c::runtime::cuda
