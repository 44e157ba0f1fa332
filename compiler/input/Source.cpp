#include "compiler/input/Source.h"

#include "compiler/input/Advice.h"
#include "compiler/input/Bytecode.h"
#include "dialects/F8/ModelDialects.h"
#include "lib/support/Fail.h"
#include "lib/support/Limits.h"
#include "lib/support/Nesting.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/Regex.h"

using namespace mlir;

namespace f8c::compiler {
namespace {

/// Returns the offset of an alias that expands past the limits. Aliases of aliases can nest, or
/// double in size, with no bracket to show it. A definition is taken to end with the first line
/// that closes its brackets.
std::optional<size_t> findHugeAlias(StringRef bare) {
  struct Expansion {
    size_t bytes = 0;
    int depth = 0;
  };
  llvm::StringMap<Expansion> aliases;
  Expansion *current = nullptr;
  for (size_t offset = 0, brackets = 0; offset < bare.size(); ++offset) {
    const char c = bare[offset];
    brackets += StringRef("([{<").contains(c) ? 1 : 0;
    brackets -= StringRef(")]}>").contains(c) && brackets > 0 && bare[offset - 1] != '-' ? 1 : 0;
    if (current && c == '\n' && brackets == 0 && current->bytes > 1)
      current = nullptr;
    if (current && !llvm::isSpace(c))
      ++current->bytes;
    if (c != '!' && c != '#')
      continue;
    const StringRef rest = bare.drop_front(offset + 1).drop_while([](char next) {
      return llvm::isAlnum(next) || StringRef("_$.-").contains(next);
    });
    const StringRef name = bare.slice(offset, bare.size() - rest.size());
    if (brackets == 0 && rest.ltrim().starts_with("=")) {
      current = &(aliases[name] = {});
      offset += name.size() - 1;
    } else if (const auto used = aliases.find(name);
               current && used != aliases.end() && &used->second != current) {
      current->bytes += used->second.bytes;
      current->depth = std::max(current->depth, used->second.depth + 1);
      if (current->bytes > maxModelBytes || current->depth > maxNesting)
        return offset;
    }
  }
  return std::nullopt;
}

/// Finds text that would overflow the stack of MLIR's parser or keep it busy for hours. Returns its
/// offset and an error message.
std::optional<std::pair<size_t, std::string>> findHazard(StringRef text) {
  const std::string bare = blankStringsAndComments(text);
  if (const std::optional<size_t> offset = findTooDeep(bare))
    return {{*offset, fmt::format("brackets are nested deeper than the limit of {}", maxNesting)}};
  if (const std::optional<size_t> offset = findHugeAlias(bare))
    return {{*offset, fmt::format("an alias expands past the limit of {} levels or {} MiB",
                                  maxNesting, maxModelBytes >> 20)}};
  // An affine expression nests without brackets.
  if (SmallVector<StringRef> match;
      llvm::Regex("affine_(map|set)[[:space:]]*<").match(bare, &match))
    return {{match[0].data() - bare.data(), "a model has no use for an affine_" + match[1].str()}};
  // The time to read an integer grows with the cube of its length, and a shape with the square.
  for (size_t offset = 0, length = 0; offset < bare.size(); ++offset) {
    length = llvm::isAlnum(bare[offset]) ? length + 1 : 0;
    if (length > maxWordBytes)
      return {{offset, fmt::format("a word or number is longer than the limit of {} characters",
                                   maxWordBytes)}};
  }
  return std::nullopt;
}

/// MLIR's parser drops a key that it does not know from the `<{...}>` of an op in generic form.
/// Returns the first such key, as a part of `text`.
std::optional<StringRef> findUnknownProperty(MLIRContext *context, StringRef text) {
  const std::string blanked = blankStringsAndComments(text);
  const StringRef bare = blanked;
  std::optional<RegisteredOperationName> op;
  for (size_t offset = 0, depth = 0, operands = 0; offset < bare.size(); ++offset) {
    const char c = bare[offset];
    if (!op) {
      operands = c == '(' ? offset : operands;
      if (c != ')' || operands == 0 || !bare.substr(offset + 1).ltrim().starts_with("<"))
        continue;
      StringRef before = text.take_front(std::exchange(operands, 0)).rtrim();
      if (before.consume_back("\""))
        op = RegisteredOperationName::lookup(before.rsplit('"').second, context);
      continue;
    }
    depth += StringRef("([{<").contains(c) ? 1 : 0;
    if (StringRef(")]}>").contains(c) && bare[offset - 1] != '-' && --depth == 0)
      op.reset();
    if (depth != 2 || (c != '{' && c != ','))
      continue;
    const StringRef key = text.substr(offset + 1).ltrim(" \t\r\n\"").take_while([](char next) {
      return llvm::isAlnum(next) || next == '_' || next == '.';
    });
    if (op && !key.empty() && !llvm::is_contained(op->getAttributeNames(), key))
      return key;
  }
  return std::nullopt;
}

/// Returns the result of `parse`, or null if it reports an error. After an attribute, MLIR
/// reports some stray characters and then goes on as if they were not there.
template <typename Parse>
auto parseStrictly(MLIRContext *context, Parse parse) -> decltype(parse()) {
  bool hasError = false;
  const ScopedDiagnosticHandler watcher(context, [&](Diagnostic &diagnostic) {
    hasError |= diagnostic.getSeverity() == DiagnosticSeverity::Error;
    return failure(); // The next handler gets it too.
  });
  auto parsed = parse();
  if (hasError)
    return {};
  return parsed;
}

/// Returns the functions that a file offers as models: those that are neither private nor called,
/// or all if there are none.
SmallVector<func::FuncOp> findEntries(ModuleOp module) {
  llvm::StringSet<> called;
  module.walk([&](func::CallOp call) { called.insert(call.getCallee()); });
  const auto all = llvm::to_vector(module.getOps<func::FuncOp>());
  const auto entries = llvm::filter_to_vector(all, [&](func::FuncOp function) {
    return function.isPublic() && !called.contains(function.getSymName());
  });
  return entries.empty() ? all : entries;
}

/// Moves `entry` into a module of its own, followed by all that it calls as private functions.
OwningOpRef<ModuleOp> extract(ModuleOp module, func::FuncOp entry) {
  const SymbolTable functions(module);
  SetVector<func::FuncOp> reached;
  reached.insert(entry);
  for (size_t next = 0; next < reached.size(); ++next)
    func::FuncOp(reached[next]).walk([&](func::CallOp call) {
      if (auto callee = functions.lookup<func::FuncOp>(call.getCallee()))
        reached.insert(callee);
    });

  OwningOpRef<ModuleOp> alone = ModuleOp::create(module.getLoc());
  (*alone)->setDiscardableAttrs(llvm::to_vector(module->getDiscardableAttrs()));
  for (func::FuncOp function : reached) {
    function->moveBefore(alone->getBody(), alone->getBody()->end());
    function.setPrivate();
  }
  if (!entry.isExternal())
    entry.setPublic();
  return alone;
}

} // namespace

Source::Source(std::string_view text, const std::string &name) : name(name) {
  if (text.size() > maxModelBytes)
    fail("'{}' is larger than the limit of {} MiB", name, maxModelBytes >> 20);
  DialectRegistry registry;
  f8::registerModelDialects(registry);
  mlirContext.appendDialectRegistry(registry);
  mlirContext.loadAllAvailableDialects();
  mlirContext.printOpOnDiagnostic(false);

  StringRef body = text;
  std::string printed, label = name;
  if (isBytecode(body)) {
    body = printed = bytecodeToText(&mlirContext, body, name);
    label += " (as text)";
  }
  body.consume_front("\xEF\xBB\xBF");
  if (body.contains('\0'))
    fail("expected '{}' to be UTF-8 text or MLIR bytecode, but it has zero bytes, as UTF-16 and "
         "other binary files do",
         name);
  if (const auto hazard = findHazard(body))
    fail("{}:{}: error: {}", label, body.take_front(hazard->first).count('\n') + 1, hazard->second);
  buffers.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBufferCopy(body, label), SMLoc());
}

