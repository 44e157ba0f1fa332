#pragma once

#include <span>

namespace f8c::cli {

/// Runs the `f8c` command, prints any error, and returns the exit status. `arguments` is as `main`
/// gets it: the program's name comes first, and a null pointer lies past the end.
int runCommandLine(std::span<char *> arguments);

} // namespace f8c::cli
