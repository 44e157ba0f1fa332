#include "lib/cuda/Nvrtc.h"

#include "lib/cuda/Libraries.h"
#include "lib/support/Cache.h"
#include "lib/support/Fail.h"
#include "lib/target/TargetInfo.h"

#include <fmt/ranges.h>

#include <nvrtc.h>

#include <regex>
#include <sstream>
#include <utility>

namespace f8c::cuda {
namespace {

/// Returns a version such as 12090, for 12.9.
int versionOf(const SharedLibrary &library) {
  int major = 0, minor = 0;
  library.get<decltype(::nvrtcVersion)>("nvrtcVersion")(&major, &minor);
  return (major * 1000) + (minor * 10);
}

std::optional<std::string> objectionTo(const SharedLibrary &library) {
  if (const int version = versionOf(library); version < 12060)
    return "is version " + spellVersion(version);
  return std::nullopt;
}

/// Preloads NVRTC's built-ins library. NVRTC opens it by name, which fails if it is not on the
/// library path, as in pip's packages, unless it is already loaded.
std::optional<SharedLibrary> openBuiltins(const SharedLibrary &library) {
  const std::filesystem::path file =
      library.path().replace_filename("libnvrtc-builtins.so." + spellVersion(versionOf(library)));
  if (std::error_code ignored; !std::filesystem::exists(file, ignored))
    return std::nullopt;
  return SharedLibrary(file, "NVRTC's built-ins");
}

struct Nvrtc {
  SharedLibrary library = openLibrary({.need = "NVRTC 12.6 or later",
                                       .stem = "libnvrtc.so",
                                       .package = "cuda_nvrtc",
                                       .objection = objectionTo});
  const int version = versionOf(library);
  const std::optional<SharedLibrary> builtins = openBuiltins(library);
  F8C_IMPORT(nvrtcGetErrorString);
  F8C_IMPORT(nvrtcGetNumSupportedArchs);
  F8C_IMPORT(nvrtcGetSupportedArchs);
  F8C_IMPORT(nvrtcCreateProgram);
  F8C_IMPORT(nvrtcDestroyProgram);
  F8C_IMPORT(nvrtcCompileProgram);
  F8C_IMPORT(nvrtcGetProgramLogSize);
  F8C_IMPORT(nvrtcGetProgramLog);
  F8C_IMPORT(nvrtcGetCUBINSize);
  F8C_IMPORT(nvrtcGetCUBIN);
  F8C_IMPORT(nvrtcGetPTXSize);
  F8C_IMPORT(nvrtcGetPTX);
};

const Nvrtc &nvrtc() {
  static const Nvrtc &instance = *new Nvrtc;
  return instance;
}

void check(nvrtcResult result) {
  if (result != NVRTC_SUCCESS)
    fail("NVRTC failed: {}", nvrtc().nvrtcGetErrorString(result));
}

/// Returns NVRTC's options. FMA contraction is off, since it would round differently from the CPU
/// and from unfused kernels. Split compilation spreads the kernels over all cores. From sm_100 on
/// only the assembler is split, because there NVRTC 13.0's split optimizer is not deterministic.
std::vector<std::string> optionsFor(const std::string &architecture) {
  const bool isBefore100 = TargetInfo::parse(architecture).value_or(TargetInfo()).capability < 100;
  std::vector<std::string> options = {"-arch=" + architecture,
                                      "--fmad=false",
                                      "-std=c++17",
                                      "--minimal",
                                      "--ptxas-options=-v",
                                      isBefore100 ? "--split-compile=0"
                                                  : "--ptxas-options=--split-compile=0"};
  // A hit in NVRTC's own cache prints no assembler report, so a spill would go unseen.
  if (nvrtc().version >= 12090)
    options.emplace_back("--no-cache");
  return options;
}

std::vector<int> knownArchitectures() {
  int count = 0;
  check(nvrtc().nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  check(nvrtc().nvrtcGetSupportedArchs(known.data()));
  std::erase_if(known, [](int capability) { return capability < TargetInfo::oldestCapability; });
  return known;
}

class Program {
public:
  Program(const Source &source, const std::vector<std::string> &options) {
    std::vector<const char *> names, texts, words;
    for (const auto &[name, header] : source.headers) {
      names.push_back(name.c_str());
      texts.push_back(header.c_str());
    }
    nvrtcProgram created = nullptr;
    check(nvrtc().nvrtcCreateProgram(&created, source.text.c_str(), "f8c.cu",
                                     static_cast<int>(names.size()), texts.data(), names.data()));
    program = {created, [](nvrtcProgram owned) { nvrtc().nvrtcDestroyProgram(&owned); }};
    words.reserve(options.size());
    for (const std::string &option : options)
      words.push_back(option.c_str());
    const nvrtcResult result =
        nvrtc().nvrtcCompileProgram(created, static_cast<int>(words.size()), words.data());
    if (result == NVRTC_ERROR_COMPILATION && source.isCallers)
      fail("NVRTC refused the source:\n{}", log());
    if (result == NVRTC_ERROR_COMPILATION)
      fail("NVRTC refused a generated kernel, which is a bug in f8c; '--emit cuda' prints the "
           "source:\n{}",
           log());
    if (result == NVRTC_ERROR_INVALID_OPTION)
      fail("NVRTC {} cannot compile with {}; it knows sm_{}, and a later GPU needs a later NVRTC",
           nvrtcVersion(), options.front(), fmt::join(knownArchitectures(), ", sm_"));
    if (result != NVRTC_SUCCESS)
      fail("NVRTC cannot compile with {}: {}", options.front(), log());
  }

  std::string cubin() const { return fetch(nvrtc().nvrtcGetCUBINSize, nvrtc().nvrtcGetCUBIN); }
  std::string ptx() const { return text(nvrtc().nvrtcGetPTXSize, nvrtc().nvrtcGetPTX); }
  std::string log() const {
    return text(nvrtc().nvrtcGetProgramLogSize, nvrtc().nvrtcGetProgramLog);
  }

private:
  using GetSize = decltype(nvrtcGetPTXSize) *;
  using GetBytes = decltype(nvrtcGetPTX) *;

  std::string fetch(GetSize getSize, GetBytes getBytes) const {
    std::size_t size = 0;
    check(getSize(program.get(), &size));
    std::string bytes(size, '\0');
    check(getBytes(program.get(), bytes.data()));
    return bytes;
  }

  std::string text(GetSize getSize, GetBytes getBytes) const {
    const std::string terminated = fetch(getSize, getBytes);
    return terminated.substr(0, terminated.find('\0'));
  }

  Handle<nvrtcProgram> program;
};

/// Maps a kernel's name to the value of its `minBlocksMacroOf`.
using MinBlocks = std::map<std::string, int>;

/// Returns `lowered`, with one block fewer for each kernel of `program` that has a stack frame and
/// asks for several blocks. Frames count, and not spills, because on sm_100 a kernel at its bound
/// can get a frame that the assembler does not report as a spill.
MinBlocks lowerOccupancy(const Program &program, MinBlocks lowered) {
  const std::string report = program.log();
  const std::regex frames(R"(properties for (\w+)\n.* [1-9]\d* bytes stack frame)"),
      bound(R"(\.minnctapersm (\d+))");
  for (std::sregex_iterator match(report.begin(), report.end(), frames), end; match != end;
       ++match) {
    const std::string ptx = program.ptx();
    const std::size_t entry = std::min(ptx.find(".entry " + match->str(1) + "("), ptx.size());
    const std::string head = ptx.substr(entry, ptx.find('{', entry) - entry);
    if (std::smatch blocks; std::regex_search(head, blocks, bound) && blocks[1] != "1")
      lowered[match->str(1)] = std::stoi(blocks[1]) - 1;
  }
  return lowered;
}

std::string compileCached(const Source &source, const std::string &architecture,
                          std::string_view form,
                          const std::function<std::string(const Program &)> &output) {
  const std::vector<std::string> options = optionsFor(architecture);
  auto compile = [&] {
    for (MinBlocks lowered;;) {
      std::vector<std::string> all = options;
      for (const auto &[kernel, blocks] : lowered)
        all.push_back(fmt::format("-D{}={}", minBlocksMacroOf(kernel), blocks));
      const Program program(source, all);
      // A kernel that ignores its macro gets the same value again, which also ends the loop.
      if (const MinBlocks tried = std::exchange(lowered, lowerOccupancy(program, lowered));
          tried == lowered)
        return output(program);
    }
  };
  // The key names NVRTC's file, because its version number leaves out patch releases.
  return compileOnce({source.identity(), nvrtc().library.identity(),
                      fmt::to_string(fmt::join(options, " ")), form},
                     compile);
}

} // namespace

std::string Source::identity() const {
  std::string all = text;
  for (const auto &[name, header] : headers)
    all += fmt::format("{0}{1}{0}{2}", '\0', name, header);
  return all;
}

std::string nvrtcVersion() { return spellVersion(nvrtc().version); }

std::filesystem::path nvrtcPath() { return nvrtc().library.path(); }

std::string compileToCubin(const Source &source, const std::string &architecture) {
  return compileCached(source, architecture, "cubin", &Program::cubin);
}

std::string compileToPtx(const Source &source, const std::string &architecture) {
  return compileCached(source, architecture, "ptx", [](const Program &program) {
    std::string text = program.ptx();
    std::istringstream report(program.log());
    for (std::string line; std::getline(report, line);)
      text += "// " + line + "\n";
    return text;
  });
}

} // namespace f8c::cuda
