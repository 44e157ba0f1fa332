#pragma once

/// A quick look at MLIR or JSON text before a parser that recurses or allocates for each bracket.

#include <optional>
#include <string>
#include <string_view>

namespace f8c {

/// `text` with the same offsets, but with spaces for its strings and `//` comments.
std::string blankStringsAndComments(std::string_view text);

/// The offset of the first bracket of such text that is nested deeper than `maxNesting`.
std::optional<std::size_t> findTooDeep(std::string_view bare);

} // namespace f8c
