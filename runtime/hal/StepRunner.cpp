#include "runtime/hal/StepRunner.h"

#include "lib/support/Fail.h"
#include "lib/support/Shape.h"
#include "runtime/hal/Trace.h"

#include <bit>

namespace f8c::runtime {

void Frame::bind(BufferId id, const TensorView &view) {
  addresses[id] = view.data;
  tensors[id] = withStrides(view);
}

void Frame::bind(const HistoryPort &port, History &state) {
  addresses[port.history] = &state.past;
  if (port.record)
    addresses[*port.record] = &state.record;
}

void Frame::resolveSlices() {
  for (BufferId id = 0; id < addresses.size(); ++id)
    if (const std::optional<Buffer::Slice> &slice = plan->buffers[id].slice)
      addresses[id] = at<std::byte>(slice->parent) + slice->offset;
}

TensorView Frame::viewOf(BufferId id) const {
  if (const auto bound = tensors.find(id); bound != tensors.end())
    return bound->second;
  const Buffer &buffer = plan->buffers[id];
  return withStrides({addresses[id],
                      buffer.type,
                      {roundUp(buffer.rows.at(dims), buffer.padding),
                       roundUp(buffer.columns.at(dims), buffer.padding)}});
}

GemmOperands Frame::operandsOf(const Gemm &gemm) const {
  return {.result = at(gemm.result),
          .lhs = at(gemm.lhs.matrix),
          .rhs = at(gemm.rhs.matrix),
          .lhsInverse = at<float>(gemm.lhs.inverseScales),
          .rhsInverse = at<float>(gemm.rhs.inverseScales),
          .bias = at(gemm.bias),
          .workspace = workspace};
}

struct StepRunner::Visitor : StepRunner {
  void operator()(const Dispatch &work) const {
    // Layers that share a program may run on several threads.
    thread_local std::vector<void *> arguments;
    arguments.clear();
    std::uint64_t accumulate = 0;
    for (const StepPart &part : work.parts)
      for (const StepPart::Access &write : part.writes) {
        const std::size_t position = arguments.size();
        accumulate |= frame.accumulated[write.buffer] ? std::uint64_t{1} << position : 0;
        const bool isOn = frame.writeMask.empty() || frame.writeMask[position];
        arguments.push_back(isOn ? frame.at(write.buffer) : nullptr);
      }
    for (const StepPart &part : work.parts)
      for (const StepPart::Access &read : part.reads)
        arguments.push_back(frame.at(read.buffer));
    for (const Extent &extent : work.extents)
      arguments.push_back(std::bit_cast<void *>(extent.at(frame.dims)));
    LaunchSize size;
    for (const StepPart &part : work.parts) {
      const std::int64_t rows = work.rowsOf(part, frame.dims);
      if (part.rows)
        arguments.push_back(std::bit_cast<void *>(rows));
      size.rows += rows;
      size.tiles += work.groups ? countTiles(part, rows, *work.groups) : countTiles(part, rows);
    }
    if (work.groups)
      size.groups = work.groups->count + (work.groups->ends ? 1 : 0);
    frame.program->launch(work.kernel, arguments, size, accumulate, stream);
  }

  void operator()(const Gemm &work) const {
    if (work.groups && work.groups->ends)
      return multiplyGroups(step, work, *work.groups->ends, frame);
    GemmShape shape = frame.plan->shapeOf(work, frame.dims);
    shape.accumulate = frame.accumulated[work.result];
    GemmOperands operands = frame.operandsOf(work);
    const std::string_view phase = step.phaseName(frame.isBackward);
    if (trace)
      operands.watcher =
          trace->watch(shape, {step.name, phase, costOf(*frame.plan, step, frame.dims)}, stream);
    if (!shape.isEmpty())
      multiply(shape, operands, phase);
    else if (!shape.accumulate) // Only the tokens can be none, so there is no bias to write.
      backend.zero(operands.result, byteSize(shape.result, {shape.m, shape.n}), stream);
  }

  void operator()(const Collective &) const { fail("a collective cannot run alone"); }
  void operator()(const Probe &) const {}

  void operator()(const builtin::Fill &work) const {
    backend.zero(frame.at(work.to), bufferOf(work.to).bytesAt(frame.dims), stream);
  }

  void operator()(const builtin::Pack &work) const {
    using enum builtin::Pack::Mode;
    const TensorView tensor = frame.viewOf(work.from);
    const bool adds = frame.accumulated[work.to] = frame.accumulated[work.from];
    if (!tensor.data || (work.mode != Always && isUsableInPlace(tensor)))
      frame.addresses[work.to] = tensor.data;
    else if (work.mode != Output || adds)
      backend.copy(withStrides({frame.at(work.to), tensor.dtype, tensor.shape}), tensor, stream);
  }

  void operator()(const builtin::Unpack &work) const {
    if (const TensorView tensor = frame.viewOf(work.to); tensor.data != frame.at(work.from))
      backend.copy(tensor, withStrides({frame.at(work.from), tensor.dtype, tensor.shape}), stream);
  }

