#pragma once

#include <string>

namespace f8c::fake {

/// Builds CUDA source that includes nothing into a shared object for the driver stand-in, through
/// f8c's cache. A refusal holds the compiler's messages.
std::string compileForHost(const std::string &source, int capability, bool fusesMultiplyAdd);

} // namespace f8c::fake
