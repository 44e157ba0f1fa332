#include "compiler/cuda/Print.h"
#include "compiler/cuda/Printer.h"
#include "compiler/cuda/Tiling.h"

using namespace mlir;

namespace f8c::cuda {
namespace {

class BundlePrinter : Printer {
public:
  BundlePrinter(ArrayRef<kernel::BundleOp::Part> parts, const Target &target, raw_ostream &stream)
      : Printer(stream), parts(parts), target(target) {}

  void print(kernel::BundleOp bundle) {
    for (kernel::BundleOp::Part part : parts)
      for (const auto [ref, position] :
           llvm::zip(part.kernel.getBody()->getArguments(), part.positions)) {
        refs.resize(std::max<size_t>(refs.size(), position + 1));
        refs[position] = ref;
      }
    const int blocks = std::ranges::min(
        llvm::map_to_vector(parts, [](const auto &part) { return blocksAtOnce(part.kernel); }));
    function(entryPrefix(blocks), symbolOf(bundle), refs, "", [&] {
      // The few blocks of a guarded launch each look at every part's guess.
      if (kernel::FuncOp(parts.front().kernel).getElements().getUnless())
        for (const kernel::BundleOp::Part &part : parts)
          printCall(part, "thisBlock()");
      else
        printTurns();
    });
  }

private:
  void printTurns() {
    int64_t first = 0;
    for (const kernel::BundleOp::Part &part : parts) {
      const int64_t count = target.countTiles(part.kernel, part.rows);
      block(fmt::format("if (const unsigned index = blockIdx.x - {}u; index < {})", first, count),
            [&] { printCall(part, fmt::format("{{index, {}}}", count)); });
      first += count;
    }
  }

  void printCall(const kernel::BundleOp::Part &part, std::string_view worker) {
    const auto names = llvm::map_to_vector(
        part.positions, [&](unsigned position) { return nameOf(refs[position], position); });
    line("if ({})\n  {}({}, {}, 0, {});",
         fmt::join(ArrayRef(names).take_front(kernel::FuncOp(part.kernel).countWrites()), " || "),
         partNameOf(part.kernel), fmt::join(names, ", "), part.rows, worker);
  }

  ArrayRef<kernel::BundleOp::Part> parts;
  const Target &target;
  SmallVector<Value> refs;
};

} // namespace

void printBundles(ModuleOp module, const Target &target, raw_ostream &stream) {
  const SymbolTable kernels(module);
  DenseSet<Operation *> printed;
  for (kernel::BundleOp bundle : module.getOps<kernel::BundleOp>()) {
    const SmallVector<kernel::BundleOp::Part> parts = bundle.resolve(kernels);
    for (const kernel::BundleOp::Part &part : parts)
      if (printed.insert(part.kernel).second)
        printPart(part.kernel, stream);
    BundlePrinter(parts, target, stream).print(bundle);
  }
}

} // namespace f8c::cuda
