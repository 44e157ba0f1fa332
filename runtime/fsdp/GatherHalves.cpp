#include "runtime/fsdp/GatherHalves.h"

#include "lib/support/Shape.h"

#include <algorithm>
#include <utility>

namespace f8c::runtime {
namespace {

/// Copies move 16 bytes at a time between addresses that are multiples of this.
constexpr std::int64_t partAlignment = 16;

/// Rows of bytes inside a buffer.
struct ByteRows {
  BufferId parent;
  std::size_t offset;
  std::int64_t stride;
};

void addByteCopy(Plan &plan, ByteRows to, ByteRows from, std::int64_t rows, std::int64_t bytes) {
  const Unary operands{plan.addSlice(to.parent, to.offset, DType::F8E4M3FN, rows, bytes),
                       plan.addSlice(from.parent, from.offset, DType::F8E4M3FN, rows, bytes)};
  plan.steps.push_back({Phase::Forward, "copy",
                        builtin::Copy{operands, {rows, bytes}, {to.stride, 1}, {from.stride, 1}}});
}

bool isFill(const Step &step) {
  const auto *work = step.as<Builtin>();
  return work && std::holds_alternative<builtin::Fill>(*work);
}

} // namespace

GatherHalves::GatherHalves(const GatherPlan &gather)
    : gather(gather), send(gather.plan), piece(send.addExternal("piece", DType::F32, 0, 0)),
      pieces(send.addExternal("pieces", DType::F32, 0, 0)) {
  const Plan &whole = gather.plan;
  send.steps.clear();
  receive = send;
  auto bytesOf = [&](BufferId id) {
    return static_cast<std::int64_t>(whole.buffers[id].bytesAt({}));
  };
  auto isOutput = [&](BufferId id) {
    const std::optional<Buffer::Slice> &slice = whole.buffers[id].slice;
    return slice && slice->parent == gather.gathered;
  };
  auto takeRoom = [&](BufferId id) {
    return std::exchange(pieceBytes, pieceBytes + roundUp(bytesOf(id), partAlignment));
  };
  for (const Step &step : whole.steps)
    if (const auto *collective = step.as<Collective>())
      sentBytes += roundUp(bytesOf(collective->from), partAlignment);

  // A fill before the collectives may clear the padding of what they receive.
  auto step = whole.steps.begin();
  std::vector<BufferId> commonScales;
  for (; !step->as<Collective>(); ++step) {
    if (isFill(*step))
      receive.steps.push_back(*step);
    if (isFill(*step) && isOutput(step->parts().front().writes.front().buffer))
      continue;
    send.steps.push_back(*step);
    for (const StepPart &part : step->parts())
      for (const StepPart::Access &write : part.writes)
        if (isOutput(write.buffer) && std::ranges::count(commonScales, write.buffer) == 0)
          commonScales.push_back(write.buffer);
  }
  for (; step != whole.steps.end() && step->as<Collective>(); ++step) {
    const Collective &collective = *step->as<Collective>();
    const std::int64_t bytes = bytesOf(collective.from);
    const std::size_t offset = takeRoom(collective.from);
    addByteCopy(send, {piece, offset, bytes}, {collective.from, 0, bytes}, 1, bytes);
    addByteCopy(receive, {collective.to, 0, bytes},
                {pieces, offset, static_cast<std::int64_t>(sentBytes)}, whole.ranks, bytes);
  }
  for (const BufferId id : commonScales) {
    const std::size_t offset = takeRoom(id);
    send.buffers[id].slice = {piece, offset};
    addByteCopy(receive, {id, 0, bytesOf(id)}, {piece, offset, bytesOf(id)}, 1, bytesOf(id));
  }
  receive.steps.insert(receive.steps.end(), step, whole.steps.end());
}

} // namespace f8c::runtime
