#include "runtime/memory/MemoryPlanner.h"

#include "lib/support/Fail.h"
#include "runtime/memory/ContextMemory.h"

#include <algorithm>

namespace f8c::runtime {
namespace {

constexpr std::size_t rememberedFrontiers = 16;

} // namespace

void MemoryPlanner::add(LayerMemory &layer) {
  tenants.push_back({&layer});
  forget();
}

void MemoryPlanner::remove(const LayerMemory &layer) {
  std::erase_if(tenants, [&](const Tenant &tenant) { return tenant.memory == &layer; });
  if (std::ranges::none_of(tenants,
                           [](const Tenant &each) { return each.memory->request.has_value(); }))
    context.plainPools.scratch.endReservations();
  forget();
}

std::vector<LayerMemory *> MemoryPlanner::layers() const {
  std::vector<LayerMemory *> all;
  all.reserve(tenants.size());
  for (const Tenant &tenant : tenants)
    all.push_back(tenant.memory);
  return all;
}

// A layer with no forward call in its first training step is taken to be for inference, until it
// has one.
std::size_t MemoryPlanner::tapesOf(const Tenant &tenant) const {
  if (const std::optional<ReserveRequest> &request = tenant.memory->request)
    return request->tapes;
  return !tenant.tokens && tenant.firstStep.value_or(step) < step ? 0
                                                                  : context.options.tapesPerLayer;
}

// When the caller's token count changes, layers that had the same count are expected to change with
// it. A layer that has had no call is expected to get the largest count of any.
void MemoryPlanner::expect(Tenant &caller, const CallSize &size) {
  const Scheduler &scheduler = caller.memory->scheduler;
  const Dims &dims = size.capacity ? *size.capacity : size.dims;
  const std::int64_t tokens = scheduler.graph.plan.tokensOf(dims);
  const std::optional<std::int64_t> before = std::exchange(caller.tokens, tokens);
  if (before == tokens && current.front() && caller.expected && caller.expected->dims == dims &&
      caller.expected->capacity == size.capacity)
    return;
  const bool isMost =
      std::ranges::none_of(tenants, [&](const Tenant &each) { return each.tokens > tokens; });
  for (Tenant &tenant : tenants) {
    const bool follows =
        tenant.tokens ? tenant.tokens == before && before != tokens : isMost || !tenant.expected;
    if (&tenant != &caller && !follows)
      continue;
    const Scheduler &own = tenant.memory->scheduler;
    CallSize next{&own == &scheduler ? dims : own.graph.plan.dimsForTokens(tokens)};
    if (size.capacity)
      next.capacity = next.dims;
    if (std::exchange(tenant.expected, next) != next || (&tenant == &caller && !before))
      forget();
  }
}

// Layers that were on the caller's old stream, or on none yet, are expected to move with it.
void MemoryPlanner::expectStream(Tenant &caller, const void *stream) {
  const bool wasCalled = caller.tokens.has_value();
  if (const void *before = caller.stream; before != stream)
    for (Tenant &tenant : tenants)
      if (!tenant.tokens || (wasCalled && tenant.stream == before))
        tenant.stream = stream;
}

const MemoryPlanner::Frontier &MemoryPlanner::frontierFor(bool search) {
  std::shared_ptr<const Frontier> &known = current.at(search ? 1 : 0);
  if (known)
    return *known;
  auto frontier = std::make_shared<Frontier>();
  std::vector<Demand> demands;
  inferenceScratch = 0;
  for (const Tenant &tenant : tenants) {
    LayerMemory &layer = *tenant.memory;
    std::optional<CallSize> size = tenant.expected;
    if (layer.request) {
      size = Reservation::sizeFor(layer.scheduler.graph, *layer.request);
      inferenceScratch =
          std::max(inferenceScratch, layer.scheduler.scheduleFor(nullptr, *size)->bytes.scratch);
    }
    auto &[candidates, tapes] = frontier->demands.emplace_back(nullptr, tapesOf(tenant));
    if (size && tapes > 0)
      candidates = layer.scheduler.candidatesFor(layer.policy(), *size, search);
    demands.push_back(candidates ? Demand{*candidates, tapes} : Demand::nothing());
  }
  for (const std::shared_ptr<const Frontier> &earlier : remembered)
    if (earlier->demands == frontier->demands)
      return *(known = earlier);
  frontier->points = findParetoFrontier(demands);
  if (remembered.size() == rememberedFrontiers)
    remembered.pop_back();
  return *(known = remembered.emplace_front(std::move(frontier)));
}

const Candidate *MemoryPlanner::Choice::candidateOf(std::size_t tenant) const {
  const Scheduler::Candidates &candidates = frontier->demands[tenant].first;
  return candidates ? &(*candidates)[point->choices[tenant]] : nullptr;
}

std::size_t MemoryPlanner::bytesToAdd(const Choice &choice, const Tenant *caller,
                                      bool onEveryStream) {
  std::size_t bytes = context.options.copyBytes, scratch = inferenceScratch;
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
    // A reservation for inference still has a cache.
    if (!candidate && layer.request && context.keepsCasts) {
      const CallSize size = Reservation::sizeFor(layer.scheduler.graph, *layer.request);
      const std::shared_ptr<const Schedule> own = layer.scheduler.scheduleFor(nullptr, size);
      bytes += layer.casts.isBusy() ? 0 : own->bytes.cache;
    }
    if (!candidate ||
        (reservation && reservation->pool->isLocked && !context.runningGraph && &tenant != caller))
      continue;
    // A new reservation has all of its tapes beside those that are alive.
    const std::size_t planned = tapesOf(tenant),
                      live = layer.request && !caller ? 0 : layer.liveTapes();
    const std::size_t tapes = planned > live ? planned - live : &tenant == caller ? 1 : 0;
    if (tapes == 0)
      continue;
    bytes += (tapes * candidate->bytes.tape) + (layer.casts.isBusy() ? 0 : candidate->bytes.cache);
    scratch = std::max(scratch, candidate->bytes.scratch);
  }
  for (const void *stream : streams)
    bytes += context.pools().scratch.holdsFor(scratch, stream) ? 0 : scratch;
  return bytes;
}

