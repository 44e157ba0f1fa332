#pragma once

/// Parsers that take numbers and types as C and PyTorch spell them, where MLIR's own are stricter.

#include "dialects/Mlir.h"

namespace f8c::f8 {

struct WordCase {
  std::vector<llvm::StringRef> words;
  llvm::StringRef value;
};

/// Returns the value of the first case that lists `word`, or an empty string. LLVM 21 and 22 have
/// no form of `StringSwitch::Cases` in common.
llvm::StringRef lookUpWord(llvm::StringRef word, llvm::ArrayRef<WordCase> cases);

/// Returns MLIR's name for a type that is known elsewhere as `alias`, such as "e4m3" or "bfloat16".
/// Empty for any other word, and for MLIR's own names.
llvm::StringRef mlirTypeName(llvm::StringRef alias);

/// Parses a type, or an alias of one.
mlir::ParseResult parseDtype(mlir::AsmParser &parser, mlir::Type &type);

/// Parses a float, which may lack a decimal point, as `2` and `1e-5` do.
mlir::ParseResult parseNumber(mlir::AsmParser &parser, double &value);

/// Parses and prints the attribute dictionary of a norm, whose `eps` is read by `parseNumber`.
mlir::ParseResult parseNormAttributes(mlir::OpAsmParser &parser, mlir::NamedAttrList &attributes);
void printNormAttributes(mlir::OpAsmPrinter &printer, mlir::Operation *norm,
                         mlir::DictionaryAttr attributes);

} // namespace f8c::f8
