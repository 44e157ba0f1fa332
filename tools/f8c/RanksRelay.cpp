/// `Ranks` for the `f8c` binary, which links no MPI. A run with `--fsdp` execs `f8c-mpi`, the same
/// program built with MPI.

#include "lib/support/Fail.h"
#include "tools/f8c/Ranks.h"

#include <unistd.h>

#include <cstring>
#include <filesystem>

namespace f8c::cli {

Ranks Ranks::start(const std::string &, char **commandLine) {
  const std::filesystem::path twin =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("f8c-mpi");
  execv(twin.c_str(), commandLine);
  fail("--fsdp needs '{}', which a C++ build with F8C_MPI=ON has and the wheel lacks: {}",
       twin.string(), std::strerror(errno));
}

// The methods below are unreachable, since `start` never returns.
void Ranks::sendToFirst(int, const Tensor &) const {}
void Ranks::broadcast(std::string &) const {}
void Ranks::finish() {}

} // namespace f8c::cli
