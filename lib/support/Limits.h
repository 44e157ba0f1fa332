#pragma once

/// Limits on what users give f8c. All lie far above real use; docs/files.md lists them.

#include <cstddef>
#include <cstdint>

namespace f8c {

constexpr std::size_t maxModelBytes = 16 << 20;
/// Of a recipe that is given as a string.
constexpr std::size_t maxRecipeBytes = 4096;
/// Of a run of letters and digits in a model or a recipe, outside strings and comments.
constexpr std::size_t maxWordBytes = 1000;
/// Of brackets in a model, a recipe or a safetensors header.
constexpr int maxNesting = 128;
constexpr std::size_t maxOps = 10'000;
/// A function's arguments, its results, and the results of one op.
constexpr std::size_t maxPorts = 4096;
/// The logical ops behind one mask, which f8c cannot store along the way.
constexpr std::size_t maxMaskOps = 128;
/// The last dimension of a tensor.
constexpr std::int64_t maxColumns = 1 << 30;
constexpr std::int64_t maxHistory = 1 << 20;
/// In one context.
constexpr std::size_t maxDelayedCasts = 1 << 18;
constexpr std::int64_t maxReservedTapes = 1 << 12;
constexpr std::size_t maxCopyBytes = std::size_t{1} << 48;
/// That `explain` plans for.
constexpr int maxRanks = 1 << 20;
/// 2^-margin must be a normal f32.
constexpr std::int64_t maxMargin = 126;

} // namespace f8c
