#include "dialects/Kernel/Cost.h"

#include "dialects/Kernel/Sweeps.h"
#include "dialects/Step/Arithmetic.h"

using namespace mlir;

namespace f8c::kernel {
namespace {

int64_t flopsOf(Operation *op) {
  if (const step::Arithmetic *arithmetic = step::findArithmetic(op))
    return arithmetic->flops;
  return op->hasTrait<OneFlop>() ? 1 : 0;
}

} // namespace

double coverageOf(Value ref, int64_t columns) {
  if (cast<RefType>(ref.getType()).getElementType().isInteger())
    return 1;
  SmallVector<std::pair<int64_t, int64_t>> ranges;
  int64_t width = columns, repeats = 1;
  for (Operation *access : ref.getUsers()) {
    const Window window = windowOf(access);
    auto load = dyn_cast<LoadOp>(access);
    if (load && load.getShuffle()) {
      const ArrayRef<int64_t> read = load.getShuffleAttr().asArrayRef();
      const int64_t last = (columns / std::ssize(read) - 1) * load.getStrideAttr().getInt();
      ranges.emplace_back(std::ranges::min(read), last + std::ranges::max(read) + 1);
    } else {
      ranges.emplace_back(window.offset,
                          window.offset + (load && load.getOneColumn() ? 1 : columns));
    }
    width = window.width;
    if (load && load.getIndex())
      repeats = std::max(repeats, load.gather().divisor);
  }
  llvm::sort(ranges);
  int64_t covered = 0, reached = 0;
  for (const auto &[begin, end] : ranges) {
    covered += std::max(end, reached) - std::max(begin, reached);
    reached = std::max(end, reached);
  }
  return static_cast<double>(covered * repeats) / static_cast<double>(width);
}

int64_t flopsPerRow(FuncOp kernel) {
  const DenseSet<Operation *> uniform = findRowUniform(kernel);
  const int64_t columns = kernel.getColumnsAttr().getInt();
  int64_t flops = 0;
  for (const Sweep &sweep : sweepsOf(kernel)) {
    flops += std::ssize(sweep.sums) * columns;
    for (Operation *op : sweep.ops)
      flops += flopsOf(op) * (uniform.contains(op) ? 1 : columns);
  }
  return flops;
}

} // namespace f8c::kernel
