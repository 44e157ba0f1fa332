#pragma once

#include <cstdint>

namespace f8c {

/// How the gradients of all ranks, or the losses of all tokens, become one.
enum class Reduction : std::uint8_t { Mean, Sum };

} // namespace f8c
