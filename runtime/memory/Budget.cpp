#include "runtime/memory/Budget.h"

#include "lib/support/Fail.h"
#include "runtime/SharedState.h"

#include <algorithm>

namespace f8c::runtime {
namespace {

constexpr std::size_t rememberedCurves = 16;

} // namespace

void Budget::add(LayerMemory &layer) {
  tenants.push_back({&layer});
  forget();
}

void Budget::remove(const LayerMemory &layer) {
  std::erase_if(tenants, [&](const Tenant &tenant) { return tenant.memory == &layer; });
  if (std::ranges::none_of(tenants,
                           [](const Tenant &each) { return each.memory->request.has_value(); }))
    shared.plainPools.scratch.endReservations();
  forget();
}

std::vector<LayerMemory *> Budget::layers() const {
  std::vector<LayerMemory *> all;
  all.reserve(tenants.size());
  for (const Tenant &tenant : tenants)
    all.push_back(tenant.memory);
  return all;
}

// A layer that has sat out the first step is taken to be for inference, until it trains.
std::size_t Budget::tapesOf(const Tenant &tenant) const {
  if (const std::optional<Request> &request = tenant.memory->request)
    return request->tapes;
  return !tenant.tokens && tenant.firstStep.value_or(step) < step ? 0 : shared.memory.tapesPerLayer;
}

// Layers that had the caller's token count are expected to follow it, and those that have had no
// call to get the most that any has.
void Budget::expect(Tenant &caller, const Extents &extents) {
  const Scheduler &scheduler = caller.memory->scheduler;
  const Dims &dims = extents.capacity ? *extents.capacity : extents.dims;
  const std::int64_t tokens = scheduler.flow.tokensOf(dims);
  const std::optional<std::int64_t> before = std::exchange(caller.tokens, tokens);
  if (before == tokens && current.front() && caller.expected && caller.expected->dims == dims &&
      caller.expected->capacity == extents.capacity)
    return;
  const bool isMost =
      std::ranges::none_of(tenants, [&](const Tenant &each) { return each.tokens > tokens; });
  for (Tenant &tenant : tenants) {
    const bool follows =
        tenant.tokens ? tenant.tokens == before && before != tokens : isMost || !tenant.expected;
    if (&tenant != &caller && !follows)
      continue;
    const Scheduler &own = tenant.memory->scheduler;
    Extents next{&own == &scheduler ? dims : dimsForTokens(own.flow.plan, tokens)};
    if (extents.capacity)
      next.capacity = next.dims;
    if (std::exchange(tenant.expected, next) != next || (&tenant == &caller && !before))
      forget();
  }
}

// In the same way, those that were on the caller's stream, or on none yet.
void Budget::expectStream(Tenant &caller, const void *stream) {
  const bool wasCalled = caller.tokens.has_value();
  if (const void *before = caller.stream; before != stream)
    for (Tenant &tenant : tenants)
      if (!tenant.tokens || (wasCalled && tenant.stream == before))
        tenant.stream = stream;
}

const Budget::Curve &Budget::curveFor(bool search) {
  std::shared_ptr<const Curve> &known = current.at(search ? 1 : 0);
  if (known)
    return *known;
  auto curve = std::make_shared<Curve>();
  std::vector<Demand> demands;
  inferenceScratch = 0;
  for (const Tenant &tenant : tenants) {
    LayerMemory &layer = *tenant.memory;
    std::optional<Extents> extents = tenant.expected;
    if (layer.request) {
      extents = Reservation::extentsOf(layer.scheduler.flow, *layer.request);
      inferenceScratch =
          std::max(inferenceScratch, layer.scheduler.scheduleFor(nullptr, *extents)->bytes.scratch);
    }
    auto &[candidates, tapes] = curve->demands.emplace_back(nullptr, tapesOf(tenant));
    if (extents && tapes > 0)
      candidates = layer.scheduler.candidatesFor(layer.policy(), *extents, search);
    demands.push_back(candidates ? Demand{*candidates, tapes} : Demand::nothing());
  }
  for (const std::shared_ptr<const Curve> &earlier : remembered)
    if (earlier->demands == curve->demands)
      return *(known = earlier);
  curve->points = findCurve(demands);
  if (remembered.size() == rememberedCurves)
    remembered.pop_back();
  return *(known = remembered.emplace_front(std::move(curve)));
}

const Candidate *Budget::Choice::candidateOf(std::size_t tenant) const {
  const Scheduler::Candidates &candidates = curve->demands[tenant].first;
  return candidates ? &(*candidates)[point->choices[tenant]] : nullptr;
}

std::size_t Budget::bytesToAdd(const Choice &choice, const Tenant *caller, bool onEveryStream) {
  std::size_t bytes = shared.memory.copyBytes, scratch = inferenceScratch;
  streams.clear();
  auto addStream = [&](const void *stream) {
    if (std::ranges::count(streams, stream) == 0)
      streams.push_back(stream);
  };
  for (std::size_t index = 0; index < tenants.size(); ++index) {
    const Tenant &tenant = tenants[index];
    const LayerMemory &layer = *tenant.memory;
    if (layer.request && !caller)
      std::ranges::for_each(layer.request->streams, addStream);
    if (&tenant == caller || (onEveryStream && tenant.tokens && !layer.request))
      addStream(tenant.stream);
    scratch = std::max(scratch, layer.liveScratch());
    const Candidate *candidate = choice.candidateOf(index);
    const Reservation *reservation = layer.reservation.get();
    // A reservation for inference has the casts that are kept.
    if (!candidate && layer.request && shared.keepsCasts) {
      const Extents extents = Reservation::extentsOf(layer.scheduler.flow, *layer.request);
      const std::shared_ptr<const Schedule> own = layer.scheduler.scheduleFor(nullptr, extents);
      bytes += layer.values.isBusy() ? 0 : own->bytes.shared;
    }
    if (!candidate ||
        (reservation && reservation->pool->isLocked && !shared.graph && &tenant != caller))
      continue;
    // A new reservation has all of its tapes beside those that are alive.
    const std::size_t planned = tapesOf(tenant),
                      live = layer.request && !caller ? 0 : layer.liveTapes();
    const std::size_t tapes = planned > live ? planned - live : &tenant == caller ? 1 : 0;
    if (tapes == 0)
      continue;
    bytes +=
        (tapes * candidate->bytes.tape) + (layer.values.isBusy() ? 0 : candidate->bytes.shared);
    scratch = std::max(scratch, candidate->bytes.scratch);
  }
  for (const void *stream : streams)
    bytes += shared.pools().scratch.holdsFor(scratch, stream) ? 0 : scratch;
  return bytes;
}

std::optional<Budget::Choice> Budget::findChoice(const Tenant *caller, bool onEveryStream,
                                                 std::size_t &smallest) {
  const std::size_t limit = shared.memory.budget.value_or(SIZE_MAX),
                    busy = shared.ledger->busyBytes();
  for (const bool search : {false, true}) {
    const Curve &curve = curveFor(search);
    for (const Point &point : curve.points) {
      // Of those that are too large by themselves, the last comes nearest.
      if (point.bytes > limit && &point != &curve.points.back())
        continue;
      const std::size_t needed =
          std::max(point.bytes, busy + bytesToAdd({&curve, &point}, caller, onEveryStream));
      if (needed <= limit)
        return Choice{&curve, &point, limit - needed};
      smallest = std::min(smallest, needed);
    }
  }
  return std::nullopt;
}

// Streams that take turns in one scratch memory are slow, and so is a graph that starts over, but
// both are better than an error.
Budget::Choice Budget::choose(const Tenant *caller) {
  std::size_t smallest = SIZE_MAX;
  do
    for (const bool onEveryStream : {true, false})
      if (const std::optional<Choice> choice = findChoice(caller, onEveryStream, smallest))
        return *choice;
  while (shared.ledger->evict());
  const bool hasTapes =
      std::ranges::any_of(tenants, [](const Tenant &each) { return each.memory->liveTapes() > 0; });
  failOverBudget(shared.memory.budget.value_or(0), smallest,
                 hasTapes ? ", beside the tapes that are alive. To plan ahead, set "
                            "MemoryOptions::tapesPerLayer and tokens, or reserve each layer"
                          : "");
}

Allowance Budget::admit(LayerMemory &caller, const Extents &extents, const Use &use) {
  const auto tenant = std::ranges::find(tenants, &caller, &Tenant::memory);
  if (caller.request && caller.request->tapes == 0)
    fail("it has reserved no tape, which under a memory budget is a limit");
  step = shared.step;
  for (Tenant &each : tenants) {
    each.firstStep = each.firstStep.value_or(step);
    if (current.front() && current.front()->demands[&each - tenants.data()].second != tapesOf(each))
      forget();
  }
  expectStream(*tenant, use.stream);
  expect(*tenant, extents);
  const Choice choice = choose(&*tenant);
  return {choice.candidateOf(tenant - tenants.begin())->keep, choice.spareBytes};
}

std::vector<Keep> Budget::planReservations(const LayerMemory *caller) {
  forget();
  std::vector<Keep> keeps;
  keeps.reserve(tenants.size());
  for (Tenant &tenant : tenants) {
    LayerMemory &layer = *tenant.memory;
    keeps.push_back(layer.scheduler.keepOf(layer.policy()));
    if (&layer == caller && layer.request && layer.request->tapes > 0)
      expect(tenant, Reservation::extentsOf(layer.scheduler.flow, *layer.request));
  }
  if (!shared.memory.budget)
    return keeps;
  const Choice choice = choose(nullptr);
  for (std::size_t index = 0; index < tenants.size(); ++index)
    if (const Candidate *candidate = choice.candidateOf(index))
      keeps[index] = candidate->keep;
  return keeps;
}

} // namespace f8c::runtime
