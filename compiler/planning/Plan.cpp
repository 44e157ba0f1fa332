#include "dialects/Plan/Plan.h"

#include "compiler/planning/Passes.h"
#include "compiler/support/Legality.h"
#include "compiler/support/Phase.h"
#include "compiler/support/SourceOp.h"
#include "dialects/Kernel/Kernel.h"
#include "dialects/Step/Groups.h"
#include <map>

using namespace mlir;

namespace f8c::compiler {
#define GEN_PASS_DEF_PLANPASS
#include "compiler/planning/Passes.h.inc"

namespace {

using plan::Role;

template <template <typename> class Trait>
bool hasUserWith(Value ref) {
  return llvm::any_of(ref.getUsers(), [](Operation *user) { return user->hasTrait<Trait>(); });
}

/// Returns the dimension that counts the rows of a loop's chunks.
unsigned dimOf(Value chunk) { return step::rowsOf(chunk.getType()).getDims().front(); }

/// Builds the program of one function, just before it.
class Planner {
public:
  Planner(func::FuncOp function, const SymbolTable &kernels, bool names)
      : function(function), kernels(kernels), names(names), builder(function.getLoc(), function) {}

  void run() {
    auto derived = function->getAttrOfType<DenseI64ArrayAttr>(step::derivedDimsAttr);
    builder.createBlock(
        &plan::ProgramOp::create(builder, function.getSymName(), derived).getRegion());
    declareSignature();
    // States precede all temporaries, so that their positions do not depend on fusion.
    function.walk<WalkOrder::PreOrder>([&](step::StateOp state) { addState(state); });
    addSteps(function.front(), plan::Phase::Forward);
    if (step::BackwardOp backward = step::getBackward(function))
      addSteps(*backward.getBody(), plan::Phase::Backward);
  }

private:
  plan::BufferOp declare(Value value, Role role) {
    auto buffer = plan::BufferOp::create(builder, value.getLoc(), value.getType(), role);
    buffers[value] = buffer;
    return buffer;
  }

  void declare(Value value, Role role, DictionaryAttr attributes) {
    plan::BufferOp buffer = declare(value, role);
    buffer.setNameAttr(attributes.getAs<StringAttr>(f8::nameAttr));
    buffer.setShapeAttr(attributes.getAs<DenseI64ArrayAttr>(step::shapeAttr));
  }

  void declareSignature() {
    SmallVector<DictionaryAttr> arguments, results;
    function.getAllArgAttrs(arguments);
    function.getAllResultAttrs(results);
    for (const auto [value, attributes] : llvm::zip_equal(function.getArguments(), arguments))
      declare(value, attributes.contains(step::parameterAttr) ? Role::Parameter : Role::Argument,
              attributes);
    for (const auto [value, attributes] :
         llvm::zip_equal(function.front().back().getOperands(), results))
      declare(value, Role::Result, attributes);

    step::BackwardOp backward = step::getBackward(function);
    if (!backward)
      return;
    llvm::erase_if(results, [](DictionaryAttr all) { return all.contains(step::noGradAttr); });
    llvm::erase_if(arguments, [](DictionaryAttr all) { return all.contains(f8::frozenAttr); });
    for (const auto [value, attributes] :
         llvm::zip_equal(backward.getBody()->getArguments(), results))
      declare(value, Role::ResultGradient, attributes);
    for (const auto [value, attributes] :
         llvm::zip_equal(backward.getBody()->back().getOperands(), arguments))
      declare(value, Role::Gradient, attributes);
  }

  SmallVector<Value> buffersOf(ValueRange values) {
    return llvm::map_to_vector(values, [&](Value value) -> Value {
      return buffers.contains(value) ? buffers[value] : declare(value, Role::Temporary).getResult();
    });
  }

  /// The steps of a loop must follow each other, so its body waits for the op that ends it.
  void addSteps(Block &block, plan::Phase phase) {
    for (Operation &op : block) {
      builder.setLoc(op.getLoc());
      if (auto begin = dyn_cast<step::BeginChunksOp>(op))
        beginLoop(begin);
      else if (auto end = dyn_cast<step::EndChunksOp>(op))
        endLoop(end, phase);
      else if (Loop *loop = findLoop(op))
        loop->body.push_back(&op);
      else
        addStep(op, phase);
    }
  }

  struct Loop {
    uint64_t size = 1;
    SmallVector<Operation *> body = {};
  };

