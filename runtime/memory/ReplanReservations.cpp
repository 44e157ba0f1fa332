#include "lib/support/Fail.h"
#include "runtime/memory/ContextMemory.h"

#include <algorithm>
#include <map>

namespace f8c::runtime {
namespace {

/// A layer that has made a request.
struct Item {
  LayerMemory *layer;
  /// The layer's position among all layers.
  std::size_t index;
  /// A reservation that a graph has captured stays, unless it is asked for again or breaks its
  /// policy.
  bool isMovable;
  SaveSet saved = nullptr;
  bool moves = false;
  std::unique_ptr<Reservation> next = nullptr;
};

/// Without a budget a layer saves exactly what its policy says, and with one, no more than that.
bool breaksPolicy(const ContextMemory &context, LayerMemory &layer,
                  const Reservation &reservation) {
  if (!reservation.schedule)
    return false;
  const BufferSet &saved = reservation.schedule->saved;
  const SaveSet &allowed = layer.scheduler.saveSetOf(layer.policy());
  if (!context.options.budget)
    return saved != layer.scheduler.scheduleFor(allowed, reservation.size)->saved;
  return !std::ranges::equal(saved, allowed->values, std::less_equal());
}

bool serves(const Reservation *reservation, const ReserveRequest &request, const Item &item) {
  Scheduler &scheduler = item.layer->scheduler;
  if (!reservation || reservation->pool->wasCaptured() || reservation->tapes != request.tapes ||
      reservation->size != Reservation::sizeFor(scheduler.graph, request))
    return false;
  return !reservation->schedule ||
         *reservation->schedule == *scheduler.scheduleFor(item.saved, reservation->size);
}

void plan(ContextMemory &context, std::vector<Item> &items, const LayerMemory *renewed) {
  auto forEachMovable = [&](void (Reservation::*action)()) {
    for (const Item &item : items)
      if (item.isMovable && item.layer->reservation)
        (*item.layer->reservation.*action)();
  };
  forEachMovable(&Reservation::unlock);
  context.plainPools.scratch.isLocked = false;
  const Handle<ContextMemory *> relock(&context, [&](ContextMemory *) {
    forEachMovable(&Reservation::lock);
    context.plainPools.scratch.isLocked = true;
  });
  const std::vector<SaveSet> saveSets = context.planner.planReservations(renewed);
  for (Item &item : items) {
    item.saved = saveSets[item.index];
    const std::optional<ReserveRequest> &request = item.layer->request;
    item.moves =
        item.isMovable && request && !serves(item.layer->reservation.get(), *request, item);
  }
}

/// Reserves scratch memory on each stream, for the largest call of the layers that reserved there.
void reserveScratch(ContextMemory &context, const std::vector<Item> &items) {
  Pool &pool = context.plainPools.scratch;
  std::map<const void *, std::size_t> ofStreams;
  for (const Item &item : items) {
    const Reservation &reservation = item.moves ? *item.next : *item.layer->reservation;
    const std::size_t bytes =
        std::max(item.layer->scheduler.scheduleFor(nullptr, reservation.size)->bytes.scratch,
                 reservation.schedule ? reservation.schedule->bytes.scratch : 0);
    for (const void *stream : item.layer->request.value_or(ReserveRequest()).streams)
      ofStreams[stream] = std::max(ofStreams[stream], bytes);
  }
  for (const auto &[stream, bytes] : ofStreams)
    pool.reserve(pool.take(bytes, {stream, 0, {}, context.fences.of(stream)}));
}

void checkLiveTapes(ContextMemory &context) {
  std::optional<std::size_t> scratch;
  for (const LayerMemory *layer : context.planner.layers())
    if (layer->liveTapes() > 0)
      scratch = std::max(scratch.value_or(0), layer->liveScratch());
  const std::size_t needed = context.allocator->busyBytes() + scratch.value_or(0);
  if (const std::optional<std::size_t> &budget = context.options.budget;
      budget && scratch && needed > *budget)
    failOverBudget(*budget, needed, ", while its tapes are alive");
}

} // namespace

void ContextMemory::replanReservations(LayerMemory *renewed) {
  std::vector<Item> items;
  for (std::size_t index = 0; LayerMemory *layer : planner.layers()) {
    const Reservation *old = layer->reservation.get();
    if (layer->request)
      items.push_back({layer, index,
                       !old || !old->pool->wasCaptured() || layer == renewed ||
                           breaksPolicy(*this, *layer, *old)});
    ++index;
  }
  planner.forget();
  // Every graph will be captured again, so its memory can go.
  allocator->evict();
  if (items.empty())
    checkLiveTapes(*this);
  else
    plan(*this, items, renewed);
  ++counters.revision;
  plainPools.scratch.endReservations();

  for (const Item &item : items)
    if (item.moves && options.budget)
      item.layer->adopt(nullptr);
  // Memory that was sized for the old options is freed first. Otherwise one of the allocations
  // below could reach the budget, and free what an earlier one has made.
  if (options.budget || !renewed)
    allocator->freeIdle();
  for (Item &item : items)
    if (item.moves)
      item.next = item.layer->allocate(item.saved);
  reserveScratch(*this, items);
  for (Item &item : items)
    if (item.moves)
      item.layer->adopt(std::move(item.next));
}

} // namespace f8c::runtime
