#pragma once

#include "f8c/Device.h"
#include "f8c/Module.h"

#include <functional>
#include <optional>

namespace f8c {

/// The source of a model in the f8 dialect.
struct ModelText {
  static ModelText read(const std::filesystem::path &path);

  /// MLIR text or bytecode. Bytecode is decoded in a short-lived child process.
  std::string text;
  /// The model's name in error messages.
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
  /// If false, each op gets a kernel of its own. Results are bit-identical either way.
  bool fuse = true;
  /// Adds the code that `Context::startReport` needs. No other call runs or loads it.
  bool report = false;
  /// Called once for each warning, such as for a key of a recipe that has no effect. The argument
  /// is one line, as in "mlp.mlir:4:52: warning: ...". The library itself prints nothing.
  std::function<void(const std::string &)> onWarning = {};
};

/// Throws unless `recipe` is valid as `CompileOptions::recipe`. Returns a warning for each of its
/// keys that has no effect.
std::vector<std::string> checkRecipe(const std::string &recipe);

/// How a recipe casts one operand of a GEMM.
struct CastInfo {
  /// The text inside the `#f8.cast<...>` with which `f8.quantize` does the same.
  std::string text;
  DType dtype;
  /// The operand's rows, and its elements along the dimension that the GEMM sums over, that share a
  /// scale; 0 for all.
  std::int64_t blockRows, blockColumns;
  /// Whether every scale is a power of two.
  bool powerOfTwo;
};

/// Returns the cast of `use`, such as "input" or "weight_for_grad_input", or nothing if its GEMM
/// runs in high precision. Throws if the recipe or the use is invalid.
std::optional<CastInfo> castOf(const std::string &recipe, const std::string &use);

/// Compiles a model for each of `targets`: "cpu" (this machine), "cpu-avx2", "cpu-avx512", or a GPU
/// such as "sm_90". No GPU is needed. Any number of threads may compile at once.
Module compile(const ModelText &model, const std::vector<std::string> &targets,
               const CompileOptions &options = {});

inline Module compile(const ModelText &model, const Device &device,
                      const CompileOptions &options = {}) {
  return compile(model, std::vector{device.target()}, options);
}

/// Compiles the model in a file.
inline Module compile(const std::filesystem::path &model, const std::vector<std::string> &targets,
                      const CompileOptions &options = {}) {
  return compile(ModelText::read(model), targets, options);
}

inline Module compile(const std::filesystem::path &model, const Device &device,
                      const CompileOptions &options = {}) {
  return compile(ModelText::read(model), device, options);
}

/// One kernel launch or GEMM of a training step.
struct StepInfo {
  /// "forward", "backward" or "update".
  std::string phase;
  /// "kernel" or "gemm".
  std::string kind;
  std::string name;
  /// The bytes moved, with each buffer read or written counted once, and the FLOPs. Both are zero
  /// for a kernel that usually exits at once, such as the recast after a guessed scale.
  std::int64_t bytes = 0, flops = 0;
  /// The model's ops that this step computes, casts for, or differentiates, such as "f8.linear".
  std::vector<std::string> ops = {};
};

/// Returns the work of one training step on `target`, in order, with every gradient and no
/// checkpointing. No code is generated, and no device is needed.
std::vector<StepInfo> listSteps(const ModelText &model, const std::string &target,
                                std::int64_t tokens, const CompileOptions &options = {});

} // namespace f8c
