#pragma once

/// CUDA compilation at run time, for both the compiler's kernels and the runtime's own.
///
/// NVIDIA's libraries are opened on first use, so a program runs without them, and compiling needs
/// no GPU. device/ has the headers that all kernels share. Results are bit-identical to the CPU's
/// only under the options that this folder passes, so all device code is compiled through it.

#include <filesystem>
#include <map>
#include <string>

namespace f8c::cuda {

/// A translation unit, and the headers that it may include. `f8c_embed` in cmake/Helpers.cmake
/// generates one from files of this project.
struct Source {
  /// Returns a string that changes whenever the text or any header does, for cache keys.
  std::string identity() const;

  std::string text;
  /// Maps the name in an `#include "..."` to that header's text.
  std::map<std::string, std::string> headers = {};
  /// Whether a user of f8c wrote the text, so that an error in it is no bug in f8c.
  bool isCallers = false;
};

/// Returns the name of the macro by which a kernel's occupancy can be lowered.
///
/// The blocks that a kernel asks to fit on one multiprocessor bound its registers, and only the
/// assembler can tell if those suffice. So a kernel passes this macro as the second argument of its
/// `__launch_bounds__`, and defines it under `#ifndef`. While the assembler gives the kernel a
/// stack frame, the source is compiled again with the macro defined as one block fewer, down to 1.
inline std::string minBlocksMacroOf(const std::string &kernel) {
  return "F8C_MIN_BLOCKS_" + kernel;
}

/// Returns NVRTC's version, such as "13.0".
std::string nvrtcVersion();
std::filesystem::path nvrtcPath();

/// Compiles for `architecture`, such as "sm_90", through the disk cache. A failure throws an
/// `Error` that holds NVRTC's log.
std::string compileToCubin(const Source &source, const std::string &architecture);

/// Returns the PTX of that same cubin, followed by the assembler's report on registers and spills.
std::string compileToPtx(const Source &source, const std::string &architecture);

} // namespace f8c::cuda
