#pragma once

/// A check of bracket depth in MLIR or JSON text, which protects parsers that recurse or allocate
/// for each bracket.

#include <optional>
#include <string>
#include <string_view>

namespace f8c {

/// Returns `text` with its strings and `//` comments replaced by spaces, so that offsets are
/// unchanged.
std::string blankStringsAndComments(std::string_view text);

/// Returns the offset of the first bracket that is nested deeper than `maxNesting`. `bare` must
/// come from `blankStringsAndComments`.
std::optional<std::size_t> findTooDeep(std::string_view bare);

} // namespace f8c
