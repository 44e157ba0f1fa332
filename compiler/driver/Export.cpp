#include "compiler/driver/Export.h"

#include "compiler/support/SourceOp.h"
#include "dialects/Kernel/Cost.h"
#include "dialects/Plan/Plan.h"
#include "dialects/Step/Groups.h"
#include "lib/numerics/NumberFormat.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace f8c::compiler {
namespace {

static_assert(static_cast<int>(plan::Role::UsedAmax) == static_cast<int>(Role::UsedAmax));

DType exportType(Type type) {
  if (const Type element = getElementTypeOrSelf(type); element.isInteger())
    return element.isInteger(32) ? DType::I32 : DType::I64;
  std::string name;
  llvm::raw_string_ostream(name) << getElementTypeOrSelf(type);
  return static_cast<DType>(std::ranges::find(numberFormats, name, &NumberFormat::name) -
                            numberFormats.begin());
}

Extent exportExtent(step::ExtentAttr extent) {
  return {extent.getFactor(), extent.getDims().vec(), extent.getDivisor()};
}

ScaleLayout exportScales(Attribute attribute) {
  auto scales = cast<step::ScalesAttr>(attribute);
  return {.rows = scales.getRows(),
          .depth = scales.getDepth(),
          .padding = scales.getPadding(),
          .byDepth = scales.getByDepth(),
          .tiled = scales.getTiled(),
          .powersOfTwo = scales.getPowersOfTwo()};
}

class Exporter {
public:
  Exporter(ModuleOp module, const Target &target, bool withNotes)
      : target(target), symbols(module), withNotes(withNotes) {
    exported.target = TargetInfo::parse(target.name()).value_or(TargetInfo());
    for (kernel::FuncOp kernel : module.getOps<kernel::FuncOp>())
      if (kernel.isPublic())
        addKernel(kernel, kernel);
    for (kernel::BundleOp bundle : module.getOps<kernel::BundleOp>())
      addKernel(bundle, bundle.resolve(symbols).front().kernel);

    plan::ProgramOp program = *module.getOps<plan::ProgramOp>().begin();
    addDerivedDims(program.getDerivedDims().value_or(ArrayRef<int64_t>()));
    for (Operation &op : *program.getBody())
      llvm::TypeSwitch<Operation *>(&op)
          .Case<plan::BufferOp, plan::ChunkOp, plan::LaunchOp, plan::GemmOp, plan::SpreadScalesOp,
                plan::CheckEndsOp, plan::RouteOp, plan::ProbeOp>([&](auto known) { add(known); });
    exported.link();
  }

  Plan exported;

private:
  /// `like` is the kernel itself, or a bundle's first part.
  void addKernel(Operation *entry, kernel::FuncOp like) {
    kernels[SymbolTable::getSymbolName(entry)] = exported.kernels.size();
    exported.kernels.push_back({.symbol = symbolOf(entry),
                                .columns = like.getColumnsAttr().getInt(),
                                .guarded = like.getElements().getUnless() != nullptr});
  }

  void addDerivedDims(ArrayRef<int64_t> numbers) {
    for (; !numbers.empty(); numbers = numbers.drop_front(3)) {
      const auto dim = static_cast<uint32_t>(numbers[0]);
      exported.derivedDims.push_back({dim, static_cast<uint32_t>(numbers[1]), numbers[2]});
      exported.dimCount = std::max(exported.dimCount, dim + 1);
    }
  }

  void add(plan::BufferOp op) {
    const ArrayRef<int64_t> shape = op.getShape().value_or(ArrayRef<int64_t>());
    buffers[op] = exported.add({.role = static_cast<Role>(op.getRole()),
                                .name = op.getName().value_or("").str(),
                                .type = exportType(op.getType()),
                                .rows = exportExtent(step::rowsOf(op.getType())),
                                .columns = exportExtent(step::columnsOf(op.getType())),
                                .padding = static_cast<int64_t>(op.getPadding()),
                                .shape = shape.vec(),
                                .zeroed = op.getZeroed(),
                                .history = {.length = static_cast<uint32_t>(op.getHistory()),
                                            .mostRecent = op.getMostRecent(),
                                            .onlyGuesses = op.getOnlyGuesses()}});
    if (const std::optional<ArrayRef<int64_t>> numbers = op.getGroups()) {
      Buffer &buffer = exported.buffers.back();
      buffer.groups = {.count = (*numbers)[0],
                       .rows = exportExtent(op.getGroupRowsAttr()),
                       .strides = {(*numbers)[1], (*numbers)[2], (*numbers)[3]}};
      buffer.history.groups = buffer.role == Role::History ? buffer.groups->count : 0;
    }
    for (const int64_t size : shape)
      exported.dimCount = std::max<int64_t>(exported.dimCount, -size);
  }

