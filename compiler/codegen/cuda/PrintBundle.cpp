#include "compiler/codegen/cuda/Print.h"
#include "compiler/codegen/cuda/Printer.h"
#include "compiler/codegen/cuda/Schedule.h"

#include "llvm/ADT/MapVector.h"

#include <fmt/ranges.h>

#include <algorithm>

using namespace mlir;

namespace f8c::compiler::cuda {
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
    const int64_t minBlocks = std::ranges::min(llvm::map_to_vector(
        parts, [](const auto &part) { return scheduleOf(part.kernel).getMinBlocks(); }));
    auto body = [&] {
      // A guarded launch has few blocks, so each of them checks every part's guard.
      if (kernel::FuncOp(parts.front().kernel).getElements().getUnless())
        for (const size_t index : llvm::seq(parts.size()))
          printCall(index, workerOf(parts.front().kernel));
      else
        printDispatch();
    };
    const std::string symbol = symbolOf(bundle);
    function(beginEntry(symbol, minBlocks, scheduleOf(parts.front().kernel).getCluster()), symbol,
             refs, "", body, parts.size());
  }

private:
  /// Prints the dispatch of blocks to parts. Parts with the same kernel share one call, and select
  /// only its arguments.
  void printDispatch() {
    line("Worker worker = {{{}.index, 0}};", workerOf(parts.front().kernel));
    llvm::MapVector<Operation *, SmallVector<size_t>> partsOf;
    for (const auto [index, part] : llvm::enumerate(parts))
      partsOf[part.kernel].push_back(index);
    for (const auto &[kernel, indices] : partsOf) {
      const Target::Tiles tiles = target.tilesOf(cast<kernel::FuncOp>(kernel));
      const auto rows = llvm::map_range(indices, rowsOf);
      block(fmt::format("if (const PartChoice part = findPart<{}, {}>(worker, {}))", tiles.rows,
                        tiles.strips, llvm::join(rows, ", ")),
            [&, among = ArrayRef(indices)] { printCall(among, "worker"); });
    }
  }

  static std::string rowsOf(size_t index) { return fmt::format("rows{}", index); }

  /// Prints one call for the parts `among`, which share a kernel. It is skipped if all of the
  /// selected part's writes are switched off.
  void printCall(ArrayRef<size_t> among, std::string_view worker) {
    auto pick = [&](auto nameIn) {
      const std::string names = llvm::join(llvm::map_range(among, nameIn), ", ");
      return among.size() == 1 ? names : "part.pick(" + names + ")";
    };
    kernel::FuncOp kernel = parts[among.front()].kernel;
    SmallVector<std::string> arguments;
    for (const unsigned argument : llvm::seq(kernel.getBody()->getNumArguments()))
      arguments.push_back(pick([&](size_t index) {
        const unsigned position = parts[index].positions[argument];
        return nameOf(refs[position], position);
      }));
    line("if ({})\n  {}({}, {}, 0, {});",
         fmt::join(ArrayRef(arguments).take_front(kernel.countWrites()), " || "),
         partNameOf(kernel), fmt::join(arguments, ", "), pick(rowsOf), worker);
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

} // namespace f8c::compiler::cuda
