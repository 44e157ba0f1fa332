/// The CUDA target, which turns kernels into CUDA C++ and compiles that with NVRTC.
///
/// It works in three steps:
///
/// 1. The pass `f8-cuda-schedule` (ChooseSchedule.cpp) makes every choice that affects speed, and
///    records it on each kernel as the attribute that Schedule.td specifies.
/// 2. The printers (Print.h) translate each kernel under its schedule. They choose nothing.
/// 3. The headers in device/ implement the tiles, conversions and reductions that the printed code
///    calls.
///
/// No schedule changes a bit of any result, and no name from the model reaches the source.
#pragma once

#include "compiler/codegen/Target.h"
#include "dialects/Kernel/Kernel.h"

#include "compiler/codegen/cuda/ScheduleDialect.h.inc"
#include "compiler/codegen/cuda/ScheduleEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "compiler/codegen/cuda/ScheduleAttributes.h.inc"

namespace f8c::compiler::cuda {

/// The largest cluster that CUDA guarantees on every GPU with clusters.
constexpr int64_t maxCluster = 8;

/// Returns a kernel's schedule, which it must have.
ScheduleAttr scheduleOf(kernel::FuncOp kernel);
void setSchedule(kernel::FuncOp kernel, ScheduleAttr schedule);

/// Returns the rows of a tile in which this many threads lie side by side.
int64_t tileRowsFor(int64_t threadsAcross);
/// Returns the size of the part of a scheduled kernel's matrix for which a launch has one block.
Tile blockShareOf(kernel::FuncOp kernel);

/// Whether a load reads a matrix of the kernel's own shape, perhaps gathered, with no broadcast,
/// repeat or shuffle. Only such loads are issued ahead of an unrolled sweep.
bool isPlain(kernel::LoadOp load);

} // namespace f8c::compiler::cuda
