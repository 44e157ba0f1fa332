#pragma once

#include "dialects/F8/F8.h"

#include "llvm/Support/SourceMgr.h"

namespace f8c {

/// A model's text, with the MLIR context that works on it. Diagnostics collect here, with their
/// source lines, and leave as an `Error`: no exception may pass through MLIR.
class Source {
public:
  /// `name` is what errors call the text.
  Source(std::string_view text, const std::string &name);

  /// A module with only the function `function`, which may be empty if there is just one.
  mlir::OwningOpRef<mlir::ModuleOp> parse(const std::string &function);

  mlir::MLIRContext *context() { return &mlirContext; }
  /// Throws the diagnostics so far, unless `result` is a success.
  void check(mlir::LogicalResult result);

private:
  std::string name, diagnostics;
  llvm::raw_string_ostream stream{diagnostics};
  llvm::SourceMgr buffers;
  mlir::MLIRContext mlirContext{mlir::MLIRContext::Threading::DISABLED};
  mlir::SourceMgrDiagnosticHandler handler{buffers, &mlirContext, stream};
};

/// Parses the text inside `#f8.<kind><...>`. Reports an error and returns null if it is invalid.
mlir::Attribute parseInside(mlir::MLIRContext *context, llvm::StringRef kind, llvm::StringRef text);
inline f8::RecipeAttr parseRecipe(mlir::MLIRContext *context, llvm::StringRef text) {
  return mlir::cast_or_null<f8::RecipeAttr>(parseInside(context, "recipe", text));
}

} // namespace f8c
