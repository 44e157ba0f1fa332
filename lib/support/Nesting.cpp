#include "lib/support/Nesting.h"

#include "lib/support/Limits.h"

#include <algorithm>

namespace f8c {

std::string blankStringsAndComments(std::string_view text) {
  std::string bare(text.size(), ' ');
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i).starts_with("//")) {
      i = std::min(text.find_first_of("\r\n", i), text.size());
    } else if (text[i] == '"') {
      for (++i; i < text.size() && text[i] != '"'; ++i)
        i += text[i] == '\\' ? 1 : 0;
    } else {
      bare[i] = text[i];
    }
  }
  return bare;
}

std::optional<std::size_t> findTooDeep(std::string_view bare) {
  constexpr std::string_view opening = "([{<", closing = ")]}>";
  int depth = 0;
  for (std::size_t i = 0; i < bare.size(); ++i) {
    if (bare.substr(i).starts_with("->"))
      ++i;
    else if (closing.find(bare[i]) != std::string_view::npos)
      depth = std::max(depth - 1, 0);
    else if (opening.find(bare[i]) != std::string_view::npos && ++depth > maxNesting)
      return i;
  }
  return std::nullopt;
}

} // namespace f8c
