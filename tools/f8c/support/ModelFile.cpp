#include "tools/f8c/support/ModelFile.h"

#include "lib/io/Artifact.h"
#include "lib/support/Fail.h"
#include "lib/support/Files.h"
#include "lib/support/Limits.h"

#include <unistd.h>

namespace f8c::cli {
namespace {

constexpr std::size_t maxArtifactBytes = std::size_t{2} << 30;

} // namespace

ModelFile ModelFile::read(const std::string &path) {
  return {descriptorNamedBy(path) == STDIN_FILENO ? standardInput : path,
          readInput(path, [](std::string_view start) {
            return hasArtifactMagic(start) ? maxArtifactBytes : maxModelBytes;
          })};
}

bool ModelFile::isCompiled() const { return name.ends_with(".f8c") || hasArtifactMagic(bytes); }

ModelText ModelFile::source() const {
  if (isCompiled())
    fail("'{}' is compiled, and no longer has its ops; give the model that it came from", name);
  return {bytes, name};
}

Module ModelFile::load() const try { return Module::fromBytes(bytes); } catch (const Error &error) {
  fail("cannot load '{}': {}", name, error.what());
}

} // namespace f8c::cli
