#pragma once

#include "lib/support/Shape.h"
#include "runtime/hal/Gemm.h"
#include "runtime/hal/cuda/KnownDefects.h"

#include <map>
#include <mutex>

namespace f8c::runtime::cuda {

/// What the GEMMs of one GPU share.
struct MatmulContext {
  explicit MatmulContext(const Gpu &gpu);

  /// Makes the GPU's context current. The library may load code when it plans a GEMM or first runs
  /// one, and a capture may bring a new token count, so this also steps outside any capture.
  [[nodiscard]] std::pair<Gpu::Scope, Gpu::Scope> enter() const {
    return {gpu.enter(), gpu.stepOutsideCapture()};
  }

  const Gpu &gpu;
  const CublasLt &lt = CublasLt::get();
  const KnownDefects defects{gpu};
  Handle<cublasLtHandle_t> handle;
  /// Device memory for the pointers that choosing an algorithm looks at but does not follow.
  const DeviceMemory placeholder = gpu.allocate(alignment);
};

/// One route's call, planned in cuBLASLt. The caller makes the GPU's context current, and uses an
/// object on one thread at a time.
class Matmul {
public:
  /// Throws `GemmRefusal` if the library offers no sound algorithm.
  Matmul(const MatmulContext &context, const GemmShape &call);

  /// Returns the indices of the other algorithms that add in the same order as the first.
  std::vector<std::uint32_t> alternatives() const;
  /// An algorithm that the library refuses is replaced by the next. If it refuses all, this throws
  /// `GemmRefusal`, and the result is untouched.
  void run(const GemmOperands &operands, bool accumulate, std::uint32_t algorithm, Stream stream);

private:
  Handle<cublasLtMatrixLayout_t> describe(DType type, std::int64_t rows, std::int64_t columns,
                                          bool transposed) const;
  template <typename T>
  void set(cublasLtMatmulDescAttributes_t attribute, T value) const;
  void setPointers(const float *lhsInverse, const float *rhsInverse, const void *bias) const;
  std::vector<cublasLtMatmulAlgo_t> findAlgorithms() const;

  const GemmShape call;
  const MatmulContext &context;
  const CublasLt &lt = context.lt;
  Handle<cublasLtMatmulDesc_t> operation;
  /// cuBLASLt is column-major and so computes the transposed result: A is rhs, and B is lhs.
  Handle<cublasLtMatrixLayout_t> a, b, result;
  /// In the heuristic's order; at least one.
  std::vector<cublasLtMatmulAlgo_t> algorithms;
};

/// The planned calls of one GPU. It is thread-safe, and each method may throw `GemmRefusal`.
class Matmuls {
public:
  /// Token counts may change at every step, so old plans must go at some point.
  static constexpr std::size_t maxPlans = 4096;

  explicit Matmuls(const Gpu &gpu);

  void plan(const GemmShape &call);
  std::vector<GemmAlgorithm> otherAlgorithms(const GemmShape &call);
  void run(const GemmShape &call, const GemmOperands &operands, Stream stream);

  const MatmulContext context;

private:
  /// Needs the lock, and `MatmulContext::enter`.
  Matmul &matmulFor(GemmShape call);

  /// For `GemmAlgorithm`.
  const std::uint64_t library;
  std::mutex mutex;
  std::map<GemmShape, Matmul> planned;
};

} // namespace f8c::runtime::cuda
