#pragma once

#include "lib/target/GemmShape.h"

#include <optional>
#include <vector>

namespace f8c::runtime::cuda {

/// Operands for a GEMM of any types and scale layouts, whose result no rounding can change: every
/// partial sum is an integer of at most 256, which even bf16 holds. A scale that is read from the
/// wrong place changes the result.
struct ExactGemm {
  using Bytes = std::vector<std::byte>;

  /// The largest k for which the sums stay at most 256.
  static constexpr std::int64_t maxDepth = 384;

  /// The operands are stored with `paddedDepth` as their k.
  ExactGemm(const GemmShape &shape, std::int64_t paddedDepth);

  /// Describes the first element of `result` that is not the product with its bias, added to
  /// `prior` if `accumulated`.
  std::optional<std::string> compare(const Bytes &result, bool accumulated) const;

  /// The operands in the device's layout. An operand that the shape lacks is empty.
  Bytes lhs, rhs, lhsInverse, rhsInverse, bias;
  /// The initial contents of the result, for a GEMM that accumulates.
  Bytes prior;

private:
  DType resultType;
  std::vector<float> product, priorValues;
};

} // namespace f8c::runtime::cuda
