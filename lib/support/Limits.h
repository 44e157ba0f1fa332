#pragma once

/// Limits on user input. All lie far above real use, and docs/files.md lists them.

#include <cstddef>
#include <cstdint>

namespace f8c {

constexpr std::size_t maxModelBytes = 16 << 20;
/// The length of a recipe that is given as a string.
constexpr std::size_t maxRecipeBytes = 4096;
/// The length of a run of letters and digits in a model or a recipe, outside strings and comments.
constexpr std::size_t maxWordBytes = 1000;
/// The depth of brackets in a model, a recipe or a safetensors header.
constexpr int maxNesting = 128;
constexpr std::size_t maxOps = 10'000;
/// The number of a function's arguments, of its results, and of the results of one op.
constexpr std::size_t maxPorts = 4096;
/// The number of logical ops that compute one mask. A mask cannot be stored, so all are in one
/// kernel.
constexpr std::size_t maxMaskOps = 128;
/// The size of a tensor's last dimension.
constexpr std::int64_t maxColumns = 1 << 30;
/// The number of experts, the number that one token chooses, and the rows of all groups together.
constexpr std::int64_t maxGroups = 4096, maxChoices = 64, maxGroupedRows = INT32_MAX;
/// The size of a vocabulary, and the magnitude of `ignore_index`. Kernels compare labels as f32.
constexpr std::int64_t maxVocabulary = (1 << 24) - 1;
constexpr std::int64_t maxHistory = 1 << 20;
/// The number of casts with delayed scaling in one context.
constexpr std::size_t maxDelayedCasts = 1 << 18;
constexpr std::int64_t maxReservedTapes = 1 << 12;
constexpr std::size_t maxCopyBytes = std::size_t{1} << 48;
/// The number of ranks that `explain` can plan for.
constexpr int maxRanks = 1 << 20;
/// 2^-margin must be a normal f32.
constexpr std::int64_t maxMargin = 126;

} // namespace f8c
