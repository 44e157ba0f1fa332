#include "compiler/driver/Explain.h"

#include "compiler/driver/Export.h"
#include "compiler/driver/Pipeline.h"
#include "compiler/input/Source.h"
#include "dialects/Plan/Plan.h"
#include "lib/plan/Cost.h"
#include "lib/support/Fail.h"
#include "lib/support/Shape.h"

using namespace mlir;

namespace f8c::compiler {
namespace {

/// Goes through a program and its exported plan side by side.
class Reporter {
public:
  explicit Reporter(Explanation &explanation)
      : exported(*explanation.target), target(exported.name), plan(*exported.plan),
        dims(explanation.dims), steps(explanation.steps) {}

  /// On a GPU, the passes around cuBLASLt's call are kernels of their own.
  void add(plan::GemmOp op) {
    const format::StepT &step = *plan.steps[position++];
    const GemmShape shape = gemmShapeOf(plan, step, dims);
    const GemmRoute route = GemmRoute::best(shape, target);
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

    if (hasPasses && route.widened)
      for (const std::size_t side : {0, 1})
        steps.push_back(pass("widen_blocks", read(side) + read(2 + side),
                             byteSize(call.lhs, {side == 0 ? call.m : call.n, call.k}),
                             "cuBLASLt cannot apply these scales"));
    if (hasPasses && route.tiled)
      steps.push_back(pass("tile_scales", read(2) + read(3),
                           MxTiles::bytesFor(call.m, call.k) + MxTiles::bytesFor(call.n, call.k),
                           "cuBLASLt takes row scales only as MX blocks on this GPU"));
    if (hasPasses && route.repeated)
      steps.push_back(pass("repeat_scale", sizeof(float),
                           byteSize(DType::F32, {shape.lhsScales.rows == 0 ? call.m : call.n}),
                           "cuBLASLt takes row scales on both sides or neither"));
    const std::size_t gemm = steps.size();
    steps.push_back(describe(op, op.getPhase(), "gemm", op.getName().value_or("gemm").str()));
    if (hasPasses && route.product)
      steps.push_back(pass("finish_gemm",
                           bytesOf(step.writes[0]) + (shape.bias ? bytesOf(step.reads.back()) : 0) +
                               (route.scalesProduct() ? read(2) + read(3) : 0),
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
    const Effort effort = effortOf(exported, step, dims);
    report.bytes = std::llround(effort.bytes);
    report.flops = std::llround(effort.flops);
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
  StepReport describe(Operation *op, plan::Phase phase, std::string_view kind,
                      std::string name) const {
    StepReport report{stringifyEnum(phase), kind, std::move(name), 0, 0, sourceOpsAt(op->getLoc())};
    report.step = position - 1;
    std::ranges::sort(report.ops, {},
                      [](const SourceOp &source) { return std::tie(source.line, source.name); });
    return report;
  }

  int64_t bytesOf(BufferId id) const {
    return static_cast<int64_t>(byteSize(*plan.buffers[id], dims));
  }

  const format::TargetT &exported;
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
  OwningOpRef<ModuleOp> module = source.parse(options);
  source.check(runPipeline(*module, options, target->traits()));
  source.check(target->schedule(*module));

  plan::ProgramOp program = *module->getOps<plan::ProgramOp>().begin();
  Explanation explanation{program.getName().str(), exportPlan(*module, *target), {}};
  explanation.dims = dimsForTokens(*explanation.target->plan, tokens);
  Reporter reporter(explanation);
  for (Operation &op : *program.getBody())
    TypeSwitch<Operation *>(&op).Case<plan::LaunchOp, plan::GemmOp>(
        [&](auto step) { reporter.add(step); });
  reporter.addUpdate();
  return explanation;
}

} // namespace f8c::compiler
