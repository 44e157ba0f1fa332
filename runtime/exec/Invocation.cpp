#include "runtime/exec/Invocation.h"

#include "lib/support/Fail.h"
#include "lib/support/Shape.h"
#include "runtime/alias/Borrows.h"

#include <algorithm>

namespace f8c::runtime {

Invocation::Invocation(const DependencyGraph &graph, Program &program, DeviceId device,
                       PassKind first)
    : graph(graph), size{Dims(graph.plan.dimCount)}, frame(graph.plan, &program), device(device) {
  reset(first);
}

void Invocation::reset(PassKind next) {
  kind = next;
  frame.isBackward = kind == PassKind::Backward;
  given = nullptr;
  observer = nullptr;
  keptEnds = nullptr;
  ownEnds.clear();
  frame.tensors.clear();
  bindings.clear();
  staged.clear();
  std::ranges::fill(size.dims, Shape::dynamic);
  for (BufferSet *set : {&supplied, &needed, &frame.accumulated})
    set->assign(graph.bufferCount(), false);
  if (const std::optional<BufferId> null = graph.plan.null)
    supply(*null, nullptr);
}

void Invocation::supply(BufferId id, void *address) {
  frame.addresses[id] = address;
  supplied[id] = true;
}

void Invocation::supplyHistory(std::size_t index, History &history) {
  const HistoryPort &port = graph.plan.histories[index];
  supply(port.history, &history.past);
  if (port.record && (kind == PassKind::Forward || kind == PassKind::Backward))
    supply(*port.record, &history.record);
}

void Invocation::want(BufferId id, bool accumulate) {
  needed[id] = true;
  frame.accumulated[id] = accumulate;
}

void Invocation::bind(const Schedule &chosen, const CallTensors &tensors) {
  const Plan &plan = graph.plan;
  schedule = &chosen;
  for (std::size_t i = 0; i < tensors.results.size(); ++i)
    bindOutput(plan.results[i].value, tensors.results[i]);
  auto bindGradients = [&](const std::vector<Port> &ports, List<Gradient> gradients) {
    for (std::size_t i = 0; i < gradients.size(); ++i)
      if (const std::optional<BufferId> id = ports[i].gradient)
        bindOutput(*id, gradients[i]);
  };
  bindGradients(plan.arguments, tensors.argumentGradients);
  bindGradients(plan.parameters, tensors.parameterGradients);

  selectWrites();
  findReads();

  auto bindInputs = [&](const std::vector<Port> &ports, List<TensorView> views) {
    for (std::size_t i = 0; i < views.size(); ++i)
      if (isRead[ports[i].value] && !views[i].isAbsent())
        bindView(ports[i].value, views[i], /*goesIn=*/true, /*goesOut=*/false);
  };
  bindInputs(plan.arguments, tensors.arguments);
  bindInputs(plan.parameters, tensors.parameters);
  // A result that is not wanted still needs memory if a wanted one is computed from it.
  for (std::size_t i = 0; i < tensors.results.size(); ++i)
    if (tensors.results[i].isAbsent() && isRead[plan.results[i].value])
      bindZeros(plan.results[i].value);
  for (std::size_t i = 0; i < tensors.resultGradients.size(); ++i)
    if (const std::optional<BufferId> id = plan.results[i].gradient) {
      const TensorView &view = tensors.resultGradients[i];
      view.isAbsent() ? bindZeros(*id) : bindView(*id, view, /*goesIn=*/true, /*goesOut=*/false);
    }
  refuseOverlaps();
}

void Invocation::bindView(BufferId id, const TensorView &view, bool goesIn, bool goesOut) {
  bindings.push_back({.id = id, .view = view, .range = rangeOf(view), .isWritten = goesOut});
  if (view.device != device) {
    // Only group ends may be on the host, where the runtime reads them itself.
    frame.bind(id, view);
    supplied[id] = true;
  } else if (isUsableInPlace(view)) {
    supply(id, view.data);
  } else {
    staged.push_back({id, withStrides(view), goesIn, goesOut, byteSize(view.dtype, view.shape)});
  }
}

void Invocation::bindOutput(BufferId id, const Gradient &output) {
  if (output.view.isAbsent())
    return;
  bindView(id, output.view, /*goesIn=*/output.accumulate, /*goesOut=*/true);
  want(id, output.accumulate);
}

void Invocation::bindZeros(BufferId id) {
  staged.push_back({id, {}, true, false, graph.plan.buffers[id].bytesAt(size.dims)});
}

void Invocation::selectWrites() {
  if (kind == PassKind::Rebuild)
    given = &schedule->saved;
  for (BufferId id = 0; kind != PassKind::Backward && id < needed.size(); ++id)
    needed[id] = (needed[id] || (isForward() && schedule->lasting[id])) && !(given && (*given)[id]);
  findNeeded(graph, pass(), needed, given);
  // A cast records its amax whenever it runs. Only that cast needs its history, so this does not
  // depend on which casts share a kernel.
  for (const HistoryPort &port : graph.plan.histories)
    if (const std::optional<BufferId> record = port.record)
      needed[*record] = supplied[*record] && (needed[*record] || needed[port.history]);
}

void Invocation::findReads() {
  if (kind == PassKind::Backward) {
    isRead = schedule->borrowed;
    return;
  }
  isRead.assign(graph.bufferCount(), given == nullptr);
  if (!given)
    return;
  for (const std::uint32_t index : pass().writes)
    if (const DependencyGraph::Write &write = graph.writes[index]; needed[write.buffer])
      for (const StepPart::Access &read : graph.parts[write.part].reads)
        isRead[read.buffer] = true;
  // A forward call's tape may borrow any argument, so none may overlap a result.
  for (const Port &port : graph.plan.arguments)
    isRead[port.value] = isRead[port.value] || isForward();
}

void Invocation::refuseOverlaps() {
  const std::vector<Buffer> &buffers = graph.plan.buffers;
  std::ranges::sort(bindings, {}, [](const Binding &each) { return each.range.begin; });
  for (auto first = bindings.begin(); first != bindings.end(); ++first)
    for (auto second = first + 1;
         second != bindings.end() && second->range.begin < first->range.end; ++second)
      if ((first->isWritten || second->isWritten) && overlap(first->view, second->view)) {
        const auto [written, other] =
            first->isWritten ? std::pair(first, second) : std::pair(second, first);
        fail("{} overlaps {}, and no call works in place; write it to other memory",
             buffers[written->id].describe(), buffers[other->id].describe());
      }

  for (const Binding &each : bindings) {
    if (!each.isWritten)
      continue;
    if (overlapsItself(each.view))
      fail("expected each element of {} to have memory of its own, but got the strides {}",
           buffers[each.id].describe(), toString(each.view.strides));
    Borrows::refuseWrite(each.view, buffers[each.id]);
  }
}

std::optional<std::size_t> Invocation::stagingBytes() const {
  std::optional<std::size_t> bytes;
  for (const Staged &copy : staged)
    bytes = bytes.value_or(0) + aligned(copy.bytes);
  return bytes;
}

TensorView Invocation::packedViewOf(const Staged &copy) const {
  return withStrides({frame.at(copy.id), copy.view.dtype, copy.view.shape, copy.view.device});
}

void Invocation::stageIn(Backend &backend, std::byte *staging, Stream stream) {
  for (const Staged &copy : staged) {
    supply(copy.id, std::exchange(staging, staging + aligned(copy.bytes)));
    if (copy.view.isAbsent())
      backend.zero(frame.at(copy.id), copy.bytes, stream);
    else if (copy.goesIn)
      backend.copy(packedViewOf(copy), copy.view, stream);
  }
}

void Invocation::place(const ByRegion<std::byte *> &regions) {
  frame.dims = size.dims;
  frame.hostEnds = keptEnds ? keptEnds : &ownEnds;
  const std::vector<Place> &places = layout().ofBuffers;
  for (BufferId id = 0; id < places.size(); ++id)
    if (!supplied[id])
      frame.addresses[id] = regions[places[id].region] + places[id].offset;
  for (const HistoryPort &port : graph.plan.histories)
    if (frame.isBackward && port.usedAmax && schedule->saved[*port.usedAmax])
      frame.addresses[port.history] = frame.at(port.usedAmax);
}

void Invocation::stageOut(Backend &backend, Stream stream) const {
  for (const Staged &copy : staged)
    if (copy.goesOut)
      backend.copy(copy.view, packedViewOf(copy), stream);
}

} // namespace f8c::runtime
