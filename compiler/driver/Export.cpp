#include "compiler/driver/Export.h"

#include "dialects/Kernel/Cost.h"
#include "dialects/Plan/Plan.h"

using namespace mlir;

namespace f8c::compiler {
namespace {

static_assert(static_cast<int>(plan::Role::UsedAmax) == static_cast<int>(format::Role::UsedAmax));

format::Type exportType(Type type) {
  return TypeSwitch<Type, format::Type>(getElementTypeOrSelf(type))
      .Case([](Float32Type) { return format::Type::F32; })
      .Case([](Float16Type) { return format::Type::F16; })
      .Case([](BFloat16Type) { return format::Type::BF16; })
      .Case([](Float8E4M3FNType) { return format::Type::F8E4M3FN; })
      .Case([](Float8E5M2Type) { return format::Type::F8E5M2; });
}

std::unique_ptr<format::ExtentT> exportExtent(step::ExtentAttr extent) {
  auto exported = std::make_unique<format::ExtentT>();
  exported->factor = extent.getFactor();
  exported->dims = extent.getDims();
  exported->divisor = extent.getDivisor();
  return exported;
}

std::unique_ptr<format::ScalesT> exportScales(Attribute attribute) {
  auto scales = cast<step::ScalesAttr>(attribute);
  auto exported = std::make_unique<format::ScalesT>();
  exported->rows = scales.getRows();
  exported->depth = scales.getDepth();
  exported->by_depth = scales.getByDepth();
  exported->padding = scales.getPadding();
  exported->tiled = scales.getTiled();
  exported->powers_of_two = scales.getPowersOfTwo();
  return exported;
}

/// Arguments are a plan's first buffers, so they keep their numbers.
std::unique_ptr<format::OriginT> exportOrigin(step::OriginAttr origin) {
  auto exported = std::make_unique<format::OriginT>();
  exported->parameter = origin.getArgument();
  exported->cast = origin.getCast();
  exported->transposed = origin.getTransposed();
  exported->block_rows = origin.getRows();
  exported->block_columns = origin.getColumns();
  return exported;
}

class Exporter {
public:
  Exporter(format::TargetT &target, const Target &device, const SymbolTable &symbols)
      : target(target), device(device), symbols(symbols) {
    target.plan = std::make_unique<format::PlanT>();
  }

  /// `like` is the kernel itself, or a bundle's first part.
  void addKernel(Operation *entry, kernel::FuncOp like) {
    kernels[SymbolTable::getSymbolName(entry)] = target.kernels.size();
    format::KernelT &kernel = *target.kernels.emplace_back(std::make_unique<format::KernelT>());
    kernel.symbol = symbolOf(entry);
    kernel.columns = like.getColumnsAttr().getInt();
    kernel.guarded = like.getElements().getUnless() != nullptr;
  }

  void addDerivedDims(ArrayRef<int64_t> numbers) {
    for (; !numbers.empty(); numbers = numbers.drop_front(3)) {
      format::DerivedDimT &derived =
          *target.plan->derived.emplace_back(std::make_unique<format::DerivedDimT>());
      derived.dim = numbers[0];
      derived.source = numbers[1];
      derived.divisor = numbers[2];
      target.plan->dims = std::max(target.plan->dims, derived.dim + 1);
    }
  }

  void add(plan::BufferOp op) {
    buffers[op] = target.plan->buffers.size();
    format::BufferT &buffer =
        *target.plan->buffers.emplace_back(std::make_unique<format::BufferT>());
    buffer.role = static_cast<format::Role>(op.getRole());
    buffer.name = op.getName().value_or("");
    buffer.type = exportType(op.getType());
    buffer.shape = op.getShape().value_or(ArrayRef<int64_t>());
    buffer.rows = exportExtent(step::rowsOf(op.getType()));
    buffer.columns = exportExtent(step::columnsOf(op.getType()));
    buffer.padding = static_cast<int64_t>(op.getPadding());
    buffer.zeroed = op.getZeroed();
    buffer.history = op.getHistory();
    buffer.most_recent = op.getMostRecent();
    buffer.only_guesses = op.getOnlyGuesses();
    for (const int64_t size : buffer.shape)
      target.plan->dims = std::max<int64_t>(target.plan->dims, -size);
  }

