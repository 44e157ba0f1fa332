/// `f8c` itself links no MPI. It hands a run on ranks over to its twin, which does.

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
  fail("--fsdp needs '{}', which a build with F8C_MPI=ON has: {}", twin.string(),
       std::strerror(errno));
}

// None of these is reached, since no `Ranks` is ever made.
void Ranks::sendToFirst(int, const Tensor &) const {}
void Ranks::broadcast(std::string &) const {}
void Ranks::finish() {}

} // namespace f8c::cli