  void operator()(const builtin::Copy &work) const {
    const DType type = bufferOf(work.to).type;
    backend.copy({frame.at(work.to), type, work.shape, {}, work.toStrides},
                 {frame.at(work.from), type, work.shape, {}, work.fromStrides}, stream);
  }

  void operator()(const builtin::Transpose &work) const {
    const TensorView from = frame.viewOf(work.from);
    kernels.transpose(frame.at(work.to), from.data, from.shape[0], from.shape[1], stream);
  }

  void operator()(const builtin::Convert &work) const {
    if (const TensorView to = frame.viewOf(work.to); to.data)
      kernels.convert({to.data, frame.at(work.from), to.shape.elements(), work.repeat, work.divisor,
                       to.dtype, bufferOf(work.from).type, frame.accumulated[work.to] ? 1 : 0},
                      stream);
  }

  void operator()(const builtin::Measure &work) const {
    std::array<MeasureJob, builtin::Measure::maxItems> jobs;
    for (std::size_t index = 0; const builtin::Measure::Item &item : work.items) {
      const TensorView rows = slice(frame.viewOf(item.from), 0, item.firstRow, item.rows);
      jobs.at(index++) = {frame.at<int>(item.to), rows.data,       item.rows,         rows.shape[1],
                          rows.strides[0],        rows.strides[1], item.blockColumns, rows.dtype};
    }
    kernels.measure(std::span(jobs).first(work.items.size()), stream);
  }

  void operator()(const builtin::PlaceScales &work) const {
    auto gridOf = [&](const builtin::PlaceScales::Grid &grid) {
      return ParameterGrid{grid.transposed ? ScaleIndexer::of(grid.layout, work.columns, grid.rows)
                                           : ScaleIndexer::of(grid.layout, grid.rows, work.columns),
                           grid.transposed};
    };
    const auto gathered = static_cast<std::int64_t>(bufferOf(work.from).bytesAt(frame.dims));
    kernels.placeScales({frame.at(work.to), frame.at(work.from), gridOf(work.whole),
                         gridOf(work.piece), work.whole.rows, work.columns, work.shardRows,
                         work.blockRows, gathered / frame.plan->ranks, work.whole.rows,
                         work.columns},
                        stream);
  }

  void operator()(const builtin::SpreadScales &work) const {
    const std::int64_t rows = work.rows.at(frame.dims), columns = work.columns.at(frame.dims);
    if (rows == 0 || columns == 0)
      return;
    const ScaleLayout &layout = work.layout;
    const auto [count, k] = work.transposed ? std::pair(columns, rows) : std::pair(rows, columns);
    const ScaleIndexer cells = ScaleIndexer::of(layout, count, k);
    std::array padded = {count, k};
    if (layout.tiled)
      padded = {MxTiles::tilesIn(count) * 128, MxTiles::tilesIn(k) * 128};
    else if (layout.byDepth)
      padded[0] = roundUp(count, cells.rows * layout.padding);
    else
      padded[1] = roundUp(k, cells.depth * layout.padding);

    const std::int64_t width = work.blockColumns == 0 ? columns : work.blockColumns;
    const ScaleIndexer plain{.rows = work.blockRows == 0 ? rows : work.blockRows,
                             .depth = width,
                             .k = columns,
                             .strides = {.row = ceilDiv(columns, width), .depth = 1},
                             .tiled = false};
    kernels.placeScales({.to = frame.at(work.to),
                         .from = frame.at(work.from),
                         .whole = {cells, work.transposed},
                         .piece = {plain, /*transposed=*/false},
                         .rows = rows,
                         .columns = columns,
                         .shardRows = rows,
                         .blockRows = 1,
                         .pieceBytes = 0,
                         .paddedRows = padded[work.transposed ? 1 : 0],
                         .paddedColumns = padded[work.transposed ? 0 : 1]},
                        stream);
  }

  void operator()(const builtin::CheckEnds &work) const { checkEnds(step, work, frame); }
  void operator()(const builtin::Route &work) const { route(step, work, frame); }

  void operator()(const builtin::Widen &work) const {
    const TensorView to = frame.viewOf(work.to);
    passes().widen(to.data,
                   {frame.at(work.from), bufferOf(work.from).type, to.shape[0], to.shape[1],
                    work.layout, frame.at<float>(work.inverseScales)},
                   stream);
  }

  void operator()(const builtin::TileScales &work) const {
    auto operandOf = [&](const builtin::TileScales::Side &side) {
      return Operand{nullptr, {}, side.rows, work.k, side.layout, frame.at<float>(side.from)};
    };
    passes().tileScales(frame.at(work.lhs.to), operandOf(work.lhs), frame.at(work.rhs.to),
                        operandOf(work.rhs), stream);
  }

  void operator()(const builtin::FinishGemm &work) const {
    const TensorView to = frame.viewOf(work.to);
    passes().finish({.to = to,
                     .accumulate = frame.accumulated[work.to],
                     .product = frame.viewOf(work.from),
                     .lhsInverse = frame.at<float>(work.lhsScales),
                     .rhsInverse = frame.at<float>(work.rhsScales),
                     .lhsStride = work.lhsLayout.rows,
                     .rhsStride = work.rhsLayout.rows,
                     .bias = frame.at(work.bias)},
                    stream);
  }

