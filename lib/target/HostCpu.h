#pragma once

#include <string_view>

namespace f8c {

/// The CPU targets, which are the x86-64-v3 and x86-64-v4 feature levels.
constexpr std::string_view avx2Target = "cpu-avx2", avx512Target = "cpu-avx512";

/// The widest CPU target that this machine runs. Throws if it runs neither.
std::string_view hostCpuTarget();

} // namespace f8c