  void add(plan::ChunkOp op) {
    const Extent rows = exportExtent(step::rowsOf(op.getType()));
    const std::uint32_t dim = rows.dims.front();
    buffers[op] = exported.add({.type = exportType(op.getType()),
                                .rows = rows,
                                .columns = exportExtent(step::columnsOf(op.getType())),
                                .whole = buffers.at(op.getWhole())});
    if (llvm::none_of(exported.loops, [&](const ChunkLoop &loop) { return loop.dim == dim; }))
      exported.loops.push_back({.dim = dim,
                                .rows = exportExtent(step::rowsOf(op.getWhole().getType())),
                                .chunk = op.getSizeAttr().getInt()});
    exported.dimCount = std::max(exported.dimCount, dim + 1);
  }

  void add(plan::LaunchOp op) {
    Dispatch dispatch{.kernel = kernels.at(op.getKernel()), .rows = exportExtent(op.getRows())};
    for (Attribute extent : op.getExtents().value_or(ArrayAttr::get(op.getContext(), {})))
      dispatch.extents.push_back(exportExtent(cast<step::ExtentAttr>(extent)));
    if (auto bundle = symbols.lookup<kernel::BundleOp>(op.getKernel()))
      for (const kernel::BundleOp::Part &part : bundle.resolve(symbols))
        dispatch.parts.push_back(exportPart(op, part));
    else
      dispatch.parts.push_back(exportPart(op, {symbols.lookup<kernel::FuncOp>(op.getKernel()), -1,
                                               llvm::to_vector(llvm::seq(op->getNumOperands()))}));
    if (auto kernel = symbols.lookup<kernel::FuncOp>(op.getKernel()); kernel && kernel.getGroups())
      dispatch.groups = exportGrouping(kernel.getGroupsAttr().getInt(),
                                       kernel.getRagged() ? op.getReads().back() : Value());
    StepNotes &notes = addStep(op, op.getKernel(), std::move(dispatch));
    if (ArrayAttr ends = op.getEndsAttr(); ends && withNotes)
      for (const StringRef reason : ends.getAsValueRange<StringAttr>())
        notes.ends.push_back(reason.str());
  }

  /// A launch's operands are its writes and then its reads, each in the order of its parts.
  StepPart exportPart(plan::LaunchOp op, kernel::BundleOp::Part given) const {
    auto &[kernel, rows, positions] = given;
    const Target::Tiles tiles = target.tilesOf(kernel);
    StepPart part{.rows = rows < 0 ? std::nullopt : std::optional(rows),
                  .flopsPerRow = kernel::flopsPerRow(kernel),
                  .tileRows = tiles.rows,
                  .strips = tiles.strips};
    std::map<unsigned, double> coverages;
    for (const auto [ref, position] : llvm::zip(kernel.getBody()->getArguments(), positions))
      coverages[position] = kernel::coverageOf(ref, kernel.getColumnsAttr().getInt());
    for (const auto &[position, coverage] : coverages) {
      const bool isWrite = position < op.getWrites().size();
      StepPart::Access &access = (isWrite ? part.writes : part.reads).emplace_back();
      access = {buffers.at(op->getOperand(position)), coverage};
      if (isWrite)
        for (IntegerAttr read :
             cast<ArrayAttr>(op.getSources()[position]).getAsRange<IntegerAttr>())
          access.sources.push_back(buffers.at(op.getReads()[read.getInt()]));
    }
    return part;
  }

  Grouping exportGrouping(int64_t count, Value ends) const {
    return {.count = count, .ends = ends ? std::optional(buffers.at(ends)) : std::nullopt};
  }

