#include "compiler/Explain.h"

#include "compiler/Export.h"
#include "compiler/Pipeline.h"
#include "compiler/Source.h"
#include "compiler/passes/Describe.h"
#include "dialects/Kernel/Sweeps.h"
#include "dialects/Plan/Plan.h"
#include "lib/Fail.h"
#include "lib/GemmRoute.h"
#include "lib/Shape.h"

using namespace mlir;

namespace f8c {
namespace {

/// The share of a ref's columns that the kernel accesses.
double coverageOf(Value ref, int64_t columns) {
  SmallVector<std::pair<int64_t, int64_t>> ranges;
  int64_t width = columns;
  for (Operation *access : ref.getUsers()) {
    const kernel::Window window = kernel::windowOf(access);
    auto load = dyn_cast<kernel::LoadOp>(access);
    ranges.emplace_back(window.offset, window.offset + (load && load.getOneColumn() ? 1 : columns));
    width = window.width;
  }
  llvm::sort(ranges);
  int64_t covered = 0, reached = 0;
  for (const auto &[begin, end] : ranges) {
    covered += std::max(end, reached) - std::max(begin, reached);
    reached = std::max(end, reached);
  }
  return static_cast<double>(covered) / static_cast<double>(width);
}

/// Each sweep counts what it computes. A conversion, comparison or choice is no FLOP, and an
/// exponential or logarithm is one.
int64_t flopsPerRow(kernel::FuncOp kernel) {
  const DenseSet<Operation *> uniform = kernel::findRowUniform(kernel);
  const int64_t columns = kernel.getColumnsAttr().getInt();
  int64_t flops = 0;
  for (const kernel::Sweep &sweep : kernel::sweepsOf(kernel)) {
    flops += std::ssize(sweep.sums) * columns;
    for (Operation *op : sweep.ops)
      if (isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp, math::FmaOp, math::SqrtOp,
              math::ExpOp, math::Exp2Op, math::LogOp, math::Log2Op, kernel::CastOp,
              kernel::BlockCastOp, kernel::ColumnSumOp>(op))
        flops += (isa<math::FmaOp>(op) ? 2 : 1) * (uniform.contains(op) ? 1 : columns);
  }
  return flops;
}

/// Goes through a program and its exported plan side by side.
class Reporter {
public:
  Reporter(ModuleOp module, Explanation &explanation)
      : kernels(module), target(explanation.target->name), plan(*explanation.target->plan),
        dims(explanation.dims), steps(explanation.steps) {}

  /// On a GPU, the passes around cuBLASLt's call are kernels of their own.
  void add(plan::GemmOp op) {
    const format::StepT &step = *plan.steps[position++];
    const GemmShape shape = gemmShapeOf(plan, step, dims);
    const GemmRoute route(shape, target);
    const bool hasPasses = !target.starts_with("cpu") && !shape.isEmpty();
    int64_t bytes = 0;
    for (const BufferId id : llvm::concat<const BufferId>(step.writes, step.reads))
      bytes += bytesOf(id);
    // A pass takes some of the GEMM's buffers over, and shares one in the workspace with it.
    auto pass = [&](std::string name, int64_t taken, std::size_t shared, std::string why) {
      StepReport report = describe(op, op.getPhase(), "kernel", std::move(name));
      report.bytes = taken + static_cast<int64_t>(shared);
      report.ends = {std::move(why)};
      bytes += static_cast<int64_t>(shared) - taken;
      return report;
    };
    auto read = [&](std::size_t index) { return bytesOf(step.reads[index]); };
    const GemmShape &call = route.call;

    if (hasPasses && route.mode == ScaleMode::WidenOperands)
      for (const std::size_t side : {0, 1})
        steps.push_back(pass("widen_blocks", read(side) + read(2 + side),
                             byteSize(call.lhs, {side == 0 ? call.m : call.n, call.k}),
                             "cuBLASLt cannot apply these scales"));
    if (hasPasses && route.repeated)
      steps.push_back(pass("repeat_scale", sizeof(float),
                           byteSize(DType::F32, {shape.lhsScales.rows == 0 ? call.m : call.n}),
                           "cuBLASLt takes row scales on both sides or neither"));
    const std::size_t gemm = steps.size();
    steps.push_back(describe(op, op.getPhase(), "gemm", op.getName().value_or("gemm").str()));
    if (hasPasses && route.product)
      steps.push_back(pass("finish_gemm",
                           bytesOf(step.writes[0]) + (shape.bias ? bytesOf(step.reads.back()) : 0) +
                               (route.mode == ScaleMode::ScaleProduct ? read(2) + read(3) : 0),
                           byteSize(call.result, {call.m, call.n}),
                           "cuBLASLt cannot write a result of this size, type or scales"));
    steps[gemm].bytes = bytes;
    steps[gemm].scaleMode = route.mode;
    if (llvm::MulOverflow(2 * shape.m * shape.n, shape.k, steps[gemm].flops))
      fail("a GEMM would have more than 2^63 FLOPs; explain it with fewer tokens");
  }

