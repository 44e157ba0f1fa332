#include "compiler/fusion/Describe.h"
#include "compiler/fusion/Outline.h"
#include "compiler/fusion/Partition.h"
#include "compiler/fusion/Passes.h"
#include "compiler/fusion/Shift.h"
#include "compiler/support/IRUtils.h"
#include "compiler/support/Legality.h"
#include "compiler/support/Phase.h"

#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"

using namespace mlir;

namespace f8c::compiler {
#define GEN_PASS_DEF_FUSEPASS
#include "compiler/fusion/Passes.h.inc"

namespace {

/// Keeps one copy of each distinct kernel, so that repeated layers compile once.
class KernelTable {
public:
  explicit KernelTable(ModuleOp module) : symbols(module) {}

  /// Inserts `kernel` before `user` unless an equivalent one exists. Returns the name to launch.
  StringRef insert(OwningOpRef<kernel::FuncOp> kernel, func::FuncOp user) {
    IRRewriter rewriter(kernel->getContext());
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, *kernel);

    SmallVector<kernel::FuncOp, 1> &alike = kernels[{kernel->getSymNameAttr(), hashOf(*kernel)}];
    for (kernel::FuncOp other : alike)
      if (haveSameSettings(other, *kernel) &&
          OperationEquivalence::isRegionEquivalentTo(&other.getRegion(), &kernel->getRegion(),
                                                     OperationEquivalence::IgnoreLocations))
        return other.getSymName();
    StringRef stem = kernel->getSymName();
    for (size_t number = std::max<size_t>(namesakes[stem]++, 1);
         symbols.lookup(kernel->getSymName());)
      kernel->setSymName((stem + "_" + Twine(number++)).str());
    alike.push_back(kernel.release());
    symbols.insert(alike.back(), user->getIterator());
    return alike.back().getSymName();
  }

private:
  static bool haveSameSettings(kernel::FuncOp a, kernel::FuncOp b) {
    kernel::FuncOp::Properties renamed = a.getProperties();
    renamed.setSymName(b.getSymNameAttr());
    return renamed == b.getProperties();
  }

  /// Hashes the ops and their attributes, but not their operands.
  static llvm::hash_code hashOf(kernel::FuncOp kernel) {
    llvm::hash_code hash(0);
    kernel.walk([&](Operation *op) {
      constexpr auto ignore = OperationEquivalence::ignoreHashValue;
      hash =
          llvm::hash_combine(hash, OperationEquivalence::computeHash(
                                       op, ignore, ignore, OperationEquivalence::IgnoreLocations));
    });
    return hash;
  }

  SymbolTable symbols;
  /// The kernels, by their name before it was made unique, and their hash.
  DenseMap<std::pair<StringAttr, llvm::hash_code>, SmallVector<kernel::FuncOp, 1>> kernels;
  llvm::StringMap<size_t> namesakes;
};

/// Replaces the function's ops by a launch or a runtime call for each of `groups`, in order.
void replaceOps(func::FuncOp function, ArrayRef<FusionGroup> groups, const TargetTraits &target,
                KernelTable &kernels) {
  // Outlining inspects each value's users, so every group is outlined before the IR changes.
  std::vector<OutlinedKernel> outlined;
  std::vector<SmallVector<StringRef>> ends;
  DenseSet<Value> written;
  for (const FusionGroup &group : groups) {
    outlined.push_back(group.call() ? OutlinedKernel() : outline(group, target, written));
    ends.push_back(whyItEnds(group));
  }

  step::BackwardOp backward = step::getBackward(function);
  OpBuilder builder(function.getContext());
  IRMapping stored;
  auto current = [&](const auto &values) {
    return llvm::map_to_vector(values, [&](Value value) { return stored.lookupOrDefault(value); });
  };
  for (auto [group, kernel, reasons] : llvm::zip_equal(groups, outlined, ends)) {
    Operation *end = function.front().getTerminator();
    if (backward)
      end = group.backward ? backward.getBody()->getTerminator() : backward;
    builder.setInsertionPoint(end);
    if (Operation *call = group.call()) {
      builder.clone(*call, stored);
      // `eraseUnused` keeps an op that has side effects.
      if (!isMemoryEffectFree(call))
        call->erase();
      continue;
    }
    shiftWindows(kernel);
    Location loc = kernel.function->getLoc();
    auto launch = step::LaunchOp::create(
        builder, loc, ValueRange(kernel.results.getArrayRef()).getTypes(),
        kernels.insert(std::move(kernel.function), function),
        step::rowsOf(group.domain().getType()), current(kernel.updates), current(kernel.reads),
        kernel.extents.empty() ? nullptr : builder.getArrayAttr(kernel.extents),
        builder.getStrArrayAttr(reasons));
    stored.map(kernel.results, launch.getResults());
  }

  for (Operation *op : step::opsOf(function))
    if (op->hasTrait<OpTrait::IsTerminator>())
      op->setOperands(current(op->getOperands()));
  eraseUnused(function);
}

/// Returns whether `op` may stand in an expanded function.
bool isFusionInput(Operation *op) {
  if (step::isView(op))
    return llvm::all_of(op->getUsers(),
                        [&](Operation *user) { return step::canReadView(user, op); });
  return isa<step::FusibleOpInterface, step::ScaleOp, step::StateOp, step::EqualGroupsOp,
             step::BackwardOp>(op) ||
         op->hasTrait<step::RuntimeCall>();
}

struct Fuse : impl::FusePassBase<Fuse> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(expectPositive(getOperation(), "padding", padding)) ||
        failed(expectPositive(getOperation(), "block-padding", blockPadding)) ||
        failed(expectPositive(getOperation(), "band-rows", bandRows)) ||
        failed(enterPhase(*this, getOperation(), {"expand"})) ||
        failed(verifyFunctions(*this, getOperation(), isFusionInput)) ||
        failed(verifyOutputsAreDistinct(getOperation())))
      return signalPassFailure();
    const TargetTraits target{
        .padding = padding, .blockPadding = blockPadding, .bandRows = bandRows};
    KernelTable kernels(getOperation());
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>()) {
      // A root with no user would have nothing to write.
      eraseUnused(function);
      replaceOps(function, partition(function, enable, target), target, kernels);
    }
  }
};

} // namespace
} // namespace f8c::compiler
