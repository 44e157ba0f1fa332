#include "compiler/planning/Passes.h"
#include "compiler/support/Legality.h"
#include "compiler/support/Phase.h"
#include "dialects/Kernel/Kernel.h"
#include "dialects/Plan/Plan.h"

#include <deque>
#include <numeric>

using namespace mlir;

namespace f8c::compiler {
#define GEN_PASS_DEF_HORIZONTALFUSIONPASS
#include "compiler/planning/Passes.h.inc"

namespace {

/// Bounds the code size of a bundle, which on a GPU holds the code of each part.
constexpr size_t maxParts = 8;
/// A weight's cast is two launches deep, and few computed weights are deeper than this.
constexpr unsigned maxDepth = 8;

/// The launches that become one.
using Bundle = SmallVector<plan::LaunchOp>;

class HorizontalFuser {
public:
  HorizontalFuser(ModuleOp module, plan::ProgramOp program)
      : symbols(module), program(program), builder(module.getContext()) {}

  void run() {
    const auto steps = llvm::to_vector(program.getOps<plan::StepOpInterface>());
    for (plan::StepOpInterface step : steps)
      consider(step);
    for (Operation *step : steps)
      append(step);
    for (const Bundle &bundle : bundles)
      if (bundle.size() > 1)
        llvm::for_each(bundle, [](plan::LaunchOp part) { part.erase(); });
  }

private:
  kernel::FuncOp kernelOf(plan::LaunchOp launch) {
    return symbols.lookup<kernel::FuncOp>(launch.getKernel());
  }

  /// Returns the length of the longest chain of launches from the parameters to `launch`, or
  /// nothing if it also depends on anything else. Launches of one depth cannot depend on each
  /// other.
  std::optional<unsigned> depthOf(plan::LaunchOp launch) {
    if (!launch || launch.getPhase() != plan::Phase::Forward || launch.getExtents() ||
        !launch.getRows().getDims().empty() || kernelOf(launch).getGroups())
      return std::nullopt;
    unsigned depth = 0;
    for (Value read : launch.getReads())
      if (plan::bufferBehind(read).getRole() == plan::Role::Argument)
        return std::nullopt;
    for (Operation *predecessor : predecessors[launch])
      depth = std::max(depth, depths.lookup_or(predecessor, maxDepth) + 1);
    return depth < maxDepth ? std::optional(depth) : std::nullopt;
  }

  /// Returns whether `next` starts the sequence of kernels in `bundle` over. The bundle ends there,
  /// so that each of a model's repeated blocks gets an identical bundle, and casts its weights only
  /// when it is reached.
  static bool startsOver(const Bundle &bundle, plan::LaunchOp next) {
    auto isLikeNext = [&](plan::LaunchOp part) {
      return part.getKernel() == next.getKernel() && part.getRows() == next.getRows();
    };
    return isLikeNext(bundle.front()) && !isLikeNext(bundle.back());
  }

  /// Records the predecessors of `step`, and assigns it to a bundle if it can be in one.
  void consider(plan::StepOpInterface step) {
    auto launch = dyn_cast<plan::LaunchOp>(*step);
    for (Value buffer : step->getOperands())
      if (Operation *writer = writers.lookup(plan::bufferBehind(buffer)))
        predecessors[step].push_back(writer);
    for (Value buffer : step.getWrittenBuffers())
      writers[plan::bufferBehind(buffer)] = step;

    const std::optional<unsigned> depth = depthOf(launch);
    if (!depth)
      return;
    depths[step] = *depth;
    const bool isGuarded = kernelOf(launch).getElements().getUnless() != nullptr;
    Bundle *&bundle = open[{*depth, isGuarded ? 1 : 0}];
    if (!bundle || bundle->size() == maxParts || startsOver(*bundle, launch))
      bundle = &bundles.emplace_back();
    bundle->push_back(launch);
    bundleOf[step] = bundle;
  }

  /// Moves a step, or its whole bundle, to the end of the program, after its predecessors.
  void append(Operation *step) {
    if (!appended.insert(step).second)
      return;
    const Bundle *bundle = bundleOf.lookup(step);
    for (plan::LaunchOp part : bundle ? *bundle : Bundle()) {
      appended.insert(part);
      for (Operation *predecessor : predecessors.lookup(part))
        append(predecessor);
    }
    builder.setInsertionPointToEnd(program.getBody());
    if (bundle && bundle->size() > 1)
      merge(*bundle);
    else
      step->moveBefore(program.getBody(), program.getBody()->end());
  }

