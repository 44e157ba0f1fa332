#include "compiler/driver/Compile.h"
#include "lib/support/Files.h"
#include "tools/f8c/bench/Autotune.h"
#include "tools/f8c/support/Commands.h"
#include "tools/f8c/support/ModelFile.h"

#include <fmt/format.h>

#include <algorithm>

namespace f8c::cli {
namespace {

/// Returns the default target for `--emit form`. A form that only GPUs or only CPUs have implies
/// that kind of target.
std::string defaultTarget(std::string_view form) {
  if (std::ranges::count(compiler::cudaForms, form) > 0)
    return "sm_90";
  return std::ranges::count(compiler::cpuForms, form) > 0 ? "cpu" : openDevice("auto").target();
}

} // namespace

void CompileCommand::run() const {
  const ModelText text = ModelFile::read(model).source();
  std::filesystem::path path = output;
  if (path.empty() && emit.empty())
    path = std::filesystem::path(model).filename().replace_extension(".f8c");
  refuseToReplace(model, {path});
  if (tuneOn) {
    checkWritable({path});
    return compileStep(*tuneOn, text, options, tokens, {}, /*autotune=*/true).save(path);
  }
  const std::vector<std::string> names =
      targets.empty() ? std::vector{defaultTarget(emit)} : targets;
  if (emit.empty())
    return compile(text, names, options).save(path);

  std::string printed;
  for (const std::string &name : names)
    printed += f8c::compiler::emit(text, name, options, emit);
  if (path.empty())
    fmt::print("{}", printed);
  else
    writeFile(path, {printed});
}

} // namespace f8c::cli
