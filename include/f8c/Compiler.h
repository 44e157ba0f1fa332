#pragma once

#include "f8c/Device.h"
#include "f8c/Module.h"

#include <functional>

namespace f8c {

/// A model in the dialect.
struct ModelText {
  static ModelText read(const std::filesystem::path &path);

  /// Its text, or its MLIR bytecode. Bytecode is decoded in a short-lived child process.
  std::string text;
  /// What errors call it.
  std::string name = "model.mlir";
};

struct CompileOptions {
  /// The function to compile; may be empty if the model has only one.
  std::string function = {};
  /// If not empty, replaces every recipe but `none`, and keeps each GEMM's `dtype`. It is the text
  /// inside `#f8.recipe<...>`: a preset, then any overrides.
  std::string recipe = {};
  /// Gives every parameter an f32 gradient, as `{f32_gradient}` does for one.
  bool f32Gradients = false;
  /// Off, each op gets a kernel of its own. The bits are the same.
  bool fuse = true;
  /// Adds the code that `Context::startReport` needs. No other call runs or loads it.
  bool report = false;
  /// Called once for each warning, such as for a key of a recipe that has no effect. It gets one
  /// line, as in "mlp.mlir:4:52: warning: ...". The library itself prints nothing.
  std::function<void(const std::string &)> onWarning = {};
};

/// Throws unless `recipe` is valid as `CompileOptions::recipe`. Returns a warning for each of its
/// keys that has no effect.
std::vector<std::string> checkRecipe(const std::string &recipe);

/// Compiles a model for each of `targets`: "cpu" (this machine), "cpu-avx2", "cpu-avx512", or a GPU
/// such as "sm_90". No GPU is needed. Any number of threads may compile at once.
Module compile(const ModelText &model, const std::vector<std::string> &targets,
               const CompileOptions &options = {});

inline Module compile(const ModelText &model, const Device &device,
                      const CompileOptions &options = {}) {
  return compile(model, std::vector{device.target()}, options);
}

/// The same for the model in a file.
inline Module compile(const std::filesystem::path &model, const std::vector<std::string> &targets,
                      const CompileOptions &options = {}) {
  return compile(ModelText::read(model), targets, options);
}

inline Module compile(const std::filesystem::path &model, const Device &device,
                      const CompileOptions &options = {}) {
  return compile(ModelText::read(model), device, options);
}

} // namespace f8c
