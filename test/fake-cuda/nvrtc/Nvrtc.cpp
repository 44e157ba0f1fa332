/// Stands in for libnvrtc. Its cubins hold code for the host, and it makes no PTX.

#include "test/fake-cuda/Image.h"
#include "test/fake-cuda/Refusal.h"
#include "test/fake-cuda/driver/Settings.h"
#include "test/fake-cuda/nvrtc/HostCompiler.h"
#include "test/fake-cuda/nvrtc/Includes.h"

#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <regex>
#include <span>

using namespace f8c::fake;

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming): nvrtc.h names it.
struct _nvrtcProgram {
  ProgramText source;
  std::string log = {}, cubin = {};
};

namespace {

/// Those of NVRTC 13.0.
constexpr std::array architectures = {75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};

struct Options {
  explicit Options(std::span<const char *const> words) {
    static const std::regex architecture(
        R"((?:-arch|--gpu-architecture)=(sm|compute)_(\d+)([af]?))"),
        fmad("--?fmad=(true|false)"),
        harmless(R"(--?(std=c\+\+(17|20)|minimal|split-compile=\d+|lineinfo|ptxas-options=.*))");
    for (const char *word : words) {
      std::cmatch match;
      if (std::regex_match(word, match, architecture)) {
        isVirtual = match[1] == "compute";
        capability = std::stoi(match[2]);
        isSpecific = match[3] == "a";
        require(std::ranges::count(architectures, capability) == 1, NVRTC_ERROR_INVALID_OPTION,
                "invalid value for --gpu-architecture (-arch)");
      } else if (std::regex_match(word, match, fmad)) {
        fusesMultiplyAdd = match[1] == "true";
      } else {
        const bool skipsCache =
            word == std::string_view("--no-cache") && Settings::get().driverVersion >= 12090;
        require(skipsCache || std::regex_match(word, harmless), NVRTC_ERROR_INVALID_OPTION,
                "unrecognized option {}", word);
      }
    }
  }

  int capability = architectures.front();
  bool isVirtual = true, isSpecific = false, fusesMultiplyAdd = true;
};

std::string buildCubin(const std::string &source, const Options &options) {
  const std::string code = compileForHost(source, options.capability, options.fusesMultiplyAdd);
  if (options.isVirtual)
    return "";
  Image head{{}, options.capability, options.isSpecific, code.size(), source.size()};
  std::ranges::copy(Image::expectedMagic, head.magic);
  return std::string(reinterpret_cast<const char *>(&head), sizeof head) + code + source;
}

template <typename Body>
nvrtcResult withProgram(std::string_view name, nvrtcProgram program, Body body) {
  return answer<nvrtcResult>(name, [&] {
    require(program != nullptr, NVRTC_ERROR_INVALID_PROGRAM, "the program is null");
    body();
  });
}

nvrtcResult refusePtx(std::string_view name) {
  return Refusal(NVRTC_ERROR_INVALID_INPUT, "only the real NVRTC makes PTX").report(name);
}

} // namespace

const char *nvrtcGetErrorString(nvrtcResult result) {
  switch (result) {
#define F8C_NAME(name)                                                                             \
  case name:                                                                                       \
    return #name
    F8C_NAME(NVRTC_SUCCESS);
    F8C_NAME(NVRTC_ERROR_INVALID_INPUT);
    F8C_NAME(NVRTC_ERROR_INVALID_PROGRAM);
    F8C_NAME(NVRTC_ERROR_INVALID_OPTION);
    F8C_NAME(NVRTC_ERROR_COMPILATION);
  default:
    return "NVRTC_ERROR unknown";
  }
}

nvrtcResult nvrtcVersion(int *major, int *minor) {
  *major = static_cast<int>(Settings::get().driverVersion / 1000);
  *minor = static_cast<int>(Settings::get().driverVersion % 1000 / 10);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int *count) {
  *count = architectures.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *all) {
  std::ranges::copy(architectures, all);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *, int headers,
                               const char *const *texts, const char *const *names) {
  return answer<nvrtcResult>(__func__, [&] {
    require(program != nullptr, NVRTC_ERROR_INVALID_PROGRAM, "the program is null");
    require(source && (headers == 0 || (headers > 0 && texts && names)), NVRTC_ERROR_INVALID_INPUT,
            "expected a source, and a text and a name for each header");
    *program = new _nvrtcProgram{.source = {.text = source}};
    for (int i = 0; i < headers; ++i)
      (*program)->source.headers.emplace(names[i], texts[i]);
  });
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) {
  return withProgram(__func__, program ? *program : nullptr,
                     [&] { delete std::exchange(*program, nullptr); });
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *words) {
  return withProgram(__func__, program, [&] {
    try {
      program->cubin =
          buildCubin(program->source.expandIncludes(), Options({words, words + count}));
    } catch (const Refusal<nvrtcResult> &refusal) {
      program->log = refusal.what();
      refuse(refusal.status, "see the program's log");
    }
  });
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *size) {
  return withProgram(__func__, program, [&] { *size = program->log.size() + 1; });
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *log) {
  return withProgram(__func__, program, [&] { *std::ranges::copy(program->log, log).out = '\0'; });
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *size) {
  return withProgram(__func__, program, [&] { *size = program->cubin.size(); });
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *cubin) {
  return withProgram(__func__, program, [&] { std::ranges::copy(program->cubin, cubin); });
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram, size_t *) { return refusePtx(__func__); }
nvrtcResult nvrtcGetPTX(nvrtcProgram, char *) { return refusePtx(__func__); }
