#include "compiler/codegen/Target.h"

#include "lib/support/Config.h"
#include "lib/support/Fail.h"

#include <fmt/ranges.h>

namespace f8c::compiler {

constexpr llvm::StringLiteral tilingName = "tiling";

std::unique_ptr<Target> createTarget(llvm::StringRef name) {
  std::vector<std::string_view> known;
#if F8C_CPU
  if (auto target = createCpuTarget(name))
    return target;
  known.emplace_back("cpu, cpu-avx2, cpu-avx512");
#endif
#if F8C_CUDA
  if (auto target = createCudaTarget(name))
    return target;
  known.emplace_back("sm_89 and later GPUs");
#endif
  fail("cannot compile for '{}': this build of f8c has the targets {}", name.str(),
       fmt::join(known, ", "));
}

Target::Tiles Target::tilesOf(kernel::FuncOp kernel) const {
  const Tile tile = tileOf(kernel);
  return {kernel.takesAllRows() ? 0 : tile.rows,
          llvm::divideCeilSigned(kernel.getColumnsAttr().getInt(), tile.columns)};
}

std::string symbolOf(mlir::Operation *kernel) {
  return ("f8c_" + mlir::SymbolTable::getSymbolName(kernel).getValue()).str();
}

int tilingOf(kernel::FuncOp kernel) {
  const auto tiling = kernel->getAttrOfType<mlir::IntegerAttr>(tilingName);
  return tiling ? static_cast<int>(tiling.getInt()) : 0;
}

void setTiling(kernel::FuncOp kernel, int tiling) {
  kernel->setAttr(tilingName, mlir::Builder(kernel).getI64IntegerAttr(tiling));
}

std::string toText(mlir::ModuleOp module) {
  std::string text;
  llvm::raw_string_ostream(text) << module << "\n";
  return text;
}

} // namespace f8c::compiler
