/// The `f8c` command, which the package's `__main__` runs.

#include "python/Native.h"
#include "tools/f8c/CommandLine.h"

#include <algorithm>

namespace f8c::python {

void bindCommand(nb::module_ &module) {
  // The words are bytes, since a file's name need not be UTF-8.
  module.def("run_command", [](const std::vector<nb::bytes> &given) {
    std::vector<std::string> words = {"f8c"};
    for (const nb::bytes &word : given)
      words.emplace_back(word.c_str(), word.size());
    std::vector<char *> arguments(words.size() + 1);
    std::ranges::transform(words, arguments.begin(), [](std::string &word) { return word.data(); });
    return cli::runCommandLine(std::span(arguments).first(words.size()));
  });
}

} // namespace f8c::python
