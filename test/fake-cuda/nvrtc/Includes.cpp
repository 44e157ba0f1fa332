#include "test/fake-cuda/nvrtc/Includes.h"

#include "test/fake-cuda/Refusal.h"

#include <nvrtc.h>

#include <regex>
#include <set>
#include <sstream>

namespace f8c::fake {
namespace {

class IncludeExpander {
public:
  explicit IncludeExpander(const ProgramText &program) : program(program) {}

  void append(const std::string &name, const std::string &text, int depth) {
    static const std::regex include(R"re(#include "([^"]+)")re");
    require(depth < 100, NVRTC_ERROR_COMPILATION, "{} includes itself", name);
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
      std::smatch match;
      if (line == "#pragma once")
        onlyOnce.insert(name);
      else if (!line.starts_with('#') || !std::regex_match(line, match, include) ||
               !program.headers.contains(match[1]))
        expanded += line + "\n";
      else if (!onlyOnce.contains(match[1]))
        append(match[1], program.headers.at(match[1]), depth + 1);
    }
  }

  std::string expanded;

private:
  const ProgramText &program;
  std::set<std::string> onlyOnce;
};

} // namespace

std::string ProgramText::expandIncludes() const {
  IncludeExpander expander(*this);
  expander.append("the source", text, 0);
  return std::move(expander.expanded);
}

} // namespace f8c::fake
