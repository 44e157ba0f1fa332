#pragma once

namespace f8c {

/// The type of a tensor's elements. f8c's GPU kernels also compile this header, so it includes
/// nothing.
enum class DType : unsigned char { F32, F16, BF16, F8E4M3FN, F8E5M2, I32, I64 };

} // namespace f8c
