#pragma once

#include "f8c/Compiler.h"

namespace f8c::cli {

/// The contents of a command's model file: text, MLIR bytecode or a compiled artifact. A command
/// reads its file once, since that may be a pipe.
struct ModelFile {
  static ModelFile read(const std::string &path);
  static constexpr const char *standardInput = "<stdin>";

  /// Whether the file is meant as an artifact, by its extension or its first bytes.
  bool isCompiled() const;
  /// Throws if the file is compiled.
  ModelText source() const;
  /// Throws unless the file is a valid artifact.
  Module load() const;

  /// The file's name in error messages.
  std::string name;
  std::string bytes;
};

} // namespace f8c::cli
