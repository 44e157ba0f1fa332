#include "compiler/codegen/cuda/InlineHeaders.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

namespace f8c::compiler::cuda {
namespace {

void appendInlined(llvm::StringRef text, const f8c::cuda::Source &source, llvm::StringSet<> &seen,
                   std::string &inlined) {
  for (llvm::StringRef line : llvm::split(text.rtrim('\n'), '\n'))
    if (line.consume_front("#include \"")) {
      if (const std::string name = line.split('"').first.str(); seen.insert(name).second)
        appendInlined(source.headers.at(name), source, seen, inlined);
    } else if (line != "#pragma once") {
      inlined.append(line).append("\n");
    }
}

} // namespace

std::string inlineHeaders(const f8c::cuda::Source &source) {
  llvm::StringSet<> seen;
  std::string inlined;
  appendInlined(source.text, source, seen, inlined);
  return inlined;
}

} // namespace f8c::compiler::cuda
