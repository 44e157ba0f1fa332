#pragma once

#include "lib/cuda/Nvrtc.h"

namespace f8c::compiler::cuda {

/// Returns `source` as one translation unit, with each of its headers in place of the first
/// `#include` that names it. An artifact stores this text, so that it compiles to the same code
/// under any later version of f8c's headers.
///
/// Every header must have `#pragma once`, and must not be included under an `#if`.
std::string inlineHeaders(const f8c::cuda::Source &source);

} // namespace f8c::compiler::cuda
