#include "dialects/F8/Syntax.h"

#include "mlir/AsmParser/AsmParser.h"

using namespace mlir;

namespace f8c::f8 {
namespace {

/// Returns the word at the parser's position, which may contain the `extra` characters. The scan is
/// bounded, because MLIR's buffers end with a zero byte.
StringRef peekWord(AsmParser &parser, StringRef extra) {
  const char *begin = parser.getCurrentLocation().getPointer(), *end = begin;
  while (llvm::isAlnum(*end) || extra.contains(*end))
    ++end;
  return {begin, static_cast<size_t>(end - begin)};
}

ParseResult parseEps(OpAsmParser &parser, Attribute &eps) {
  const SMLoc loc = parser.getCurrentLocation();
  if (*loc.getPointer() == '#') {
    if (parser.parseAttribute(eps))
      return failure();
    if (auto aliased = dyn_cast<FloatAttr>(eps); aliased && aliased.getType().isF64())
      return success();
    return parser.emitError(loc) << "expected eps to be an f64, but got " << eps;
  }
  const bool isBits = peekWord(parser, "").starts_with("0x");
  double value = 0;
  Type type = parser.getBuilder().getF64Type();
  if (parseNumber(parser, value) ||
      (succeeded(parser.parseOptionalColon()) && parser.parseType(type)))
    return failure();
  if (!type.isF64() && (isBits || !type.isF32()))
    return parser.emitError(loc) << "expected eps to be an f64, but got " << type;
  eps = parser.getBuilder().getF64FloatAttr(value);
  return success();
}

} // namespace

StringRef lookUpWord(StringRef word, ArrayRef<WordCase> cases) {
  for (const WordCase &each : cases)
    if (llvm::is_contained(each.words, word))
      return each.value;
  return "";
}

StringRef mlirTypeName(StringRef alias) {
  StringRef bare = alias;
  bare.consume_front("torch.");
  const std::string lower = bare.lower();
  const StringRef name = lookUpWord(
      lower, {
                 {{"e4m3", "e4m3fn", "f8e4m3fn", "f8_e4m3", "fp8_e4m3", "fp8e4m3"}, "f8E4M3FN"},
                 {{"float8_e4m3", "float8_e4m3fn", "fp8_e4m3fn"}, "f8E4M3FN"},
                 {{"e5m2", "f8e5m2", "f8_e5m2", "fp8_e5m2", "fp8e5m2", "float8_e5m2"}, "f8E5M2"},
                 {{"bf16", "bfloat16"}, "bf16"},
                 {{"f16", "fp16", "float16", "half"}, "f16"},
                 {{"f32", "fp32", "float32", "float"}, "f32"},
             });
  return name == alias ? "" : name;
}

ParseResult parseDtype(AsmParser &parser, Type &type) {
  const StringRef word = peekWord(parser, "_.");
  if (const StringRef name = mlirTypeName(word); !name.empty()) {
    type = mlir::parseType(name, parser.getContext());
    return parser.parseKeyword(word);
  }
  const SMLoc loc = parser.getCurrentLocation();
  if (const OptionalParseResult result = parser.parseOptionalType(type); result.has_value())
    return *result;
  return parser.emitError(loc)
         << "expected dtype to be f8E4M3FN or f8E5M2 for a cast, and bf16, f16 "
            "or f32 for a GEMM, without quotes";
}

ParseResult parseNumber(AsmParser &parser, double &value) {
  const StringRef word = peekWord(parser, ".+-");
  if (word.find_first_not_of("0123456789eE+-") != StringRef::npos || word.getAsDouble(value))
    return parser.parseFloat(value);
  // To MLIR's lexer, `1e-5` is an integer, a keyword, a minus and another integer.
  while (parser.getCurrentLocation().getPointer() < word.end()) {
    StringRef keyword;
    APInt digits;
    if (failed(parser.parseOptionalMinus()) && failed(parser.parseOptionalPlus()) &&
        failed(parser.parseOptionalKeyword(&keyword)) &&
        !parser.parseOptionalInteger(digits).has_value())
      return failure();
  }
  return success();
}

ParseResult parseNormAttributes(OpAsmParser &parser, NamedAttrList &attributes) {
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::OptionalBraces, [&]() -> ParseResult {
    const SMLoc loc = parser.getCurrentLocation();
    std::string key;
    Attribute eps;
    if (parser.parseKeywordOrString(&key))
      return failure();
    if (key != "eps" || attributes.get(key))
      return parser.emitError(loc) << "expected only 'eps', once, but got '" << key << "'";
    if (parser.parseEqual() || parseEps(parser, eps))
      return failure();
    attributes.append(key, eps);
    return success();
  });
}

void printNormAttributes(OpAsmPrinter &printer, Operation *, DictionaryAttr attributes) {
  printer.printOptionalAttrDict(attributes.getValue());
}

} // namespace f8c::f8