std::optional<MemoryPlanner::Choice>
MemoryPlanner::findChoice(const Tenant *caller, bool onEveryStream, std::size_t &smallest) {
  const std::size_t limit = context.options.budget.value_or(SIZE_MAX),
                    busy = context.allocator->busyBytes();
  for (const bool search : {false, true}) {
    const Frontier &frontier = frontierFor(search);
    for (const Point &point : frontier.points) {
      // The smallest point is always measured, so that an error can name a budget that would fit.
      if (point.bytes > limit && &point != &frontier.points.back())
        continue;
      const std::size_t needed =
          std::max(point.bytes, busy + bytesToAdd({&frontier, &point}, caller, onEveryStream));
      if (needed <= limit)
        return Choice{&frontier, &point, limit - needed};
      smallest = std::min(smallest, needed);
    }
  }
  return std::nullopt;
}

// Before it fails, the planner lets streams share scratch memory, and then evicts caches and
// graphs. Both are slow, but better than an error.
MemoryPlanner::Choice MemoryPlanner::choose(const Tenant *caller) {
  std::size_t smallest = SIZE_MAX;
  do
    for (const bool onEveryStream : {true, false})
      if (const std::optional<Choice> choice = findChoice(caller, onEveryStream, smallest))
        return *choice;
  while (context.allocator->evict());
  const bool hasTapes =
      std::ranges::any_of(tenants, [](const Tenant &each) { return each.memory->liveTapes() > 0; });
  failOverBudget(context.options.budget.value_or(0), smallest,
                 hasTapes ? ", beside the tapes that are alive. To plan ahead, set "
                            "MemoryOptions::tapesPerLayer and tokens, or reserve each layer"
                          : "");
}

Allowance MemoryPlanner::admit(LayerMemory &caller, const CallSize &size,
                               const Submission &submission) {
  const auto tenant = std::ranges::find(tenants, &caller, &Tenant::memory);
  if (caller.request && caller.request->tapes == 0)
    fail("it has reserved no tape, which under a memory budget is a limit");
  step = context.counters.step;
  for (Tenant &each : tenants) {
    each.firstStep = each.firstStep.value_or(step);
    if (current.front() && current.front()->demands[&each - tenants.data()].second != tapesOf(each))
      forget();
  }
  expectStream(*tenant, submission.stream);
  expect(*tenant, size);
  const Choice choice = choose(&*tenant);
  return {choice.candidateOf(tenant - tenants.begin())->saved, choice.spareBytes};
}

std::vector<SaveSet> MemoryPlanner::planReservations(const LayerMemory *caller) {
  forget();
  std::vector<SaveSet> saveSets;
  saveSets.reserve(tenants.size());
  for (Tenant &tenant : tenants) {
    LayerMemory &layer = *tenant.memory;
    saveSets.push_back(layer.scheduler.saveSetOf(layer.policy()));
    if (&layer == caller && layer.request && layer.request->tapes > 0)
      expect(tenant, Reservation::sizeFor(layer.scheduler.graph, *layer.request));
  }
  if (!context.options.budget)
    return saveSets;
  const Choice choice = choose(nullptr);
  for (std::size_t index = 0; index < tenants.size(); ++index)
    if (const Candidate *candidate = choice.candidateOf(index))
      saveSets[index] = candidate->saved;
  return saveSets;
}

} // namespace f8c::runtime
