#pragma once

#include "f8c/Compiler.h"

namespace f8c::cli {

/// The contents of a command's model file: text, MLIR bytecode or a compiled artifact. A command
/// reads its file once, since that may be a pipe.
struct ModelFile {
  static ModelFile read(const std::string &path);
  static constexpr const char *standardInput = "<stdin>";

  /// Whether it is meant as an artifact, by its extension or its first bytes.
  bool isCompiled() const;
  /// Throws if it is compiled.
  ModelText source() const;
  /// Throws unless it is a valid artifact.
  Module load() const;

  /// What errors call it.
  std::string name;
  std::string bytes;
};

} // namespace f8c::cli
