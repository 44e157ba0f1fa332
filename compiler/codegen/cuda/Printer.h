#pragma once

/// What kernels and bundles share: lines, blocks and signatures.

#include "compiler/codegen/cuda/CudaSyntax.h"
#include "compiler/codegen/cuda/Tiling.h"
#include "dialects/Kernel/Kernel.h"

#include "mlir/Support/IndentedOstream.h"

#include <fmt/format.h>

namespace f8c::compiler::cuda {

/// `blocks` share a multiprocessor. Without any bound, ptxas saves registers by moving each load
/// down to its use.
inline std::string entryPrefix(int blocks, int64_t cluster) {
  return fmt::format("extern \"C\" __global__ {}__launch_bounds__(blockThreads, {})",
                     cluster > 1 ? fmt::format("F8C_CLUSTER({}) ", cluster) : "", blocks);
}

/// The `Worker` that a block is.
inline std::string_view workerOf(kernel::FuncOp kernel) {
  return goesBackward(kernel) ? "thisBlockFromEnd()" : "thisBlock()";
}

inline kernel::RefType typeOf(mlir::Value ref) {
  return mlir::cast<kernel::RefType>(ref.getType());
}
inline std::string partNameOf(kernel::FuncOp kernel) { return "part_" + kernel.getSymName().str(); }

inline std::string nameOf(mlir::Value argument, unsigned position) {
  if (!mlir::isa<kernel::RefType>(argument.getType()))
    return fmt::format("size{}", position);
  return fmt::format("{}{}", kernel::isReadOnly(argument) ? "in" : "out", position);
}

class Printer {
protected:
  explicit Printer(mlir::raw_ostream &stream) : out(stream) {}

  template <typename... Args>
  void line(fmt::format_string<Args...> text, Args &&...args) {
    out << fmt::format(text, std::forward<Args>(args)...) << "\n";
  }

  void block(std::string_view head, mlir::function_ref<void()> body, std::string_view tail = "") {
    line("{} {{", head);
    out.indent();
    body();
    out.unindent();
    line("}}{}", tail);
  }

  /// A bundle also takes the rows of each of its `parts`.
  void function(std::string_view prefix, std::string_view name, mlir::ValueRange arguments,
                std::string_view more, mlir::function_ref<void()> body, size_t parts = 0) {
    line("\n{} void {}(", prefix, name);
    for (const auto [position, argument] : llvm::enumerate(arguments))
      if (mlir::isa<kernel::RefType>(argument.getType()))
        line("    {}{} *__restrict__ {},", kernel::isReadOnly(argument) ? "const " : "",
             spell(typeOf(argument).getElementType()), nameOf(argument, position));
      else
        line("    Index {},", nameOf(argument, position));
    for (const size_t part : llvm::seq(parts))
      line("    Index rows{},", part);
    block(fmt::format("    Index rows, unsigned long long accumulate{})", more), body);
  }

private:
  mlir::raw_indented_ostream out;
};

} // namespace f8c::compiler::cuda