  Loop *findLoop(Operation &op) {
    for (const Type type : llvm::concat<Type>(op.getOperandTypes(), op.getResultTypes()))
      for (const step::ExtentAttr extent : {step::rowsOf(type), step::columnsOf(type)})
        if (extent.getDims().size() == 1 && loops.contains(extent.getDims().front()))
          return &loops[extent.getDims().front()];
    return nullptr;
  }

  void declareChunk(Value chunk, Value whole, uint64_t size) {
    Value buffer = buffersOf(whole).front();
    buffers[chunk] = plan::ChunkOp::create(builder, chunk.getType(), buffer, size);
  }

  void beginLoop(step::BeginChunksOp begin) {
    loops[dimOf(begin.getChunks().front())].size = begin.getSize();
    for (const auto [chunk, whole] : llvm::zip_equal(begin.getChunks(), begin.getWholes()))
      declareChunk(chunk, whole, begin.getSize());
  }

  void endLoop(step::EndChunksOp end, plan::Phase phase) {
    const Loop loop = std::exchange(loops[dimOf(end.getParts().front())], {});
    for (const auto [part, whole] : llvm::zip_equal(end.getParts(), end.getWholes())) {
      Value buffer = buffersOf(whole).front();
      if (part.getType() == whole.getType())
        buffers[part] = buffer;
      else
        declareChunk(part, whole, loop.size);
    }
    for (Operation *op : loop.body)
      addStep(*op, phase);
  }

  void addStep(Operation &op, plan::Phase phase) {
    builder.setLoc(op.getLoc());
    TypeSwitch<Operation *>(&op)
        .Case([&](step::ProbeOp probe) { addProbe(probe, phase); })
        .Case([&](step::CheckEndsOp check) { addCheck(check, phase); })
        .Case([&](step::RouteOp route) { addRoute(route, phase); })
        .Case([&](step::LaunchOp launch) { addLaunch(launch, phase); })
        .Case([&](step::GemmOp gemm) { addGemm(gemm, phase); })
        .Case([&](step::SpreadScalesOp spread) { addSpread(spread, phase); });
  }

  void addProbe(step::ProbeOp probe, plan::Phase phase) {
    Value groups = probe.getGroups();
    const bool areEqual = groups && !step::isRagged(groups);
    plan::ProbeOp::create(builder, phase, probe.getName(),
                          buffersOf(probe->getOperands().drop_back(areEqual ? 1 : 0)),
                          probe.getBlock(), probe.getTransposed(),
                          groups ? builder.getI64IntegerAttr(step::countOf(groups)) : nullptr);
  }

  void addCheck(step::CheckEndsOp check, plan::Phase phase) {
    Value result = buffersOf(check->getResults()).front();
    plan::CheckEndsOp::create(builder, phase, result, buffersOf(check->getOperands()),
                              check.getRows());
  }

  void addRoute(step::RouteOp route, plan::Phase phase) {
    const SmallVector<Value> results = buffersOf(route->getResults());
    plan::RouteOp::create(builder, phase, results[0], results[1], results[2],
                          buffersOf(route->getOperands()), route.getAllowNone());
  }

  void addSpread(step::SpreadScalesOp spread, plan::Phase phase) {
    Value result = buffersOf(spread->getResults()).front();
    plan::SpreadScalesOp::create(builder, phase, result, buffersOf(spread->getOperands()),
                                 spread.getRows(), spread.getColumns(), spread.getBlock(),
                                 spread.getTransposed(), spread.getLayout());
  }

  void addGemm(step::GemmOp gemm, plan::Phase phase) {
    Value result = buffersOf(gemm->getResults()).front();
    nameValue(plan::bufferBehind(result), phase);
    plan::GemmOp::create(builder, phase, result, buffersOf(gemm->getOperands()),
                         gemm.getTransposedLhs(), gemm.getTransposedRhs(),
                         gemm.getBias() != nullptr, gemm.getFastAccum(), gemm.getNameAttr(),
                         gemm.getScalesAttr(), gemm.getOriginAttr(), gemm.getGroupsDepth());
  }

