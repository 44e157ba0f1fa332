#include "compiler/input/Advice.h"

#include "compiler/input/Elementwise.h"
#include "dialects/F8/Syntax.h"

#include "llvm/Support/Regex.h"

using namespace mlir;

namespace f8c::compiler {
namespace {

/// Returns the op that does the work of one that other dialects call `stem`; empty if there is
/// none.
StringRef opForSynonym(StringRef stem) {
  return f8::lookUpWord(
      stem, {
                {{"matmul", "batch_matmul", "mm", "addmm", "dot", "dot_general"}, "f8.linear"},
                {{"gemm", "dense", "fully_connected"}, "f8.linear"},
                {{"parameter", "weight"}, "f8.param"},
                {{"slice", "extract_slice", "chunk"}, "f8.split"},
                {{"broadcast_in_dim", "expand", "splat"}, "f8.broadcast"},
                {{"view", "expand_shape", "collapse_shape", "flatten", "unsqueeze"}, "f8.reshape"},
                {{"cat", "concatenate"}, "f8.concat"},
                {{"cross_entropy", "nll_loss", "loss"}, "f8.linear_cross_entropy"},
                {{"logistic"}, "f8.sigmoid"},
                {{"swish"}, "f8.silu"},
                {{"addi", "plus"}, "arith.addf"},
                {{"subi", "subtract"}, "arith.subf"},
                {{"muli", "multiply"}, "arith.mulf"},
                {{"divide"}, "arith.divf"},
                {{"negate"}, "arith.negf"},
                {{"max", "maxf"}, "arith.maximumf"},
                {{"min", "minf"}, "arith.minimumf"},
                {{"compare"}, "arith.cmpf"},
                {{"where"}, "arith.select"},
                {{"const"}, "arith.constant"},
                {{"convert", "cast"}, "arith.extf' or 'arith.truncf"},
                {{"exponential"}, "math.exp"},
                {{"power"}, "math.powf"},
                {{"sine"}, "math.sin"},
                {{"cosine"}, "math.cos"},
                {{"func", "def", "function"}, "func.func"},
            });
}

bool isWordCharacter(char c) { return llvm::isAlnum(c) || StringRef("_.+-").contains(c); }

/// Returns advice if `word` is a float as C or Python spell it but MLIR does not; else nothing.
std::string adviceForNumber(StringRef word) {
  if (llvm::is_contained({"inf", "infinity", "nan"}, word.ltrim("+-").lower()))
    return "write the bits of an f32: 0x7F800000 is infinity, 0xFF800000 is its negative, and "
           "0x7FC00000 is NaN";
  SmallVector<StringRef> parts;
  if (!llvm::Regex(R"(^\+?(-?)([0-9]*)(\.?)([0-9]*)([eE][-+]?[0-9]+)?[fF]?$)").match(word, &parts))
    return "";
  const StringRef whole = parts[2], point = parts[3], fraction = parts[4], exponent = parts[5];
  if ((whole.empty() && fraction.empty()) || (point.empty() && exponent.empty()))
    return "";
  const std::string spelled =
      (parts[1] + (whole.empty() ? "0" : whole) + "." + (point.empty() ? "0" : fraction) + exponent)
          .str();
  return spelled == word
             ? ""
             : "a float has digits and a decimal point, and no suffix: write " + spelled;
}

StringRef adviceForKey(StringRef key) {
  return f8::lookUpWord(
      key,
      {
          {{"recipe", "f8.recipe"}, "write a recipe as in #f8.recipe<rowwise>, without quotes"},
          {{"cast"}, "write a cast as in #f8.cast<dtype = f8E5M2>, without quotes"},
          {{"approximate"}, R"(write "tanh" or "none", in double quotes)"},
          {{"reduction"}, R"(write "mean" or "sum", in double quotes)"},
          {{"ignore_index", "chunk"}, "write an integer, with no type"},
          {{"f8.name"}, "write the name in double quotes"},
          {{"soft_cap"}, "write a number as in 30.0"},
          {{"eps"}, "write a float as in 1.0e-5"},
          {{"frozen", "f8.frozen", "f32_gradient", "transposed"},
           "a flag has no value: write its name alone, or leave it out"},
      });
}

/// `before` is the text up to `word`, and `rest` is the text from its start.
std::string adviceForSyntax(StringRef message, StringRef before, StringRef word, StringRef rest) {
  if (message.contains("failed to satisfy constraint"))
    return adviceForKey(message.split("attribute '").second.split('\'').first).str();
  if (message.starts_with("unexpected character") || message == "invalid attribute name")
    return "outside strings a model is plain ASCII, its quotes are \", and a comment begins with "
           "//";
  if (message == "expected SSA operand")
    return "operands are %values with no parentheses, and a number needs an arith.constant";
  if (message.contains("expected builtin.function"))
    return "write this op's types as (operands) -> results";
  if (message.starts_with("unknown attribute"))
    return adviceForKey("recipe").str();
  if (StringRef key = before.rtrim(); key.consume_back("=") && !rest.starts_with("#")) {
    key = key.rtrim();
    const StringRef advice = adviceForKey(key.substr(key.find_last_of("{, \t\n") + 1));
    if (!advice.empty())
      return advice.str();
  }
  if (message.contains("floating") && message.contains("integer"))
    return "a float has a decimal point, as in 2.0";
  if (const StringRef type = f8::mlirTypeName(word.substr(word.rfind('x') + 1)); !type.empty())
    return ("write the type as " + type).str();
  if (message.contains("non-function type") || message.contains("dimension"))
    if (message.starts_with("expected") || message.starts_with("invalid"))
      return "write a type as in tensor<?x96xbf16>, with ? for a size that varies";
  return "";
}

} // namespace

std::string adviceForOp(MLIRContext *context, StringRef name) {
  SmallVector<StringRef> known;
  for (const RegisteredOperationName op : context->getRegisteredOperations())
    if (op.getDialectNamespace() == "f8")
      known.push_back(op.getStringRef());
  llvm::sort(known);
  const std::string ofF8 = llvm::join(known, ", ");
  for (const StringRef op : elementwiseOpNames())
    if (!op.starts_with("step."))
      known.push_back(op);

  const std::string lower = name.lower();
  SmallVector<StringRef> stems = llvm::to_vector(llvm::split(lower, '.'));
  if (stems.size() > 1)
    stems.erase(stems.begin());
  auto suggest = [](StringRef op) { return ("write '" + op + "'").str(); };
  for (const StringRef stem : stems) {
    for (const StringRef op : known)
      if (const StringRef own = op.split('.').second; own == stem || own == (stem + "f").str())
        return suggest(op);
    if (const StringRef op = opForSynonym(stem); !op.empty())
      return suggest(op);
  }
  // A misspelling. Short names that differ in one letter, such as relu and selu, are other ops.
  for (const StringRef op : known)
    if (const StringRef own = op.split('.').second;
        op.starts_with("f8.") && own.edit_distance(stems.back()) <= own.size() / 5)
      return suggest(op);
  return "a model has " + ofF8 + ", and the elementwise ops of arith and math in docs/dialect.md";
}

std::string withAdvice(MLIRContext *context, StringRef message, StringRef text, size_t offset) {
  // The parser reports a missing token at the end of the one before it.
  size_t begin = std::min(text.find_first_not_of(" \t", offset), text.size());
  while (begin > 0 && isWordCharacter(text[begin - 1]))
    --begin;
  const StringRef rest = text.substr(begin), word = rest.take_while(isWordCharacter);
  // The `e` of `1e-5` would otherwise pass for an unknown op.
  if (const std::string advice = adviceForNumber(word); !advice.empty())
    return (message + "; " + advice).str();

  // These messages of MLIR's recommend flags that f8c does not have.
  if (message.contains("unregistered") || message.contains("not found for custom op") ||
      (message.starts_with("custom op") && message.contains("is unknown"))) {
    const bool isCustom = message.contains("custom op '");
    StringRef name = rest.ltrim("\"!#").take_while(isWordCharacter);
    if (isCustom)
      name = message.split("custom op '").second.split('\'').first;
    else if (message.starts_with("operation")) // This error lies after the quoted name.
      name = text.take_front(offset).rsplit('"').first.rsplit('"').second;
    if (llvm::is_contained({"step", "kernel", "plan"}, name.split('.').first) ||
        message.contains("\"step\""))
      return "expected a model, but got the IR of a later phase, which only f8c-opt reads";
    if (isCustom || message.starts_with("operation") || message.starts_with("unregistered op"))
      return ("f8c has no op '" + name + "'; " + adviceForOp(context, name)).str();
    return "f8c has no types or attributes of other dialects; write a type as in "
           "tensor<?x96xbf16>, and a recipe as in #f8.recipe<rowwise>";
  }
  const std::string advice = adviceForSyntax(message, text.take_front(begin), word, rest);
  return advice.empty() ? message.str() : (message + "; " + advice).str();
}

} // namespace f8c::compiler
