#include "compiler/codegen/cuda/Schedule.h"

#include "compiler/codegen/cuda/device/Geometry.h"
#include "lib/cuda/device/Block.h"

using namespace mlir;

#include "compiler/codegen/cuda/ScheduleDialect.cpp.inc"
#include "compiler/codegen/cuda/ScheduleEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "compiler/codegen/cuda/ScheduleAttributes.cpp.inc"

namespace f8c::compiler::cuda {

constexpr StringLiteral scheduleName = "cuda.schedule";

void CudaDialect::initialize() { addAttributes<ScheduleAttr>(); }

LogicalResult CudaDialect::verifyOperationAttribute(Operation *op, NamedAttribute attribute) {
  if (attribute.getName() != scheduleName || !isa<ScheduleAttr>(attribute.getValue()))
    return op->emitOpError() << "expected " << scheduleName << " = #cuda.schedule<...>, but got "
                             << attribute.getName().getValue() << " = " << attribute.getValue();
  if (!isa<kernel::FuncOp>(op))
    return op->emitOpError() << "has a " << scheduleName << ", which belongs on a kernel.func";
  return success();
}

LogicalResult ScheduleAttr::verify(function_ref<InFlightDiagnostic()> emitError, Span span,
                                   int64_t threadsAcross, int64_t minBlocks, int64_t cluster,
                                   bool /*reversed*/, bool grouped,
                                   DenseI64ArrayAttr /*unrolled*/) {
  if (threadsAcross < 1 || blockThreads % threadsAcross != 0)
    return emitError() << "expected threadsAcross to divide " << blockThreads << ", but got "
                       << threadsAcross;
  if (minBlocks < 1)
    return emitError() << "expected minBlocks to be positive, but got " << minBlocks;
  if (cluster < 1 || cluster > maxCluster)
    return emitError() << "expected a cluster of 1 to " << maxCluster << " blocks, but got "
                       << cluster;
  const bool hasWholeRows = span == Span::Rows || span == Span::Band;
  if (cluster > 1 && !hasWholeRows)
    return emitError() << "expected a cluster to span rows or a band, but got a "
                       << stringifySpan(span);
  if (grouped && hasWholeRows)
    return emitError() << "expected grouped order only for a tile or a strip, but got span = "
                       << stringifySpan(span);
  return success();
}

ScheduleAttr scheduleOf(kernel::FuncOp kernel) {
  return cast<ScheduleAttr>(kernel->getAttr(scheduleName));
}

void setSchedule(kernel::FuncOp kernel, ScheduleAttr schedule) {
  kernel->setAttr(scheduleName, schedule);
}

int64_t tileRowsFor(int64_t threadsAcross) { return blockThreads / threadsAcross * threadRows; }

Tile blockShareOf(kernel::FuncOp kernel) {
  const ScheduleAttr schedule = scheduleOf(kernel);
  const Span span = schedule.getSpan();
  Tile share = {.rows = tileRowsFor(schedule.getThreadsAcross()),
                .columns = schedule.getThreadsAcross() * lanes};
  if (span == Span::Band)
    share.rows = std::max<int64_t>(share.rows, bandRows);
  if (span == Span::Band || span == Span::Rows)
    share.columns = llvm::divideCeilSigned(kernel.getColumnsAttr().getInt(), schedule.getCluster());
  return share;
}

bool isPlain(kernel::LoadOp load) {
  return !load.getOneRow() && !load.getOneColumn() && load.getRepeats().empty() &&
         !load.getShuffle();
}

} // namespace f8c::compiler::cuda
