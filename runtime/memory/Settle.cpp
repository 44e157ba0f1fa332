#include "runtime/memory/Settle.h"

#include "lib/support/Fail.h"

#include <algorithm>
#include <map>

namespace f8c::runtime {
namespace {

/// A layer that has made a request.
struct Item {
  LayerMemory *layer;
  /// Its position among all layers.
  std::size_t index;
  /// A reservation that a graph has captured stays, unless it is asked for again or breaks its
  /// policy.
  bool isMovable;
  Keep keep = nullptr;
  bool moves = false;
  std::unique_ptr<Reservation> next = nullptr;
};

/// Without a budget a layer keeps just what its policy says, and with one, no more.
bool breaksPolicy(const SharedState &shared, LayerMemory &layer, const Reservation &reservation) {
  if (!reservation.schedule)
    return false;
  const BufferSet &kept = reservation.schedule->kept;
  const Keep &allowed = layer.scheduler.keepOf(layer.policy());
  if (!shared.memory.budget)
    return kept != layer.scheduler.scheduleFor(allowed, reservation.extents)->kept;
  return !std::ranges::equal(kept, allowed->values, std::less_equal());
}

bool serves(const Reservation *reservation, const Request &request, const Item &item) {
  Scheduler &scheduler = item.layer->scheduler;
  if (!reservation || reservation->pool->wasCaptured() || reservation->tapes != request.tapes ||
      reservation->extents != Reservation::extentsOf(scheduler.flow, request))
    return false;
  return !reservation->schedule ||
         *reservation->schedule == *scheduler.scheduleFor(item.keep, reservation->extents);
}

void plan(SharedState &shared, std::vector<Item> &items, const LayerMemory *renewed) {
  auto forEachMovable = [&](void (Reservation::*action)()) {
    for (const Item &item : items)
      if (item.isMovable && item.layer->reservation)
        (*item.layer->reservation.*action)();
  };
  forEachMovable(&Reservation::unlock);
  shared.plainPools.scratch.isLocked = false;
  const Handle<SharedState *> relock(&shared, [&](SharedState *) {
    forEachMovable(&Reservation::lock);
    shared.plainPools.scratch.isLocked = true;
  });
  const std::vector<Keep> keeps = shared.budget.planReservations(renewed);
  for (Item &item : items) {
    item.keep = keeps[item.index];
    const std::optional<Request> &request = item.layer->request;
    item.moves =
        item.isMovable && request && !serves(item.layer->reservation.get(), *request, item);
  }
}

/// The layout of every call follows the capacity, on whichever stream.
void reserveScratch(SharedState &shared, const std::vector<Item> &items) {
  Pool &pool = shared.plainPools.scratch;
  std::map<const void *, std::size_t> ofStreams;
  for (const Item &item : items) {
    const Reservation &reservation = item.moves ? *item.next : *item.layer->reservation;
    const std::size_t bytes =
        std::max(item.layer->scheduler.scheduleFor(nullptr, reservation.extents)->bytes.scratch,
                 reservation.schedule ? reservation.schedule->bytes.scratch : 0);
    for (const void *stream : item.layer->request.value_or(Request()).streams)
      ofStreams[stream] = std::max(ofStreams[stream], bytes);
  }
  for (const auto &[stream, bytes] : ofStreams)
    pool.reserve(pool.take(bytes, {stream, 0, {}, shared.fences.of(stream)}));
}

void checkLiveTapes(SharedState &shared) {
  std::optional<std::size_t> scratch;
  for (const LayerMemory *layer : shared.budget.layers())
    if (layer->liveTapes() > 0)
      scratch = std::max(scratch.value_or(0), layer->liveScratch());
  const std::size_t needed = shared.ledger->busyBytes() + scratch.value_or(0);
  if (const std::optional<std::size_t> &budget = shared.memory.budget;
      budget && scratch && needed > *budget)
    failOverBudget(*budget, needed, ", while its tapes are alive");
}

} // namespace

void settleReservations(SharedState &shared, LayerMemory *renewed) {
  if (shared.graph)
    fail("cannot reserve, or change how memory is used, in a graph's step");
  if (shared.sharding)
    shared.sharding->allocate();
  std::vector<Item> items;
  for (std::size_t index = 0; LayerMemory *layer : shared.budget.layers()) {
    const Reservation *old = layer->reservation.get();
    if (layer->request)
      items.push_back({layer, index,
                       !old || !old->pool->wasCaptured() || layer == renewed ||
                           breaksPolicy(shared, *layer, *old)});
    ++index;
  }
  shared.budget.forget();
  // Every graph is about to start over.
  shared.ledger->evict();
  if (items.empty())
    checkLiveTapes(shared);
  else
    plan(shared, items, renewed);
  ++shared.revision;
  shared.plainPools.scratch.endReservations();

  for (const Item &item : items)
    if (item.moves && shared.memory.budget)
      item.layer->adopt(nullptr);
  // What was sized for other options is stale. Once it has gone, no allocation below has to free
  // what another has made.
  if (shared.memory.budget || !renewed)
    shared.ledger->freeIdle();
  for (Item &item : items)
    if (item.moves)
      item.next = item.layer->allocate(item.keep);
  reserveScratch(shared, items);
  for (Item &item : items)
    if (item.moves)
      item.layer->adopt(std::move(item.next));
}

void checkPolicy(Checkpoint policy) {
  if (policy > Checkpoint::Full)
    fail("there is no checkpoint policy {}", static_cast<int>(policy));
}

} // namespace f8c::runtime
