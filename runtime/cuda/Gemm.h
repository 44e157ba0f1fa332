#pragma once

#include "lib/GemmRoute.h"
#include "runtime/cuda/CublasLt.h"
#include "runtime/cuda/Support.h"

#include <map>
#include <mutex>

namespace f8c::runtime::cuda {

/// GEMMs on cuBLASLt, each by its `GemmRoute`.
class Gemm {
public:
  Gemm(const Gpu &gpu, const SupportKernels &support);

  /// Returns the size of the workspace.
  std::size_t prepare(const GemmShape &shape);
  std::vector<GemmAlgorithm> otherAlgorithms(const GemmShape &shape);
  void run(const GemmShape &shape, const GemmOperands &operands, Stream stream);

private:
  struct Plan {
    Handle<cublasLtMatmulDesc_t> operation;
    /// cuBLASLt is column-major and so computes the transposed result: A is rhs, and B is lhs.
    Handle<cublasLtMatrixLayout_t> a, b, result;
    /// In the heuristic's order; at least one.
    std::vector<cublasLtMatmulAlgo_t> algorithms;
  };

  GemmRoute routeOf(const GemmShape &shape) const { return {shape, architecture, lt.version}; }
  const Plan &planFor(const GemmRoute &route);
  Plan makePlan(const GemmRoute &route) const;
  void setPointers(const Plan &plan, const GemmRoute &route, const GemmOperands &operands) const;
  /// Does what has to come before the library's call, and returns that call's operands.
  GemmOperands stage(const GemmShape &shape, const GemmRoute &route, GemmOperands operands,
                     Stream stream) const;
  std::vector<cublasLtMatmulAlgo_t> findAlgorithms(const Plan &plan, const GemmRoute &route) const;
  std::int32_t get(const cublasLtMatmulAlgo_t &algorithm,
                   cublasLtMatmulAlgoConfigAttributes_t attribute) const;
  bool isKnownWrong(const cublasLtMatmulAlgo_t &algorithm, const GemmShape &shape) const;
  Handle<cublasLtMatrixLayout_t> describe(DType type, std::int64_t rows,
                                          std::int64_t columns) const;
  template <typename T>
  void set(const Plan &plan, cublasLtMatmulDescAttributes_t attribute, T value) const;

  const Gpu &gpu;
  const SupportKernels &support;
  const CublasLt &lt = CublasLt::get();
  const std::string architecture;
  /// For `GemmAlgorithm`.
  const std::uint64_t library;
  Handle<cublasLtHandle_t> handle;
  /// Device memory for the pointers that choosing an algorithm looks at but does not follow.
  const Memory placeholder;
  /// Each call sets pointers in its plan.
  std::mutex mutex;
  /// By the library's call, and its mode.
  std::map<std::pair<GemmShape, ScaleMode>, Plan> plans;
};

} // namespace f8c::runtime::cuda