  /// Names a temporary after the model's op that the current step computes, for the numerics
  /// report.
  void nameValue(plan::BufferOp buffer, plan::Phase phase) {
    if (!names || buffer.getRole() != Role::Temporary)
      return;
    const std::vector<SourceOp> ops = sourceOpsAt(builder.getLoc());
    const StringRef kind = phase == plan::Phase::Forward ? "a value" : "a gradient";
    buffer.setName(ops.empty() ? kind.str()
                               : (kind + " computed by " + ops.back().name + " on line " +
                                  Twine(ops.back().line))
                                     .str());
  }

  static void setGroups(plan::BufferOp buffer, IntegerAttr count, GroupStrides strides,
                        step::ExtentAttr rows) {
    buffer.setGroups({{count.getInt(), strides.granule, strides.granuleBytes, strides.groupBytes}});
    buffer.setGroupRowsAttr(rows);
  }

  void addState(step::StateOp state) {
    plan::BufferOp history = declare(state.getPast(), Role::History);
    history.setName(state.getName());
    history.setHistory(state.getHistory());
    history.setMostRecent(state.getRule() == f8::AmaxRule::MostRecent);
    history.setOnlyGuesses(state.getOnlyGuesses());
    declare(state.getRecord(), Role::Record).setName(state.getName());
    if (!step::isInBackward(state))
      declare(state.getUsed(), Role::UsedAmax).setName(state.getName());
    for (Value each : state->getResults())
      if (const std::optional<GroupStrides> strides = step::stridesOf(each, /*padding=*/1);
          strides && buffers.contains(each))
        setGroups(plan::bufferBehind(buffers[each]), state.getGroupsAttr(), *strides,
                  step::getStaticExtent(builder.getContext(), 0));
  }

  void addLaunch(step::LaunchOp launch, plan::Phase phase) {
    SmallVector<Value> writes = buffersOf(launch.getResults());
    llvm::append_range(writes, buffersOf(launch.getUpdates()));
    auto kernel = kernels.lookup<kernel::FuncOp>(launch.getKernel());
    SmallVector<Attribute> sources;
    for (const auto [write, ref] : llvm::zip(writes, kernel.getBody()->getArguments())) {
      plan::BufferOp buffer = plan::bufferBehind(write);
      buffer.setPadding(cast<kernel::RefType>(ref.getType()).getPadding());
      // A sum of all of a group's rows is a plain matrix, which the caller may own.
      if (const GroupStrides strides = kernel::stridesOf(ref);
          strides.groupBytes != 0 && !kernel.takesAllRows() && !buffer.getGroups())
        setGroups(buffer, kernel.getGroupsAttr(), strides, launch.getRows());
      buffer.setZeroed(hasUserWith<kernel::RaisesAmax>(ref));
      if (!f8::isFloat8(getElementTypeOrSelf(write)) && hasUserWith<kernel::StoresValues>(ref))
        nameValue(buffer, phase);
      sources.push_back(builder.getI64ArrayAttr(
          llvm::map_to_vector(kernel::sourcesOf(ref),
                              [&](int64_t position) { return position - std::ssize(writes); })));
    }
    plan::LaunchOp::create(builder, phase, launch.getKernel(), launch.getRows(), writes,
                           buffersOf(launch.getReads()), builder.getArrayAttr(sources),
                           launch.getExtentsAttr(), launch.getEndsAttr());
  }

  func::FuncOp function;
  const SymbolTable &kernels;
  bool names;
  ImplicitLocOpBuilder builder;
  DenseMap<Value, Value> buffers;
  /// By the dimension of their chunks.
  std::map<unsigned, Loop> loops;
};

struct PlanPass : impl::PlanPassBase<PlanPass> {
  using Base::Base;

  void runOnOperation() override {
    const SymbolTable kernels(getOperation());
    auto isLegal = [&](Operation *op) {
      if (auto launch = dyn_cast<step::LaunchOp>(op))
        return kernels.lookup<kernel::FuncOp>(launch.getKernel()) != nullptr;
      return isa<step::StateOp, step::EqualGroupsOp, step::BackwardOp>(op) ||
             op->hasTrait<step::RuntimeCall>();
    };
    if (failed(enterPhase(*this, getOperation(), {"fuse"})) ||
        failed(verifyFunctions(*this, getOperation(), isLegal)) ||
        failed(verifyOutputsAreDistinct(getOperation())))
      return signalPassFailure();
    for (func::FuncOp function :
         llvm::make_early_inc_range(getOperation().getOps<func::FuncOp>())) {
      Planner(function, kernels, names).run();
      function.erase();
    }
  }
};

} // namespace
} // namespace f8c::compiler