  void add(plan::LaunchOp op) {
    const format::StepT &step = *plan.steps[position++];
    StepReport &report =
        steps.emplace_back(describe(op, op.getPhase(), "kernel", op.getKernel().str()));
    for (const StringRef reason : op.getEndsAttr().getAsValueRange<StringAttr>())
      report.ends.push_back(reason.str());
    const auto buffers = llvm::to_vector(llvm::concat<const BufferId>(step.writes, step.reads));
    for (auto &[kernel, rows, positions] :
         partsOf(op, evaluate(*step.work.AsLaunch()->rows, dims))) {
      if (kernel.getElements().getUnless())
        continue;
      report.flops += rows * flopsPerRow(kernel);
      for (const auto [ref, index] : llvm::zip(kernel.getBody()->getArguments(), positions))
        report.bytes += std::llround(static_cast<double>(bytesOf(buffers[index])) *
                                     coverageOf(ref, kernel.getColumnsAttr().getInt()));
    }
  }

  /// It reads each history, and writes its newest entry.
  void addUpdate() {
    int64_t bytes = 0;
    for (const BufferId id : buffersWithRole(plan, format::Role::History))
      bytes += (int64_t{plan.buffers[id]->history} + 1) * 4;
    if (bytes > 0)
      steps.push_back({"update", "kernel", "append_amaxes", bytes, 0, {}, {"it ends the step"}});
  }

private:
  static StepReport describe(Operation *op, plan::Phase phase, std::string_view kind,
                             std::string name) {
    StepReport report{stringifyEnum(phase), kind, std::move(name), 0, 0, sourceOpsAt(op->getLoc())};
    std::ranges::sort(report.ops, {},
                      [](const SourceOp &source) { return std::tie(source.line, source.name); });
    return report;
  }

  int64_t bytesOf(BufferId id) const {
    return static_cast<int64_t>(byteSize(*plan.buffers[id], dims));
  }

  SmallVector<kernel::BundleOp::Part> partsOf(plan::LaunchOp launch, int64_t rows) {
    if (auto bundle = kernels.lookup<kernel::BundleOp>(launch.getKernel()))
      return bundle.resolve(kernels);
    return {{kernels.lookup<kernel::FuncOp>(launch.getKernel()), rows,
             llvm::to_vector(llvm::seq(launch->getNumOperands()))}};
  }

  const SymbolTable kernels;
  const std::string_view target;
  const format::PlanT &plan;
  const Dims &dims;
  std::vector<StepReport> &steps;
  std::size_t position = 0;
};

} // namespace

Explanation explain(const ModelText &model, const std::string &targetName,
                    const CompileOptions &options, std::int64_t tokens) {
  const std::unique_ptr<Target> target = createTarget(targetName);
  Source source(model.text, model.name);
  OwningOpRef<ModuleOp> module = source.parse(options.function);
  source.check(runPipeline(*module, options, target->traits()));

  plan::ProgramOp program = *module->getOps<plan::ProgramOp>().begin();
  Explanation explanation{program.getName().str(), exportPlan(*module, *target), {}};
  explanation.dims = dimsForTokens(*explanation.target->plan, tokens);
  Reporter reporter(*module, explanation);
  for (Operation &op : *program.getBody())
    TypeSwitch<Operation *>(&op).Case<plan::LaunchOp, plan::GemmOp>(
        [&](auto step) { reporter.add(step); });
  reporter.addUpdate();
  return explanation;
}

} // namespace f8c