  void add(plan::GemmOp op) {
    Value ends = step::groupsOf(op);
    const OperandRange reads = op.getReads().drop_back(ends ? 1 : 0);
    Gemm gemm{.result = buffers.at(op.getWrite()),
              .lhs = {.matrix = buffers.at(reads[0]), .transposed = op.getTransposedLhs()},
              .rhs = {.matrix = buffers.at(reads[1]), .transposed = op.getTransposedRhs()},
              .fastAccum = op.getFastAccum(),
              .groupsDepth = op.getGroupsDepth()};
    if (ends)
      gemm.groups = exportGrouping(step::countOf(ends), ends);
    if (isFloat8(exported.buffers[gemm.lhs.matrix].type)) {
      gemm.lhs.inverseScales = buffers.at(reads[2]);
      gemm.rhs.inverseScales = buffers.at(reads[3]);
    }
    if (op.getBias())
      gemm.bias = buffers.at(reads.back());
    if (ArrayAttr scales = op.getScalesAttr()) {
      gemm.lhs.layout = exportScales(scales[0]);
      gemm.rhs.layout = exportScales(scales[1]);
    }
    // The function's arguments are the plan's first buffers, so they keep their numbers.
    if (auto origin = cast_if_present<step::OriginAttr>(op.getOriginAttr()))
      gemm.rhsOrigin = {.parameter = static_cast<BufferId>(origin.getArgument()),
                        .cast = static_cast<uint32_t>(origin.getCast()),
                        .transposed = origin.getTransposed(),
                        .blockRows = origin.getRows(),
                        .blockColumns = origin.getColumns()};
    addStep(op, op.getName().value_or("gemm"), gemm);
  }

  void add(plan::SpreadScalesOp op) {
    builtin::SpreadScales spread{.to = buffers.at(op.getWrite()),
                                 .rows = exportExtent(op.getRows()),
                                 .columns = exportExtent(op.getColumns()),
                                 .blockRows = op.getBlock()[0],
                                 .blockColumns = op.getBlock()[1],
                                 .transposed = op.getTransposed(),
                                 .layout = exportScales(op.getLayout())};
    if (!op.getReads().empty())
      spread.from = buffers.at(op.getReads().front());
    StepNotes &notes = addStep(op, builtin::SpreadScales::name, std::move(spread));
    if (withNotes)
      notes.ends.emplace_back("the scales of a float8 operand are not stored as they are read");
  }

  void add(plan::CheckEndsOp op) {
    addStep(
        op, builtin::CheckEnds::name,
        builtin::CheckEnds{{.to = buffers.at(op.getWrite()), .from = buffers.at(op.getReads()[0])},
                           exportExtent(op.getRows())});
  }

  void add(plan::RouteOp op) {
    addStep(op, builtin::Route::name,
            builtin::Route{.ends = buffers.at(op.getEnds()),
                           .sources = buffers.at(op.getSources()),
                           .places = buffers.at(op.getPlaces()),
                           .choices = buffers.at(op.getReads()[0]),
                           .allowNone = op.getAllowNone()});
  }

  void add(plan::ProbeOp op) {
    const OperandRange reads = op.getReads();
    Probe probe{.input = buffers.at(reads[0]),
                .result = buffers.at(reads[1]),
                .scales = buffers.at(reads[2]),
                .blockRows = op.getBlock()[0],
                .blockColumns = op.getBlock()[1],
                .transposed = op.getTransposed()};
    if (const IntegerAttr count = op.getGroupsAttr())
      probe.groups = exportGrouping(count.getInt(), step::groupsOf(op));
    addStep(op, op.getName(), probe);
  }

  template <typename Op>
  StepNotes &addStep(Op op, StringRef name, decltype(Step::work) work) {
    exported.steps.push_back({static_cast<Phase>(op.getPhase()), name.str(), std::move(work)});
    StepNotes &notes = exported.steps.back().notes;
    if (withNotes)
      notes.ops = sourceOpsAt(op->getLoc());
    std::ranges::sort(notes.ops, {},
                      [](const SourceOp &each) { return std::tie(each.line, each.name); });
    return notes;
  }

  const Target &target;
  const SymbolTable symbols;
  const bool withNotes;
  llvm::StringMap<uint32_t> kernels;
  DenseMap<Value, BufferId> buffers;
};

} // namespace

Plan exportPlan(ModuleOp module, const Target &target, bool withNotes) {
  return Exporter(module, target, withNotes).exported;
}

} // namespace f8c::compiler
