/// The syntax of the attributes: `<key = value, ...>`, with errors that list what is allowed.

#include "dialects/F8/IdleKeys.h"
#include "dialects/F8/Recipe.h"
#include "dialects/F8/Syntax.h"
#include "lib/support/FloatLiteral.h"
#include "lib/support/Limits.h"

#include <fmt/format.h>

#include "dialects/F8/F8Enums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "dialects/F8/F8Attributes.cpp.inc"

using namespace mlir;

namespace f8c::f8 {
namespace {

/// Parses one of `words` and gives its index.
ParseResult parseOneOf(AsmParser &parser, StringRef what, ArrayRef<StringRef> words,
                       size_t &index) {
  const SMLoc loc = parser.getCurrentLocation();
  StringRef word;
  if (succeeded(parser.parseOptionalKeyword(&word)) && llvm::is_contained(words, word)) {
    index = llvm::find(words, word) - words.begin();
    return success();
  }
  InFlightDiagnostic error = parser.emitError(loc)
                             << "expected " << what << " to be one of " << words;
  if (StringRef("\"'").contains(*loc.getPointer()))
    return error << ", without quotes";
  if (!word.empty())
    error << ", but got '" << word << "'";
  return error;
}

template <typename Enum>
  requires std::is_enum_v<Enum>
ParseResult parseValue(AsmParser &parser, StringRef key, std::optional<Enum> &value) {
  SmallVector<StringRef> words;
  while (!stringifyEnum(static_cast<Enum>(words.size())).empty())
    words.push_back(stringifyEnum(static_cast<Enum>(words.size())));
  size_t index = 0;
  const ParseResult result = parseOneOf(parser, key, words, index);
  value = static_cast<Enum>(index);
  return result;
}

ParseResult parseValue(AsmParser &parser, StringRef key, std::optional<bool> &value) {
  size_t index = 0;
  const ParseResult result = parseOneOf(parser, key, {"false", "true"}, index);
  value = index == 1;
  return result;
}

ParseResult parseValue(AsmParser &parser, StringRef, std::optional<int64_t> &value) {
  return parser.parseInteger(value.emplace());
}

ParseResult parseValue(AsmParser &parser, StringRef, Type &value) {
  return parseDtype(parser, value);
}

ParseResult parseValue(AsmParser &parser, StringRef, FloatAttr &value) {
  double number = 0;
  if (parseNumber(parser, number))
    return failure();
  value = FloatAttr::get(Float32Type::get(parser.getContext()), number);
  return success();
}

template <typename Attr>
  requires llvm::is_one_of<Attr, CastAttr, GemmAttr>::value
ParseResult parseValue(AsmParser &parser, StringRef key, Attr &value) {
  if (const SMLoc loc = parser.getCurrentLocation(); !StringRef("<#").contains(*loc.getPointer()))
    return parser.emitError(loc) << "expected keys in angle brackets: " << key
                                 << " = <key = value, ...>";
  return parser.parseCustomAttributeWithFallback(value);
}

/// Reads the `key = value` pairs of one attribute into variables.
class KeyParser {
public:
  explicit KeyParser(AsmParser &parser) : parser(parser) {}

  template <typename T>
  void operator()(StringRef key, T &value) {
    keys.push_back(key);
    readers.emplace_back([this, key, &value] { return parseValue(parser, key, value); });
  }

  ParseResult parsePair() {
    const SMLoc loc = parser.getCurrentLocation();
    size_t index = 0;
    if (parseOneOf(parser, "a key", keys, index))
      return failure();
    if (!places.try_emplace(keys[index], loc).second)
      return parser.emitError(loc)
             << "expected each key once, but got '" << keys[index] << "' again";
    return failure(parser.parseEqual() || readers[index]());
  }

  /// Returns the location of a key that has been read.
  Location locate(StringRef key) const { return parser.getEncodedSourceLoc(places.at(key)); }

  ParseResult parseAll() {
    return parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater,
                                          [&] { return parsePair(); });
  }

private:
  AsmParser &parser;
  SmallVector<StringRef> keys;
  SmallVector<std::function<ParseResult()>> readers;
  llvm::StringMap<SMLoc> places;
};

/// Prints `<key = value, ...>` for the values that are present.
class KeyPrinter {
public:
  explicit KeyPrinter(AsmPrinter &printer, StringRef first = "")
      : printer(printer), separator(first.empty() ? "" : ", ") {
    printer << "<" << first;
  }
  ~KeyPrinter() { printer << ">"; }

