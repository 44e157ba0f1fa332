#include "test/fake-cuda/nvrtc/HostCompiler.h"

#include "lib/support/Cache.h"
#include "lib/support/Files.h"
#include "test/fake-cuda/Refusal.h"
#include "test/fake-cuda/nvrtc/Includes.h"

#include <nvrtc.h>
#include <unistd.h>

#include <regex>

namespace f8c::fake {
namespace {

/// The definitions that NVRTC gives every source, written for the host.
std::string prelude() {
  return ProgramText{
#include "test/fake-cuda/Prelude.inc"
  }
      .expandIncludes();
}

/// ThreadSanitizer's instrumentation calls a function before each access to memory that is not
/// private. Its library is left out, and the driver stand-in has functions of those names.
constexpr std::string_view flags =
    "-x c++ -std=c++17 -O1 -march=x86-64-v3 -w -shared -fPIC -fno-plt -nostdinc -nostdlib "
    "-fvisibility=hidden -fno-gnu-unique -fno-exceptions -fno-strict-aliasing -fsanitize=thread "
    "--param tsan-instrument-func-entry-exit=0";

std::string exportsOf(const std::string &source) {
  static const std::regex kernel(R"(extern "C" __global__\s+(?:void\s+)?)"
                                 R"(((?:__cluster_dims__|F8C_CLUSTER)\([^)]*\)\s+)?)"
                                 R"((?:__launch_bounds__\(([^)]*)\)\s+)?(?:void\s+)?(\w+))");
  std::string text = "#undef __cluster_dims__\n"
                     "#define __cluster_dims__(...) * f8c::fake::clusterBlocks<__VA_ARGS__>()\n";
  for (std::sregex_iterator match(source.begin(), source.end(), kernel), end; match != end; ++match)
    text += fmt::format("F8C_EXPORT({}, {}, {})\n", match->str(3), match->str(1), match->str(2));
  return text;
}

/// Another process reaches this one's memory files through its number.
std::string pathForChildren(const MemoryFile &file) {
  return std::regex_replace(file.path(), std::regex("self"), std::to_string(getpid()));
}

} // namespace

std::string compileForHost(const std::string &source, int capability, bool fusesMultiplyAdd) {
  // Most sources are the same on every architecture, and are then built only once.
  const std::string text =
      fmt::format("#define __CUDA_ARCH__ {}\n{}\n#line 1 \"source\"\n{}\n{}",
                  source.find("__CUDA_ARCH__") == std::string::npos ? 0 : capability * 10,
                  prelude(), source, exportsOf(source));
  const std::string options =
      fmt::format("{} -ffp-contract={}", flags, fusesMultiplyAdd ? "fast" : "off");
  return compileOnce({text, options, __VERSION__}, [&] {
    const MemoryFile input(text), output(""), log("");
    const std::string command = fmt::format(
        "'{}' {} {} -x none -Wl,-z,defs '{}' -lm -lc -o {} 2>{}", FAKE_HOST_COMPILER, options,
        pathForChildren(input), FAKE_DRIVER, pathForChildren(output), pathForChildren(log));
    // NOLINTNEXTLINE(bugprone-command-processor): no part of it comes from the source.
    if (std::system(command.c_str()) != 0)
      throw Refusal(NVRTC_ERROR_COMPILATION, readFile(log.path(), SIZE_MAX));
    return readFile(output.path(), SIZE_MAX);
  });
}

} // namespace f8c::fake
