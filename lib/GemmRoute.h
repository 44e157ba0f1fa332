#pragma once

#include "lib/Gemm.h"

#include <optional>

namespace f8c {

/// How a GEMM gets through cuBLASLt: the call itself, and the places in the workspace for what
/// comes before and after it. It needs no GPU.
struct GemmRoute {
  GemmRoute(const GemmShape &shape, std::string_view target,
            std::size_t cublasLtVersion = SIZE_MAX);

  ScaleMode mode;
  /// What the library is asked for, with its sizes padded.
  GemmShape call;
  /// The workspace starts with the library's own part.
  std::size_t libraryBytes, bytes;
  /// Set if the library cannot write the result, for its size, type or scales. It then writes an
  /// f32 product.
  std::optional<std::size_t> product;
  /// The operands in bf16, if the mode is `WidenOperands`.
  std::size_t wideLhs = 0, wideRhs = 0;
  /// Set if one operand's scalar has to be repeated to match the other's vector.
  std::optional<std::size_t> repeated;
};

} // namespace f8c