  void operator()(const builtin::MoveRecords &work) const {
    kernels.moveRecords(frame.at<History *>(work.histories), frame.at<unsigned>(work.records),
                        frame.viewOf(work.records).shape.elements(), work.back, stream);
  }

  void operator()(const builtin::AppendAmaxes &work) const {
    kernels.appendAmaxes(frame.at<HistoryTable>(work.from),
                         std::max<std::int64_t>(bufferOf(work.to).rows.at(frame.dims), 1), stream);
  }

  void operator()(const builtin::Poison &work) const {
    std::vector<TensorView> views;
    for (const BufferId id : work.buffers)
      if (frame.at(id))
        views.push_back(frame.viewOf(id));
    communicator->poisonOnFailure(views, stream);
  }

  const Buffer &bufferOf(BufferId id) const { return frame.plan->buffers[id]; }
  const GemmPasses &passes() const { return backend.router()->passes(); }

  const Step &step;
  Frame &frame;
  const BuiltinKernels &kernels = backend.builtins();
};

void StepRunner::run(const Step &step, Frame &frame) const {
  if (trace && (step.as<Dispatch>() || step.as<Builtin>()))
    trace->begin({step.name, step.phaseName(frame.isBackward),
                  costOf(*frame.plan, step, frame.dims, frame.writeMask)},
                 stream);
  step.visit(Visitor{*this, step, frame});
}

void StepRunner::runAll(Frame &frame) const {
  for (const Step &step : frame.plan->steps)
    run(step, frame);
}

Communicator::Ticket StepRunner::start(Frame frame, const std::string &claim,
                                       std::weak_ptr<const void> planOwner) const {
  std::span<const Step> steps = frame.plan->steps;
  for (; !steps.front().as<Collective>(); steps = steps.subspan(1))
    run(steps.front(), frame);

  std::vector<Transfer> transfers;
  for (; !steps.empty() && steps.front().as<Collective>(); steps = steps.subspan(1)) {
    const Collective &work = *steps.front().as<Collective>();
    const bool gathers = work.kind == Collective::Kind::AllGather;
    const Buffer &own = frame.plan->buffers[gathers ? work.from : work.to];
    if (frame.at(work.to))
      transfers.push_back({work.kind, frame.at(work.to), frame.at(work.from),
                           own.bytesAt({}) / (gathers ? 1 : sizeOf(own.type)), own.type});
  }
  return communicator->start(
      transfers, claim,
      [self = *this, steps, frame = std::move(frame), owner = std::move(planOwner)]() mutable {
        for (const Step &step : owner.expired() ? steps.first(0) : steps)
          self.run(step, frame);
      });
}

void StepRunner::multiply(const GemmShape &shape, const GemmOperands &operands,
                          std::string_view phase) const {
  GemmRouter *router = backend.router();
  if (!router)
    return backend.gemm(shape, operands, stream);
  const std::shared_ptr<const GemmRoute> usual = router->routeOf(shape);
  for (std::shared_ptr<const GemmRoute> route = usual;;)
    try {
      follow(*route, shape, operands, phase);
      if (route != usual)
        router->adopt(shape, route);
      return;
    } catch (const GemmRefusal &refusal) {
      route = router->reroute(shape, *route, refusal);
    }
}

void StepRunner::follow(const GemmRoute &route, const GemmShape &shape,
                        const GemmOperands &operands, std::string_view phase) const {
  const DeviceMemory larger =
      route.outgrowsWorkspace || route.workspaceBytes > operands.workspaceBytes
          ? backend.router()->allocateOn(stream, route.workspaceBytes)
          : nullptr;
  // One frame serves all of a thread's routes, so that a steady step allocates nothing.
  thread_local Frame frame(route.plan);
  frame.plan = &route.plan;
  frame.workspace = larger ? larger.get() : operands.workspace;
  frame.addresses = {operands.result,
                     const_cast<void *>(operands.lhs),
                     const_cast<void *>(operands.rhs),
                     const_cast<float *>(operands.lhsInverse),
                     const_cast<float *>(operands.rhsInverse),
                     const_cast<void *>(operands.bias),
                     frame.workspace};
  frame.addresses.resize(route.plan.buffers.size());
  frame.resolveSlices();
  frame.accumulated.assign(frame.addresses.size(), false);
  frame.accumulated[GemmRoute::Result] = shape.accumulate;

  for (const Step &step : route.plan.steps) {
    if (const auto *gemm = step.as<Gemm>()) {
      GemmShape call = route.call;
      call.accumulate = frame.accumulated[gemm->result];
      call.algorithm = shape.algorithm;
      GemmOperands staged = frame.operandsOf(*gemm);
      staged.watcher = operands.watcher;
      backend.gemm(call, staged, stream);
    } else if (!operands.skipsPasses) {
      if (trace)
        trace->begin({step.name, phase, costOf(route.plan, step, {})}, stream);
      step.visit(Visitor{*this, step, frame});
    }
  }
}

} // namespace f8c::runtime
