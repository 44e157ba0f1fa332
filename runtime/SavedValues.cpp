#include "runtime/SavedValues.h"

#include "lib/Fail.h"

namespace f8c::runtime {

SavedValues::SavedValues(SharedState &shared, const format::PlanT &plan)
    : shared(shared), plan(plan) {
  std::vector<bool> varies(plan.buffers.size());
  auto variesByCall = [&](BufferId id) {
    const format::BufferT &buffer = *plan.buffers[id];
    return varies[id] || buffer.role == format::Role::Argument || !buffer.rows->dims.empty() ||
           !buffer.columns->dims.empty();
  };
  for (const auto &step : plan.steps)
    if (step->phase == format::Phase::Forward)
      for (BufferId id : step->writes)
        varies[id] = variesByCall(id) || std::ranges::any_of(step->reads, variesByCall);

  for (BufferId id : buffersKeptForBackward(plan))
    (varies[id] ? ofTape : ofLayer).push_back(id);
}

std::size_t SavedValues::bytesOf(const std::vector<BufferId> &ids, const Request &request) const {
  std::size_t bytes = 0;
  for (BufferId id : ids)
    bytes += request.roomFor(*plan.buffers[id]);
  return bytes;
}

TapeMemory SavedValues::takeFrom(const std::shared_ptr<Pool> &pool, const Request &request,
                                 const Use &use) {
  TapeMemory tape{pool, pool ? pool->take(bytesOf(ofTape, request), use) : nullptr,
                  use.capture.has_value()};
  if (!tape.block)
    fail("a captured call cannot allocate, and no reserved tape of its size is free; reserve the "
         "layer's largest token count first, with tapes for each graph that has a forward call");
  if (!layerMemory)
    layerMemory = shared.device.backend().allocate(bytesOf(ofLayer, request));
  return tape;
}

std::shared_ptr<Pool> SavedValues::allocateTapes(const Request &request, std::size_t count,
                                                 const Use &use) {
  auto pool = std::make_shared<Pool>(shared.device.backend(), Pool::Contents::Tapes);
  for (std::vector<TapeMemory> held; held.size() < count;)
    held.push_back(takeFrom(pool, request, use));
  return pool;
}

void SavedValues::reserve(std::shared_ptr<Pool> tapes) {
  if (isReservationCaptured())
    captured.push_back(reserved);
  reserved = std::move(tapes);
}

TapeMemory SavedValues::take(const Request &request, const Use &use) {
  const bool fits = request.capacity && std::ranges::all_of(ofTape, [&](BufferId id) {
                      return byteSize(*plan.buffers[id], request.dims) <=
                             byteSize(*plan.buffers[id], *request.capacity);
                    });
  if (fits && !shared.graph)
    return takeFrom(reserved, request, use);
  // The caller may replay graphs in any order, so a captured tape is never another layer's too.
  return takeFrom(use.capture && !shared.graph ? nullptr : shared.pools().tapes, request, use);
}

void SavedValues::revisit(const TapeMemory &tape, const Use &use) const {
  if (shared.graph && tape.pool != shared.graph->pools.tapes)
    fail("the tape was made outside the graph's step");
  if (use.capture && !tape.isCaptured)
    fail("a captured backward call needs the tape of a captured forward call");
  tape.pool->touch(tape.block, use);
}

void SavedValues::supply(Call &call, std::byte *block) const {
  for (auto [ids, next] : {std::pair{&ofLayer, static_cast<std::byte *>(layerMemory.get())},
                           std::pair{&ofTape, block}})
    for (BufferId id : *ids) {
      call.supply(id, next);
      next += next ? call.request.roomFor(*plan.buffers[id]) : 0;
    }
}

} // namespace f8c::runtime
