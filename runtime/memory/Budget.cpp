#include "runtime/memory/Budget.h"

#include "lib/Fail.h"
#include "runtime/SharedState.h"

#include <algorithm>

namespace f8c::runtime {

void Budget::add(LayerMemory &layer) {
  tenants.push_back({&layer});
  forget();
}

void Budget::remove(const LayerMemory &layer) {
  std::erase_if(tenants, [&](const Tenant &tenant) { return tenant.memory == &layer; });
  forget();
}

std::vector<LayerMemory *> Budget::layers() const {
  std::vector<LayerMemory *> all;
  all.reserve(tenants.size());
  for (const Tenant &tenant : tenants)
    all.push_back(tenant.memory);
  return all;
}

std::size_t Budget::tapesOf(const Tenant &tenant) const {
  const std::optional<Request> &request = tenant.memory->request;
  return request ? request->tapes : shared.memory.tapes;
}

// Layers that had the caller's token count, or have had no call, are expected to follow it.
void Budget::expect(Tenant &caller, const Dims &dims) {
  const Scheduler &scheduler = caller.memory->scheduler;
  const std::int64_t tokens = scheduler.flow.tokensOf(dims);
  const std::optional<std::int64_t> before = std::exchange(caller.tokens, tokens);
  if (caller.expected == dims && curves.front())
    return;
  for (Tenant &tenant : tenants)
    if (&tenant == &caller || !tenant.tokens || (tenant.tokens == before && before != tokens)) {
      const Scheduler &own = tenant.memory->scheduler;
      tenant.expected = &own == &scheduler ? dims : dimsForTokens(own.flow.plan, tokens);
    }
  forget();
}

const Budget::Curve &Budget::curveFor(bool search) {
  std::optional<Curve> &known = curves.at(search ? 1 : 0);
  if (known)
    return *known;
  Curve curve;
  std::vector<Demand> demands;
  streams.clear();
  inferenceScratch = 0;
  for (const Tenant &tenant : tenants) {
    LayerMemory &layer = *tenant.memory;
    std::optional<Extents> extents;
    if (layer.request) {
      extents = Reservation::extentsOf(layer.scheduler.flow, *layer.request);
      streams.insert(layer.request->streams.begin(), layer.request->streams.end());
      inferenceScratch =
          std::max(inferenceScratch, layer.scheduler.scheduleFor(nullptr, *extents)->bytes.scratch);
    } else if (tenant.expected) {
      extents = {*tenant.expected};
    }
    Scheduler::Candidates &candidates = curve.candidates.emplace_back();
    if (extents && tapesOf(tenant) > 0)
      candidates = layer.scheduler.candidatesFor(layer.policy(), *extents, search);
    demands.push_back(candidates ? Demand{*candidates, tapesOf(tenant)} : Demand::nothing());
  }
  curve.points = findCurve(demands);
  return known.emplace(std::move(curve));
}

const Candidate *Budget::Choice::candidateOf(std::size_t tenant) const {
  const Scheduler::Candidates &candidates = curve.candidates[tenant];
  return candidates ? &(*candidates)[point.choices[tenant]] : nullptr;
}

std::size_t Budget::bytesToAdd(const Choice &choice, const LayerMemory *caller,
                               const Use *use) const {
  std::size_t bytes = shared.memory.copyBytes, scratch = inferenceScratch;
  for (std::size_t index = 0; index < tenants.size(); ++index) {
    const LayerMemory &layer = *tenants[index].memory;
    const Candidate *candidate = choice.candidateOf(index);
    scratch = std::max(scratch, layer.liveScratch());
    if (!candidate)
      continue;
    const Reservation *reservation = layer.reservation.get();
    if (reservation && reservation->pool->isLocked && !shared.graph && &layer != caller) {
      scratch = std::max(scratch, reservation->schedule ? reservation->schedule->bytes.scratch : 0);
      continue;
    }
    // A new reservation has all of its tapes beside those that are alive.
    const std::size_t planned = tapesOf(tenants[index]),
                      live = layer.request && !caller ? 0 : layer.liveTapes();
    const std::size_t tapes = planned > live ? planned - live : &layer == caller ? 1 : 0;
    if (tapes == 0)
      continue;
    bytes += (tapes * candidate->bytes.tape) +
             (layer.values.isBusy(candidate->sharedValues) ? 0 : candidate->bytes.shared);
    scratch = std::max(scratch, candidate->bytes.scratch);
  }
  auto addScratch = [&](const void *stream) {
    bytes += !shared.graph && shared.pools().scratch.hasPinned(scratch, stream) ? 0 : scratch;
  };
  std::ranges::for_each(streams, addScratch);
  if (use && !streams.contains(use->stream))
    addScratch(use->stream);
  return bytes;
}

Budget::Choice Budget::choose(const LayerMemory *caller, const Use *use) {
  const std::size_t limit = shared.ledger->limit.value_or(SIZE_MAX);
  // A capture has to choose as the run before it did, when nothing was pinned.
  const std::size_t busy =
      shared.ledger->busyBytes() - (shared.graph ? shared.graph->pools.freePinnedBytes() : 0);
  std::size_t smallest = SIZE_MAX;
  for (const bool search : {false, true}) {
    const Curve &curve = curveFor(search);
    for (const Point &point : curve.points) {
      const std::size_t needed = busy + bytesToAdd({curve, point, 0}, caller, use);
      if (needed <= limit)
        return {curve, point, limit - needed};
      smallest = std::min(smallest, needed);
    }
  }
  const bool hasTapes =
      std::ranges::any_of(tenants, [](const Tenant &each) { return each.memory->liveTapes() > 0; });
  throw OverBudget(limit, smallest,
                   hasTapes ? ", beside the tapes that are alive. To plan for more tapes or other "
                              "sizes, set MemoryOptions::tapes or reserve each layer"
                            : "");
}

Budget::Allowance Budget::admit(LayerMemory &caller, const Dims &dims, const Use &use) {
  const auto tenant = std::ranges::find(tenants, &caller, &Tenant::memory);
  if (tapesOf(*tenant) == 0)
    fail("it has reserved no tape, which under a memory budget is a limit");
  expect(*tenant, caller.reservation ? caller.reservation->extents.dims : dims);
  const Choice choice = choose(&caller, &use);
  return {choice.candidateOf(tenant - tenants.begin())->kept, choice.spareBytes};
}

std::vector<Keep> Budget::planReservations(const LayerMemory *caller) {
  forget();
  std::vector<Keep> keeps;
  keeps.reserve(tenants.size());
  for (Tenant &tenant : tenants) {
    LayerMemory &layer = *tenant.memory;
    keeps.push_back(layer.scheduler.keepOf(layer.policy()));
    if (&layer == caller && layer.request)
      expect(tenant, Reservation::extentsOf(layer.scheduler.flow, *layer.request).dims);
  }
  if (!shared.ledger->limit)
    return keeps;
  const Choice choice = choose(nullptr, nullptr);
  for (std::size_t index = 0; index < tenants.size(); ++index)
    if (const Candidate *candidate = choice.candidateOf(index))
      keeps[index] = candidate->kept;
  return keeps;
}

} // namespace f8c::runtime
