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
    auto body = [&] {
      // The few blocks of a guarded launch each look at every part's guess.
      if (kernel::FuncOp(parts.front().kernel).getElements().getUnless())
        for (const size_t index : llvm::seq(parts.size()))
          printCall(index, "thisBlock()");
      else
        printTurns();
    };
    function(entryPrefix(blocks), symbolOf(bundle), refs, "", body, parts.size());
  }

private:
  void printTurns() {
    line("Worker worker = {{blockIdx.x, 0}};");
    for (const auto [index, part] : llvm::enumerate(parts)) {
      const Target::Tiles tiles = target.tilesOf(part.kernel);
      block(fmt::format("if (takesTurn<{}, {}>(worker, rows{}))", tiles.rows, tiles.strips, index),
            [&, at = index] { printCall(at, "worker"); });
    }
  }

  void printCall(size_t index, std::string_view worker) {
    const kernel::BundleOp::Part &part = parts[index];
    const auto names = llvm::map_to_vector(
        part.positions, [&](unsigned position) { return nameOf(refs[position], position); });
    line("if ({})\n  {}({}, rows{}, 0, {});",
         fmt::join(ArrayRef(names).take_front(kernel::FuncOp(part.kernel).countWrites()), " || "),
         partNameOf(part.kernel), fmt::join(names, ", "), index, worker);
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