  void merge(const Bundle &bundle) {
    SmallVector<Value> writes, reads;
    SmallVector<Attribute> sources, parts;
    SetVector<Attribute> ends;
    SmallVector<int64_t> rows;
    SmallVector<Location> locations;
    for (plan::LaunchOp part : bundle) {
      for (ArrayAttr positions : part.getSources().getAsRange<ArrayAttr>())
        sources.push_back(builder.getI64ArrayAttr(
            llvm::map_to_vector(positions.getAsRange<IntegerAttr>(), [&](IntegerAttr position) {
              return position.getInt() + std::ssize(reads);
            })));
      llvm::append_range(writes, part.getWrites());
      llvm::append_range(reads, part.getReads());
      ends.insert_range(part.getEnds().value_or(builder.getArrayAttr({})));
      parts.push_back(part.getKernelAttr());
      rows.push_back(part.getRows().getFactor());
      locations.push_back(part.getLoc());
    }
    Location loc = builder.getFusedLoc(locations);
    plan::LaunchOp::create(
        builder, loc, plan::Phase::Forward,
        declare(loc, builder.getArrayAttr(parts), builder.getDenseI64ArrayAttr(rows)),
        step::getStaticExtent(builder.getContext(), std::reduce(rows.begin(), rows.end())), writes,
        reads, builder.getArrayAttr(sources), nullptr, builder.getArrayAttr(ends.getArrayRef()));
  }

  StringRef declare(Location loc, ArrayAttr parts, DenseI64ArrayAttr rows) {
    kernel::BundleOp &op = declared[{parts, rows}];
    if (!op) {
      const auto stems =
          llvm::map_to_vector(parts.getAsValueRange<FlatSymbolRefAttr>(),
                              [](StringRef name) { return name.rtrim("_0123456789"); });
      const StringRef stem = llvm::all_equal(stems) ? stems.front() : "parameters";
      OpBuilder detached(loc.getContext());
      op = kernel::BundleOp::create(
          detached, loc, builder.getStringAttr(stem + "_x" + Twine(parts.size())), parts, rows);
      symbols.insert(op, program->getIterator());
    }
    return op.getSymName();
  }

  SymbolTable symbols;
  plan::ProgramOp program;
  OpBuilder builder;
  /// The latest step to write each buffer, and for each step those that it must follow.
  DenseMap<Value, Operation *> writers;
  DenseMap<Operation *, SmallVector<Operation *>> predecessors;
  DenseMap<Operation *, unsigned> depths;
  std::deque<Bundle> bundles;
  /// The bundle that is being filled, for each depth and for guarded and unguarded kernels.
  DenseMap<std::pair<unsigned, unsigned>, Bundle *> open;
  DenseMap<Operation *, Bundle *> bundleOf;
  DenseSet<Operation *> appended;
  DenseMap<std::pair<Attribute, Attribute>, kernel::BundleOp> declared;
};

/// Makes private the kernels that now run only as parts of bundles, so that they get no entry
/// point.
void hideParts(ModuleOp module) {
  DenseSet<StringRef> launched;
  module.walk([&](Operation *op) {
    TypeSwitch<Operation *>(op).Case<plan::LaunchOp, step::LaunchOp>(
        [&](auto launch) { launched.insert(launch.getKernel()); });
  });
  for (kernel::FuncOp kernel : module.getOps<kernel::FuncOp>())
    if (!launched.contains(kernel.getSymName()))
      kernel.setPrivate();
}

struct HorizontalFusion : impl::HorizontalFusionPassBase<HorizontalFusion> {
  void runOnOperation() override {
    if (failed(enterPhase(*this, getOperation(), {"plan"})))
      return signalPassFailure();
    if (auto bundles = getOperation().getOps<kernel::BundleOp>(); !bundles.empty()) {
      (void)refuseOp(*this, *bundles.begin());
      return signalPassFailure();
    }
    for (plan::ProgramOp program : getOperation().getOps<plan::ProgramOp>())
      HorizontalFuser(getOperation(), program).run();
    hideParts(getOperation());
  }
};

} // namespace
} // namespace f8c::compiler