  template <typename T>
  void operator()(StringRef key, const T &value) {
    if (!value)
      return;
    printer << std::exchange(separator, ", ") << key << " = ";
    if constexpr (std::is_same_v<T, FloatAttr>)
      printer << floatLiteral(value.getValue().convertToFloat());
    else if constexpr (std::is_same_v<T, Type>)
      printer << value;
    else if constexpr (std::is_base_of_v<Attribute, T>)
      value.print(printer);
    else if constexpr (std::is_same_v<T, std::optional<bool>>)
      printer << (*value ? "true" : "false");
    else
      printer.getStream() << *value;
  }

private:
  AsmPrinter &printer;
  StringRef separator;
};

/// The keys of each attribute, listed once for both the parser and the printer.
template <typename Visitor, typename... Values>
void visitKeys(Visitor &&visit, std::array<StringRef, sizeof...(Values)> keys, Values &&...values) {
  const StringRef *key = keys.data();
  (visit(*key++, values), ...);
}

constexpr std::array<StringRef, 9> castKeys = {"dtype",  "granularity",  "scaling",
                                               "scale",  "history",      "amax",
                                               "margin", "power_of_two", "recast"};
constexpr std::array<StringRef, 3> gemmKeys = {"fast_accum", "high_precision", "dtype"};

template <typename Visitor>
void visitCast(Visitor &&visit, CastAttr cast) {
  visitKeys(visit, castKeys, cast.getDtype(), cast.getGranularity(), cast.getScaling(),
            cast.getScale(), cast.getHistory(), cast.getAmax(), cast.getMargin(),
            cast.getPowerOfTwo(), cast.getRecast());
}

template <typename Visitor, typename Casts, typename Gemms>
void visitOverrides(Visitor &&visit, Casts &&casts, Gemms &&gemms) {
  for (unsigned i = 0; i < numUses; ++i)
    visit(stringifyEnum(static_cast<Use>(i)), casts[i]);
  for (unsigned i = 0; i < numGemms; ++i)
    visit(stringifyEnum(static_cast<GemmKind>(i)), gemms[i]);
}

template <typename Attr, typename... Values>
Attribute parseKeyed(AsmParser &parser, std::array<StringRef, sizeof...(Values)> keys,
                     Values... values) {
  const SMLoc loc = parser.getCurrentLocation();
  KeyParser pairs(parser);
  visitKeys(pairs, keys, values...);
  if (pairs.parseAll())
    return {};
  return parser.getChecked<Attr>(loc, parser.getContext(), values...);
}

LogicalResult verifyRange(function_ref<InFlightDiagnostic()> emitError, StringRef key,
                          std::optional<int64_t> value, int64_t lowest, int64_t highest) {
  if (!value || (lowest <= *value && *value <= highest))
    return success();
  return emitError() << "expected " << key << " to be from " << lowest << " to " << highest
                     << ", but got " << *value;
}

} // namespace

Attribute CastAttr::parse(AsmParser &parser, Type) {
  using std::optional;
  return parseKeyed<CastAttr>(parser, castKeys, Type(), optional<Granularity>(),
                              optional<Scaling>(), FloatAttr(), optional<int64_t>(),
                              optional<AmaxRule>(), optional<int64_t>(), optional<bool>(),
                              optional<bool>());
}

void CastAttr::print(AsmPrinter &printer) const { visitCast(KeyPrinter(printer), *this); }

SmallVector<StringRef> keysOf(CastAttr cast) {
  SmallVector<StringRef> keys;
  auto note = [&](StringRef key, const auto &value) {
    if (value)
      keys.push_back(key);
  };
  if (cast)
    visitCast(note, cast);
  return keys;
}

LogicalResult CastAttr::verify(function_ref<InFlightDiagnostic()> emitError, Type dtype,
                               std::optional<Granularity>, std::optional<Scaling>, FloatAttr scale,
                               std::optional<int64_t> history, std::optional<AmaxRule>,
                               std::optional<int64_t> margin, std::optional<bool>,
                               std::optional<bool>) {
  if (dtype && !isFloat8(dtype))
    return emitError() << "expected dtype to be f8E4M3FN or f8E5M2, but got " << dtype;
  if (scale && (!scale.getValue().isFiniteNonZero() || scale.getValue().isNegative()))
    return emitError() << "expected scale to be a positive finite f32, but got "
                       << fmt::to_string(scale.getValue().convertToFloat());
  return success(succeeded(verifyRange(emitError, "history", history, 1, maxHistory)) &&
                 succeeded(verifyRange(emitError, "margin", margin, 0, maxMargin)));
}

Attribute GemmAttr::parse(AsmParser &parser, Type) {
  return parseKeyed<GemmAttr>(parser, gemmKeys, std::optional<bool>(), std::optional<bool>(),
                              Type());
}

void GemmAttr::print(AsmPrinter &printer) const {
  visitKeys(KeyPrinter(printer), gemmKeys, getFastAccum(), getHighPrecision(), getDtype());
}

LogicalResult GemmAttr::verify(function_ref<InFlightDiagnostic()> emitError, std::optional<bool>,
                               std::optional<bool>, Type dtype) {
  if (dtype && !isWide(dtype))
    return emitError() << "expected a GEMM's dtype to be bf16, f16 or f32, but got " << dtype;
  return success();
}

Attribute RecipeAttr::parse(AsmParser &parser, Type) {
  const SMLoc loc = parser.getCurrentLocation();
  std::optional<Preset> preset;
  std::array<CastAttr, numUses> casts;
  std::array<GemmAttr, numGemms> gemms;
  KeyParser pairs(parser);
  visitOverrides(pairs, casts, gemms);
  if (parser.parseLess() || parseValue(parser, "the preset", preset) || !preset)
    return {};
  while (succeeded(parser.parseOptionalComma()))
    if (pairs.parsePair())
      return {};
  if (parser.parseGreater())
    return {};
  const auto recipe = parser.getChecked<RecipeAttr>(loc, parser.getContext(), *preset,
                                                    ArrayRef(casts), ArrayRef(gemms));
  // A verifier would repeat the warnings for each layer that shares the recipe.
  if (recipe)
    warnOfIdleKeys(recipe, [&](StringRef key) { return pairs.locate(key); });
  return recipe;
}

void RecipeAttr::print(AsmPrinter &printer) const {
  visitOverrides(KeyPrinter(printer, stringifyEnum(getPreset())), getCasts(), getGemms());
}

void F8Dialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dialects/F8/F8Attributes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "dialects/F8/F8Ops.cpp.inc"
      >();
}

} // namespace f8c::f8
