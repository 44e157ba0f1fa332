#include "lib/cuda/Nvrtc.h"

#include "lib/Cache.h"
#include "lib/Fail.h"
#include "lib/SharedLibrary.h"

#include <cuda.h>
#include <nvrtc.h>

#include <sstream>

namespace f8c::cuda {
namespace {

struct Nvrtc {
  SharedLibrary library{fmt::format("libnvrtc.so.{}", CUDA_VERSION / 1000),
                        fmt::format("NVRTC from CUDA {}", CUDA_VERSION / 1000)};
  F8C_IMPORT(nvrtcVersion);
  F8C_IMPORT(nvrtcGetErrorString);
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

/// Fused multiply-adds would round differently from the CPU, and from unfused kernels.
/// Splitting spreads the kernels over all cores, and gives the same code on each run.
std::vector<std::string> optionsFor(const std::string &architecture) {
  return {"-arch=" + architecture, "--fmad=false", "-std=c++17", "--minimal", "--split-compile=0"};
}

class Program {
public:
  Program(const std::string &source, const std::vector<std::string> &options) {
    nvrtcProgram created = nullptr;
    check(nvrtc().nvrtcCreateProgram(&created, source.c_str(), "f8c.cu", 0, nullptr, nullptr));
    program = {created, [](nvrtcProgram owned) { nvrtc().nvrtcDestroyProgram(&owned); }};
    std::vector<const char *> words;
    words.reserve(options.size());
    for (const std::string &option : options)
      words.push_back(option.c_str());
    const nvrtcResult result =
        nvrtc().nvrtcCompileProgram(created, static_cast<int>(words.size()), words.data());
    if (result == NVRTC_ERROR_COMPILATION)
      fail("NVRTC refused a generated kernel, which is a bug in f8c; '--emit cuda' prints the "
           "source:\n{}",
           log());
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

} // namespace

std::string_view numericsSource() {
  return
#include "lib/cuda/Numerics.inc"
      ;
}

std::string compileToCubin(const std::string &source, const std::string &architecture) {
  int major = 0, minor = 0;
  check(nvrtc().nvrtcVersion(&major, &minor));
  const std::vector<std::string> options = optionsFor(architecture);
  return compileOnce({source, fmt::format("NVRTC {}.{} {}", major, minor, fmt::join(options, " "))},
                     [&] { return Program(source, options).cubin(); });
}

std::string compileToPtx(const std::string &source, const std::string &architecture) {
  std::vector<std::string> options = optionsFor(architecture);
  options.emplace_back("--ptxas-options=-v");
  const Program program(source, options);
  std::string text = program.ptx();
  std::istringstream report(program.log());
  for (std::string line; std::getline(report, line);)
    text += "// " + line + "\n";
  return text;
}

} // namespace f8c::cuda
