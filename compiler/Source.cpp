#include "compiler/Source.h"

#include "dialects/F8/F8.h"
#include "lib/Fail.h"
#include "lib/Limits.h"

#include "mlir/Parser/Parser.h"

using namespace mlir;

namespace f8c {
namespace {

/// Counts brackets outside comments and strings.
void checkNesting(StringRef text, const std::string &name) {
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const StringRef rest = text.substr(i);
    if (rest.starts_with("//")) {
      i += std::min(rest.find_first_of("\r\n"), rest.size());
    } else if (rest.starts_with("\"")) {
      for (++i; i < text.size() && text[i] != '"'; ++i)
        i += text[i] == '\\' ? 1 : 0;
    } else if (rest.starts_with("->")) {
      ++i;
    } else if (StringRef(")]}>").contains(text[i])) {
      depth = std::max(depth - 1, 0);
    } else if (StringRef("([{<").contains(text[i]) && ++depth > maxNesting) {
      fail("{}:{}: error: brackets are nested deeper than the limit of {}", name,
           text.take_front(i).count('\n') + 1, maxNesting);
    }
  }
}

} // namespace

Source::Source(std::string_view text, const std::string &name) : name(name) {
  StringRef body = text;
  body.consume_front("\xEF\xBB\xBF");
  if (body.contains('\0'))
    fail("expected '{}' to be UTF-8 text, but it has zero bytes, as UTF-16 and binary files do",
         name);
  checkNesting(body, name);
  buffers.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBufferCopy(body, name), SMLoc());
  mlirContext.loadDialect<arith::ArithDialect, func::FuncDialect, f8::F8Dialect>();
  mlirContext.printOpOnDiagnostic(false);
}

OwningOpRef<ModuleOp> Source::parse(const std::string &function) {
  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(buffers, &mlirContext);
  check(success(module.get()));

  std::vector<std::string> names;
  func::FuncOp chosen;
  for (func::FuncOp candidate : module->getOps<func::FuncOp>()) {
    names.push_back(candidate.getSymName().str());
    if (function.empty() || function == names.back())
      chosen = candidate;
  }
  if (names.empty())
    fail("expected a 'func.func' in '{}', but it has none", name);
  if (!chosen)
    fail("'{}' has no function '{}'; it has: {}", name, function, fmt::join(names, ", "));
  if (function.empty() && names.size() > 1)
    fail("'{}' has several functions, so name the one to compile: {}", name,
         fmt::join(names, ", "));

  OwningOpRef<ModuleOp> alone = ModuleOp::create(module->getLoc());
  chosen->moveBefore(alone->getBody(), alone->getBody()->end());
  return alone;
}

void Source::check(LogicalResult result) {
  if (failed(result))
    throw Error(StringRef(std::exchange(diagnostics, {})).rtrim().str());
}

} // namespace f8c
