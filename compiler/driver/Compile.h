#pragma once

/// compiler/driver/ takes a model from text to an artifact. For each target it runs the pipeline on
/// a copy of the model, exports the plan, and has the target generate code. Diagnostics become an
/// `Error` here, since no exception may unwind through MLIR.
///
/// This header has the entry points beyond the public `compile`, for f8c's own tools and tests.

#include "f8c/Compiler.h"

#include <functional>
#include <span>

namespace f8c::compiler {

class Target;

/// The phases of the pipeline, in order, and the forms of code that follow them.
constexpr std::array<std::string_view, 5> phaseNames = {"flatten", "differentiate", "expand",
                                                        "fuse", "plan"};
constexpr std::array<std::string_view, 3> cpuForms = {"vector", "llvm", "asm"};
constexpr std::array<std::string_view, 2> cudaForms = {"cuda", "ptx"};

/// Maps a kernel's symbol to the index of one of its target's tilings, below `countTilings`.
using Tilings = std::function<int(const std::string &symbol)>;
int countTilings(const std::string &target);

Module compileTiled(const ModelText &model, const std::vector<std::string> &targets,
                    const CompileOptions &options, const Tilings &tilings);
Module compileFor(const ModelText &model, std::span<const std::unique_ptr<Target>> targets,
                  const CompileOptions &options = {}, const Tilings &tilings = nullptr);

/// Returns the IR after a phase, or a form of `target`'s code, as text.
std::string emit(const ModelText &model, const std::string &target, const CompileOptions &options,
                 const std::string &form);

} // namespace f8c::compiler