LogicalResult Source::collectWarning(Diagnostic &diagnostic) {
  if (diagnostic.getSeverity() != DiagnosticSeverity::Warning)
    return failure();
  // MLIR takes the text of an attribute that is parsed by itself for the name of its file.
  const auto place = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>();
  std::string where = name;
  if (place && place.getFilename().getValue().starts_with("#f8."))
    where = "recipe";
  else if (place)
    where = fmt::format("{}:{}:{}", place.getFilename().str(), place.getLine(), place.getColumn());
  const auto [entry, isNew] = seenWarnings.insert(where + ": warning: " + diagnostic.str());
  if (isNew)
    pendingWarnings.push_back(entry->getKey().str());
  return success();
}

OwningOpRef<ModuleOp> Source::parseAll() {
  const llvm::MemoryBuffer &buffer = *buffers.getMemoryBuffer(buffers.getMainFileID());
  bool isFirst = true;
  const ScopedDiagnosticHandler adviser(&mlirContext, [&](Diagnostic &error) {
    if (error.getSeverity() != DiagnosticSeverity::Error || !std::exchange(isFirst, false))
      return failure();
    const auto place = dyn_cast<FileLineColLoc>(error.getLocation());
    SMLoc at;
    if (place && place.getFilename() == buffer.getBufferIdentifier())
      at = buffers.FindLocForLineAndColumn(buffers.getMainFileID(), place.getLine(),
                                           place.getColumn());
    if (!at.isValid())
      return failure();
    const std::string advised = withAdvice(&mlirContext, error.str(), buffer.getBuffer(),
                                           at.getPointer() - buffer.getBufferStart());
    if (advised == error.str())
      return failure();
    handler.emitDiagnostic(place, advised, DiagnosticSeverity::Error);
    return success();
  });
  OwningOpRef<ModuleOp> module =
      parseStrictly(&mlirContext, [&] { return parseSourceFile<ModuleOp>(buffers, &mlirContext); });
  if (!module)
    return nullptr;
  if (const std::optional<StringRef> key = findUnknownProperty(&mlirContext, buffer.getBuffer())) {
    buffers.PrintMessage(stream, SMLoc::getFromPointer(key->begin()), llvm::SourceMgr::DK_Error,
                         "this op has no property '" + *key + "'");
    return nullptr;
  }
  return module;
}

