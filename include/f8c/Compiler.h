#pragma once

#include "f8c/Device.h"
#include "f8c/Module.h"

namespace f8c {

struct CompileOptions {
  /// The function to compile; may be empty if the model has only one.
  std::string function = {};
  /// If not empty, replaces every recipe but `none`, and keeps each GEMM's `dtype`. It is the text
  /// inside `#f8.recipe<...>`: a preset, then any overrides.
  std::string recipe = {};
  /// Off, each op gets a kernel of its own. The bits are the same.
  bool fuse = true;
  /// Adds the code that `Context::startReport` needs. No other call runs or loads it.
  bool report = false;
};

/// Compiles the model in a file for each of `targets`: "cpu" (this machine), "cpu-avx2",
/// "cpu-avx512", or a GPU such as "sm_90". No GPU is needed.
Module compile(const std::filesystem::path &model, const std::vector<std::string> &targets,
               const CompileOptions &options = {});

inline Module compile(const std::filesystem::path &model, const Device &device,
                      const CompileOptions &options = {}) {
  return compile(model, std::vector{device.target()}, options);
}

} // namespace f8c
