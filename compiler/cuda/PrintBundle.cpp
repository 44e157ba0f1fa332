#include "compiler/cuda/Print.h"
#include "compiler/cuda/Printer.h"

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
    function(entryPrefix, symbolOf(bundle), refs, "", [&] {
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
    const auto counts = llvm::map_to_vector(
        parts, [&](const auto &part) { return target.countTiles(part.kernel, part.rows); });
    block(fmt::format("for (unsigned tile = blockIdx.x; tile < {}; tile += gridDim.x)",
                      llvm::sum_of(counts)),
          [&] {
            int64_t first = 0;
            for (const auto [part, count] : llvm::zip(parts, counts)) {
              block(fmt::format("if (tile - {}u < {})", first, count),
                    [&] { printCall(part, fmt::format("{{tile - {}u, {}}}", first, count)); });
              first += count;
            }
          });
  }

  void printCall(const kernel::BundleOp::Part &part, std::string_view worker) {
    const auto names = llvm::map_to_vector(
        part.positions, [&](unsigned position) { return nameOf(refs[position], position); });
    line("{}({}, {}, 0, {});", partNameOf(part.kernel), fmt::join(names, ", "), part.rows, worker);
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
