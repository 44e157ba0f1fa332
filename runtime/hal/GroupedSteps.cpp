/// The steps of `StepRunner` that make groups, and the GEMM that has to know them on the host.

#include "lib/support/Fail.h"
#include "lib/support/Limits.h"
#include "lib/support/Shape.h"
#include "runtime/hal/StepRunner.h"
#include "runtime/hal/Trace.h"

namespace f8c::runtime {
namespace {

IndexList indicesOf(const Frame &frame, BufferId id, std::int64_t count) {
  return {.first = frame.at(id), .count = count, .type = frame.plan->buffers[id].type};
}

void checkRows(std::int64_t rows) {
  if (rows > maxGroupedRows)
    fail("expected the experts to have at most {} rows in all, but got {}", maxGroupedRows, rows);
}

/// Returns the address of one of the current step's writes, or null if it is switched off.
int *writeAt(const Frame &frame, std::size_t position, BufferId id) {
  return frame.writeMask.empty() || frame.writeMask[position] ? frame.at<int>(id) : nullptr;
}

} // namespace

GemmOperands Frame::operandsOf(const Gemm &gemm, const RowGroup &group) const {
  // In a weight, a bias or a weight's gradient, every expert has as many rows.
  auto moved = [&](std::optional<BufferId> id, bool isPerExpert) -> void * {
    if (!id)
      return nullptr;
    const Buffer &buffer = plan->buffers[*id];
    const RowGroup own{.index = group.index,
                       .first = isPerExpert ? buffer.rows.at(dims) / gemm.calls() * group.index
                                            : group.first};
    return at<std::byte>(id) + buffer.offsetOf(own, dims);
  };
  return {.result = moved(gemm.result, gemm.groupsDepth),
          .lhs = moved(gemm.lhs.matrix, false),
          .rhs = moved(gemm.rhs.matrix, !gemm.groupsDepth),
          .lhsInverse = static_cast<float *>(moved(gemm.lhs.inverseScales, false)),
          .rhsInverse = static_cast<float *>(moved(gemm.rhs.inverseScales, !gemm.groupsDepth)),
          .bias = moved(gemm.bias, true),
          .workspace = workspace};
}

void StepRunner::checkEnds(const Step &step, const builtin::CheckEnds &work,
                           const Frame &frame) const {
  const std::int64_t rows = work.rows.at(frame.dims),
                     count = frame.plan->buffers[work.to].columns.factor;
  checkRows(rows);
  CheckEndsJob job{
      .to = frame.at<int>(work.to), .from = indicesOf(frame, work.from, count), .rows = rows};
  const auto onHost = frame.tensors.find(work.from);
  if (onHost == frame.tensors.end())
    return frame.hostEnds->receive(backend, *frame.plan, step, frame.dims, stream,
                                   [&](EndsReport *report) {
                                     job.report = report;
                                     backend.builtins().checkEnds(job, stream);
                                   });

  const std::vector<std::int32_t> *ends = frame.hostEnds->find(work.to);
  if (!ends) {
    job.from.stride = onHost->second.strides[0];
    std::vector<std::int32_t> &copy = frame.hostEnds->add(work.to, count);
    for (std::int64_t index = 0; index < count; ++index) {
      if (job.isFaulty(index))
        failRouting(*frame.plan, step, rows, {.position = index, .value = job.from.at(index)});
      copy[index] = static_cast<std::int32_t>(job.from.at(index));
    }
    ends = &copy;
  }
  backend.builtins().storeEnds(job.to, *ends, stream);
}

void StepRunner::route(const Step &step, const builtin::Route &work, const Frame &frame) const {
  const std::int64_t rows = frame.plan->buffers[work.sources].rows.at(frame.dims);
  checkRows(rows);
  RouteJob job{.ends = writeAt(frame, 0, work.ends),
               .sources = writeAt(frame, 1, work.sources),
               .places = writeAt(frame, 2, work.places),
               .choices = indicesOf(frame, work.choices, rows),
               .experts = static_cast<int>(frame.plan->buffers[work.ends].columns.factor),
               .allowNone = work.allowNone};
  frame.hostEnds->receive(backend, *frame.plan, step, frame.dims, stream, [&](EndsReport *report) {
    job.report = report;
    backend.builtins().route(job, stream);
  });
}

std::span<const std::int32_t> StepRunner::endsOf(BufferId table, const Frame &frame) const {
  if (const std::vector<std::int32_t> *ends = frame.hostEnds->find(table))
    return *ends;
  // The table is on a tape, and the caller has not kept the forward call's copy.
  std::vector<std::int32_t> &ends =
      frame.hostEnds->add(table, frame.plan->buffers[table].columns.factor);
  backend.download(ends.data(), frame.at(table), ends.size() * sizeof(std::int32_t), stream);
  return ends;
}

// This is all that knows that a grouped GEMM is a library call for each group.
void StepRunner::multiplyGroups(const Step &step, const Gemm &gemm, BufferId table,
                                const Frame &frame) const {
  const Plan &plan = *frame.plan;
  const std::span<const std::int32_t> ends = endsOf(table, frame);
  const bool accumulate = frame.accumulated[gemm.result];
  const std::string_view phase = step.phaseName(frame.isBackward);
  const std::size_t reserved = groupWorkspaceOf(
      plan, gemm, frame.dims, [&](const GemmShape &shape) { return backend.prepare(shape); });

  // The result's bytes before `done` are final. Whatever no group writes is zero.
  auto *const result = frame.at<std::byte>(gemm.result);
  std::size_t done = 0;
  auto zeroUpTo = [&](std::size_t offset) {
    if (!accumulate)
      backend.zero(result + done, offset - done, stream);
  };
  const std::int64_t rows = plan.groupedRowsOf(gemm, frame.dims);
  for (RowGroup group; group.index < std::ssize(ends); ++group.index) {
    group.first += group.rows;
    group.rows = ends[group.index] - group.first;
    if (group.rows < 0 || group.first + group.rows > rows)
      fail("the tape has group ends that no forward call of this size has written");
    if (group.rows == 0)
      continue;
    const GemmShape shape = plan.shapeOf(gemm, frame.dims, group, accumulate);
    GemmOperands operands = frame.operandsOf(gemm, group);
    operands.workspaceBytes = reserved;
    if (trace) {
      Cost share = costOf(plan, step, frame.dims);
      const double fraction = static_cast<double>(group.rows) / static_cast<double>(rows);
      share = {.bytes = share.bytes * fraction, .flops = share.flops * fraction};
      operands.watcher =
          trace->watch(plan.shapeOf(gemm, frame.dims), {step.name, phase, share}, stream);
    }
    const std::size_t offset = static_cast<std::byte *>(operands.result) - result;
    zeroUpTo(offset);
    multiply(shape, operands, phase);
    done = offset + byteSize(shape.result, {gemm.groupsDepth ? shape.m : group.rows, shape.n});
  }
  const Buffer &buffer = plan.buffers[gemm.result];
  zeroUpTo(byteSize(buffer.type, {buffer.rows.at(frame.dims), buffer.columns.at(frame.dims)}));
}

} // namespace f8c::runtime