OwningOpRef<ModuleOp> Source::parse(const CompileOptions &options) {
  onWarning = options.onWarning;
  OwningOpRef<ModuleOp> module = parseAll();
  check(success(module.get()));

  const std::string &function = options.function;
  auto namesOf = [](const auto &functions) {
    return llvm::join(
        llvm::map_to_vector(functions, [](func::FuncOp each) { return each.getSymName(); }), ", ");
  };
  const SmallVector<func::FuncOp> entries = findEntries(*module);
  if (entries.empty())
    fail("expected a 'func.func' in '{}', but it has none{}", name,
         module->getOps<ModuleOp>().empty() ? "" : " outside nested modules");
  if (function.empty() && entries.size() > 1)
    fail("'{}' has several functions, so name the one to compile: {}", name, namesOf(entries));
  const func::FuncOp chosen =
      function.empty() ? entries.front() : module->lookupSymbol<func::FuncOp>(function);
  if (!chosen)
    fail("'{}' has no function '{}'; it has: {}", name, function,
         namesOf(llvm::to_vector(module->getOps<func::FuncOp>())));
  return extract(*module, chosen);
}

void Source::check(LogicalResult result) {
  for (const std::string &warning : std::exchange(pendingWarnings, {}))
    if (onWarning)
      onWarning(warning);
  if (failed(result))
    throw Error(StringRef(std::exchange(diagnostics, {})).rtrim().str());
}

Attribute parseInside(MLIRContext *context, StringRef kind, StringRef text) {
  auto refuse = [&](const Twine &problem) {
    emitError(UnknownLoc::get(context), problem);
    return nullptr;
  };
  if (text.size() > maxRecipeBytes)
    return refuse("the " + kind + " is longer than the limit of " + Twine(maxRecipeBytes) +
                  " bytes");
  if (const auto hazard = findHazard(text))
    return refuse(hazard->second);
  if (text.ltrim().starts_with("#f8."))
    return refuse("expected only the text inside #f8." + kind + "<...>");
  return parseStrictly(
      context, [&] { return parseAttribute(("#f8." + kind + "<" + text + ">").str(), context); });
}

} // namespace f8c::compiler
