#pragma once

/// The base class of the printers of kernels and of bundles: indented lines, blocks and signatures.

#include "compiler/codegen/cuda/CudaSyntax.h"
#include "compiler/codegen/cuda/Schedule.h"
#include "dialects/Kernel/Kernel.h"
#include "lib/cuda/Nvrtc.h"

#include "mlir/Support/IndentedOstream.h"

#include <fmt/format.h>

namespace f8c::compiler::cuda {

/// Returns the expression for a block's `Worker`.
inline std::string_view workerOf(kernel::FuncOp kernel) {
  return scheduleOf(kernel).getReversed() ? "thisBlockFromEnd()" : "thisBlock()";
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

  /// Defines the macro for the launch bounds of the entry point `symbol`, and returns the
  /// attributes that precede its name. Every entry has a bound, because without one ptxas saves
  /// registers by moving each load down to its use.
  std::string beginEntry(const std::string &symbol, int64_t minBlocks, int64_t cluster) {
    const std::string macro = f8c::cuda::minBlocksMacroOf(symbol);
    out << fmt::format("\n#ifndef {0}\n#define {0} {1}\n#endif", macro, minBlocks);
    return fmt::format("extern \"C\" __global__ {}__launch_bounds__(blockThreads, {})",
                       cluster > 1 ? fmt::format("F8C_CLUSTER({}) ", cluster) : "", macro);
  }

  /// Prints a function over the refs and sizes in `arguments`. A bundle's function also takes a row
  /// count for each of its `parts`. `more` is appended to the parameters.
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
