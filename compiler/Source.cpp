#include "compiler/Source.h"

#include "dialects/F8/F8.h"
#include "lib/Fail.h"
#include "lib/Limits.h"
#include "lib/Nesting.h"

#include "mlir/Parser/Parser.h"
#include "llvm/Support/Regex.h"

using namespace mlir;

namespace f8c {
namespace {

/// Refuses what would overflow the stack in MLIR's parser.
void checkDepth(StringRef text, const std::string &name) {
  const std::string bare = blankStringsAndComments(text);
  auto lineAt = [&](size_t offset) { return text.take_front(offset).count('\n') + 1; };
  if (const std::optional<size_t> offset = findTooDeep(bare))
    fail("{}:{}: error: brackets are nested deeper than the limit of {}", name, lineAt(*offset),
         maxNesting);
  // An affine expression nests without brackets.
  if (SmallVector<StringRef> match;
      llvm::Regex("affine_(map|set)[[:space:]]*<").match(bare, &match))
    fail("{}:{}: error: a model has no use for an affine_{}", name,
         lineAt(match[0].data() - bare.data()), match[1].str());
}

} // namespace

Source::Source(std::string_view text, const std::string &name) : name(name) {
  StringRef body = text;
  body.consume_front("\xEF\xBB\xBF");
  if (body.contains('\0'))
    fail("expected '{}' to be UTF-8 text, but it has zero bytes, as UTF-16 and binary files do",
         name);
  checkDepth(body, name);
  buffers.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBufferCopy(body, name), SMLoc());
  mlirContext
      .loadDialect<arith::ArithDialect, func::FuncDialect, math::MathDialect, f8::F8Dialect>();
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
