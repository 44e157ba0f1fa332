#pragma once

#include "runtime/Backend.h"

#include <omp.h>
#include <oneapi/dnnl/dnnl.hpp>

#include <map>
#include <mutex>
#include <optional>

namespace f8c::runtime::cpu {

/// GEMMs on oneDNN. Operands widen exactly to bf16 where the CPU multiplies that natively, and
/// otherwise to f32; block scales are applied on the way. The product is f32 either way, and rounds
/// once after its scales and bias.
class Gemm {
public:
  /// How this CPU multiplies float8.
  static std::string description();

  std::size_t workspaceBytes(const GemmShape &shape);
  void run(const GemmShape &shape, const GemmOperands &operands);

private:
  struct Plan {
    DType computeType;
    /// Of the right operand.
    bool inPanels;
    /// Whether oneDNN writes the finished result, and whether it applies the scales to do so.
    bool finishes, takesFactors;
    dnnl::matmul::primitive_desc description;
    dnnl::matmul primitive;
    /// Offsets in the workspace; none where the caller's buffer serves as it is.
    std::optional<std::size_t> lhs, rhs, product;
    std::size_t bytes;
  };

  std::shared_ptr<const Plan> planFor(const GemmShape &shape);
  Plan makePlan(const GemmShape &shape) const;

  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  const dnnl::memory::desc scalar{
      {1, 1}, dnnl::memory::data_type::f32, dnnl::memory::format_tag::ab};
  /// Every plan is made for this many, so that one that is made again adds in the same order.
  const int threads = omp_get_max_threads();
  std::mutex mutex;
  std::map<GemmShape, std::shared_ptr<const Plan>> plans;
};

} // namespace f8c::runtime::cpu
