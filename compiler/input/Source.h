#pragma once

#include "dialects/F8/F8.h"
#include "f8c/Compiler.h"

#include "llvm/Support/SourceMgr.h"

namespace f8c::compiler {

/// Owns a model's text and the MLIR context that compiles it. Diagnostics are collected with their
/// source lines and thrown later by `check`, because no exception may unwind through MLIR.
class Source {
public:
  /// `text` may also be MLIR bytecode. `name` is what errors call it.
  Source(std::string_view text, const std::string &name);

  /// Returns a module with only the function that `options` choose. Later calls of `check` pass
  /// warnings to `options.onWarning`.
  mlir::OwningOpRef<mlir::ModuleOp> parse(const CompileOptions &options);

  mlir::MLIRContext *context() { return &mlirContext; }
  /// Passes on the new warnings. Then throws the errors so far, unless `result` is a success.
  void check(mlir::LogicalResult result);

private:
  /// Returns the whole module, or null after an error.
  mlir::OwningOpRef<mlir::ModuleOp> parseAll();
  /// Queues a warning for `check`. Fails for any other diagnostic, which passes it on to `handler`.
  mlir::LogicalResult collectWarning(mlir::Diagnostic &diagnostic);

  std::string name, diagnostics;
  llvm::raw_string_ostream stream{diagnostics};
  std::function<void(const std::string &)> onWarning;
  /// Deduplicates warnings, since the pipeline runs once for each target.
  llvm::StringSet<> seenWarnings;
  std::vector<std::string> pendingWarnings;
  llvm::SourceMgr buffers;
  mlir::MLIRContext mlirContext{mlir::MLIRContext::Threading::DISABLED};
  mlir::SourceMgrDiagnosticHandler handler{buffers, &mlirContext, stream};
  mlir::ScopedDiagnosticHandler warningHandler{
      &mlirContext, [this](mlir::Diagnostic &diagnostic) { return collectWarning(diagnostic); }};
};

/// Parses the text inside `#f8.<kind><...>`. Reports an error and returns null if it is invalid.
mlir::Attribute parseInside(mlir::MLIRContext *context, llvm::StringRef kind, llvm::StringRef text);
inline f8::RecipeAttr parseRecipe(mlir::MLIRContext *context, llvm::StringRef text) {
  return mlir::cast_or_null<f8::RecipeAttr>(parseInside(context, "recipe", text));
}

} // namespace f8c::compiler