  void add(plan::LaunchOp op) {
    format::LaunchT launch;
    launch.kernel = kernels.at(op.getKernel());
    launch.rows = exportExtent(op.getRows());
    for (Attribute extent : op.getExtents().value_or(ArrayAttr::get(op.getContext(), {})))
      launch.extents.push_back(exportExtent(cast<step::ExtentAttr>(extent)));
    for (ArrayAttr positions : op.getSources().getAsRange<ArrayAttr>()) {
      format::SourcesT &sources =
          *launch.sources.emplace_back(std::make_unique<format::SourcesT>());
      for (IntegerAttr position : positions.getAsRange<IntegerAttr>())
        sources.reads.push_back(position.getInt());
    }
    addParts(op, launch);
    addStep(op.getPhase(), op.getWrites(), op.getReads()).work.Set(std::move(launch));
  }

  void add(plan::GemmOp op) {
    format::GemmT gemm;
    gemm.transposed_lhs = op.getTransposedLhs();
    gemm.transposed_rhs = op.getTransposedRhs();
    gemm.bias = op.getBias();
    gemm.fast_accum = op.getFastAccum();
    gemm.name = op.getName().value_or("");
    if (ArrayAttr scales = op.getScalesAttr()) {
      gemm.lhs_scales = exportScales(scales[0]);
      gemm.rhs_scales = exportScales(scales[1]);
    }
    if (auto origin = cast_if_present<step::OriginAttr>(op.getOriginAttr()))
      gemm.rhs_origin = exportOrigin(origin);
    addStep(op.getPhase(), Value(op.getWrite()), op.getReads()).work.Set(std::move(gemm));
  }

  void add(plan::ProbeOp op) {
    format::ProbeT probe;
    probe.name = op.getName();
    probe.block_rows = op.getBlock()[0];
    probe.block_columns = op.getBlock()[1];
    probe.transposed = op.getTransposed();
    addStep(op.getPhase(), {}, op.getReads()).work.Set(std::move(probe));
  }

private:
  void addParts(plan::LaunchOp op, format::LaunchT &launch) const {
    SmallVector<kernel::BundleOp::Part, 1> parts;
    if (auto bundle = symbols.lookup<kernel::BundleOp>(op.getKernel()))
      parts = bundle.resolve(symbols);
    else
      parts.push_back({symbols.lookup<kernel::FuncOp>(op.getKernel()), -1,
                       llvm::to_vector(llvm::seq(op->getNumOperands()))});
    launch.coverage.resize(op->getNumOperands());
    for (auto &[kernel, rows, positions] : parts) {
      format::PartT &part = *launch.parts.emplace_back(std::make_unique<format::PartT>());
      part.writes =
          llvm::count_if(positions, [&](unsigned at) { return at < op.getWrites().size(); });
      part.reads = positions.size() - part.writes;
      part.rows = rows;
      part.row_flops = kernel::flopsPerRow(kernel);
      const Target::Tiles tiles = device.tilesOf(kernel);
      part.tile_rows = tiles.rows;
      part.strips = tiles.strips;
      for (const auto [ref, position] : llvm::zip(kernel.getBody()->getArguments(), positions))
        launch.coverage[position] = kernel::coverageOf(ref, kernel.getColumnsAttr().getInt());
    }
  }

  format::StepT &addStep(plan::Phase phase, ValueRange writes, ValueRange reads) {
    format::StepT &step = *target.plan->steps.emplace_back(std::make_unique<format::StepT>());
    step.phase = static_cast<format::Phase>(phase);
    for (Value write : writes)
      step.writes.push_back(buffers.at(write));
    for (Value read : reads)
      step.reads.push_back(buffers.at(read));
    return step;
  }

  format::TargetT &target;
  const Target &device;
  const SymbolTable &symbols;
  llvm::StringMap<uint32_t> kernels;
  DenseMap<Value, uint32_t> buffers;
};

} // namespace

std::unique_ptr<format::TargetT> exportPlan(ModuleOp module, const Target &target) {
  auto exported = std::make_unique<format::TargetT>();
  exported->name = target.name();
  const SymbolTable kernels(module);
  Exporter exporter(*exported, target, kernels);
  for (kernel::FuncOp kernel : module.getOps<kernel::FuncOp>())
    if (kernel.isPublic())
      exporter.addKernel(kernel, kernel);
  for (kernel::BundleOp bundle : module.getOps<kernel::BundleOp>())
    exporter.addKernel(bundle, bundle.resolve(kernels).front().kernel);
  plan::ProgramOp program = *module.getOps<plan::ProgramOp>().begin();
  exporter.addDerivedDims(program.getDerivedDims().value_or(ArrayRef<int64_t>()));
  for (Operation &op : *program.getBody())
    TypeSwitch<Operation *>(&op).Case<plan::BufferOp, plan::LaunchOp, plan::GemmOp, plan::ProbeOp>(
        [&](auto known) { exporter.add(known); });
  return exported;
}

} // namespace f8c::compiler
