#include "lib/plan/Cost.h"

#include "lib/plan/Gemm.h"

namespace f8c {
namespace {

bool exitsAtOnce(const format::TargetT &target, const format::StepT &step) {
  const format::LaunchT *launch = step.work.AsLaunch();
  return launch && target.kernels[launch->kernel]->guarded;
}

/// `operand` counts the step's writes, and then its reads.
double bytesOf(const format::TargetT &target, const format::StepT &step, std::size_t operand,
               const Dims &dims) {
  const std::size_t writes = step.writes.size();
  const BufferId id = operand < writes ? step.writes[operand] : step.reads[operand - writes];
  const format::LaunchT *launch = step.work.AsLaunch();
  return static_cast<double>(byteSize(*target.plan->buffers[id], dims)) *
         (launch ? launch->coverage[operand] : 1);
}

} // namespace

std::vector<StepPart> partsOf(const format::StepT &step) {
  const format::LaunchT *launch = step.work.AsLaunch();
  if (!launch)
    return {{0, static_cast<std::uint32_t>(step.writes.size()), 0,
             static_cast<std::uint32_t>(step.reads.size()), nullptr}};
  std::vector<StepPart> parts;
  parts.reserve(launch->parts.size());
  StepPart last{};
  for (const auto &part : launch->parts)
    parts.push_back(last = {last.endWrite, last.endWrite + part->writes, last.endRead,
                            last.endRead + part->reads, part.get()});
  return parts;
}

Effort fixedEffortOf(const format::TargetT &target, const format::StepT &step, const StepPart &part,
                     const Dims &dims) {
  Effort effort;
  if (exitsAtOnce(target, step))
    return effort;
  for (std::uint32_t read = part.firstRead; read < part.endRead; ++read)
    effort.bytes += bytesOf(target, step, step.writes.size() + read, dims);
  if (step.work.AsGemm()) {
    const GemmShape shape = gemmShapeOf(*target.plan, step, dims);
    effort.flops = 2 * static_cast<double>(shape.m) * static_cast<double>(shape.n) *
                   static_cast<double>(shape.k);
  } else if (const format::PartT *figures = part.figures) {
    const std::int64_t rows =
        figures->rows < 0 ? evaluate(*step.work.AsLaunch()->rows, dims) : figures->rows;
    effort.flops = static_cast<double>(rows) * static_cast<double>(figures->row_flops);
  }
  return effort;
}

double bytesWritten(const format::TargetT &target, const format::StepT &step,
                    std::uint32_t position, const Dims &dims) {
  return exitsAtOnce(target, step) ? 0 : bytesOf(target, step, position, dims);
}

Effort effortOf(const format::TargetT &target, const format::StepT &step, const Dims &dims) {
  Effort effort;
  for (const StepPart &part : partsOf(step))
    effort += fixedEffortOf(target, step, part, dims);
  for (std::uint32_t position = 0; position < step.writes.size(); ++position)
    effort.bytes += bytesWritten(target, step, position, dims);
  return effort;
}

// A GPU is taken to be an H100 at 3 TB/s: 60 TFLOPS in f32, 700 in bf16 GEMMs and 1350 in float8
// ones, with 3 microseconds for a launch. A CPU core does 10 GB/s, and 100 GFLOPS in any GEMM.
Rates ratesOf(std::string_view target) {
  return target.starts_with("cpu") ? Rates{3, 10, 10, 1 / 2e4} : Rates{20, 233, 450, 1 / 9e6};
}

} // namespace f8c
