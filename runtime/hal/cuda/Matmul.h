#pragma once

#include "lib/support/Shape.h"
#include "runtime/hal/Gemm.h"
#include "runtime/hal/cuda/KnownDefects.h"

#include <map>
#include <mutex>

namespace f8c::runtime::cuda {

/// The cuBLASLt state that all GEMMs of one GPU share.
struct MatmulContext {
  explicit MatmulContext(const Gpu &gpu);

  /// Makes the GPU's context current, in relaxed capture mode. cuBLASLt may load code when it plans
  /// a GEMM or first runs one, which happens during a capture that has a new token count.
  [[nodiscard]] std::pair<Gpu::Scope, Gpu::Scope> enter() const {
    return {gpu.enter(), gpu.stepOutsideCapture()};
  }

  const Gpu &gpu;
  const CublasLt &lt = CublasLt::get();
  const KnownDefects defects{gpu};
  Handle<cublasLtHandle_t> handle;
  /// Device memory for the pointers that cuBLASLt's heuristic inspects but does not dereference.
  const DeviceMemory placeholder = gpu.allocate(alignment);
};

/// One route's call, planned in cuBLASLt. The caller makes the GPU's context current, and uses an
/// object on one thread at a time.
class Matmul {
public:
  /// Throws `GemmRefusal` if the library offers no algorithm that is free of known defects.
  Matmul(const MatmulContext &context, const GemmShape &call);

  /// Returns the indices of the other algorithms that add in the same order as the first.
  std::vector<std::uint32_t> alternatives() const;
  /// Runs the GEMM. If the library refuses `algorithm`, the next one that it accepts takes its
  /// place. If it refuses all, this throws `GemmRefusal`, and the result is untouched.
  void run(const GemmOperands &operands, bool accumulate, std::uint32_t algorithm, Stream stream);
  /// Runs a GEMM that differs from the planned one only in m or k, with the first algorithm that
  /// suits it. Returns false if there is none, and then leaves the result untouched.
  bool runNearby(const GemmShape &sized, const GemmOperands &operands, Stream stream);

private:
  Handle<cublasLtMatrixLayout_t> describe(DType type, std::int64_t rows, std::int64_t columns,
                                          bool transposed) const;
  void resize(cublasLtMatrixLayout_t layout, std::int64_t rows, std::int64_t columns,
              bool transposed) const;
  cublasStatus_t multiply(const GemmOperands &operands, bool accumulate,
                          const cublasLtMatmulAlgo_t &algorithm, Stream stream) const;
  void checkRun(cublasStatus_t status, Stream stream) const;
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
  /// The usable algorithms, in the heuristic's order. Never empty.
  std::vector<cublasLtMatmulAlgo_t> algorithms;
};

/// The planned cuBLASLt calls of one GPU. Every method is thread-safe, and may throw `GemmRefusal`.
class Matmuls {
public:
  /// The plan cache is cleared at this size, since token counts may change at every training step.
  static constexpr std::size_t maxPlans = 4096;

  explicit Matmuls(const Gpu &gpu);

  void plan(const GemmShape &call);
  std::vector<GemmAlgorithm> otherAlgorithms(const GemmShape &call);
  void run(const GemmShape &call, const GemmOperands &operands, Stream stream);

  const MatmulContext context;

private:
  /// Returns the cached plan, or makes it. The caller holds `mutex` and `MatmulContext::enter`.
  Matmul &matmulFor(GemmShape call);
  /// As `matmulFor`, but returns the plan that a group's call shares with those of nearby sizes, or
  /// null if it has none.
  Matmul *sharedMatmulFor(const GemmShape &call);

  /// A hash of the GPU's model and cuBLASLt's version, for `GemmAlgorithm::library`.
  const std::uint64_t library;
  std::mutex mutex;
  std::map<GemmShape, Matmul> planned;
  /// Empty where the library has refused the size that stands for the others.
  std::map<GemmShape, std::optional<Matmul>> shared;
};

} // namespace f8c::runtime::cuda
