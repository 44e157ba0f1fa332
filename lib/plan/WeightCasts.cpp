#include "lib/plan/WeightCasts.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

namespace f8c {
namespace {

using Accesses = std::vector<StepPart::Access>;

bool touches(const Accesses &accesses, const BufferSet &set) {
  return std::ranges::any_of(accesses, [&](const auto &each) -> bool { return set[each.buffer]; });
}

using Parts = std::vector<std::pair<const Step *, StepPart>>;

Parts partsOf(const Plan &plan) {
  Parts parts;
  for (const Step &step : plan.steps)
    for (StepPart &part : plan.wholePartsOf(step))
      parts.emplace_back(&step, std::move(part));
  return parts;
}

std::vector<BufferId> castBuffersOf(const Plan &plan, const Parts &parts, BufferId parameter) {
  BufferSet isCast(plan.buffers.size());
  for (const WeightCast &cast : plan.weightCasts)
    if (cast.parameter == parameter)
      isCast[cast.matrix] = isCast[cast.inverseScales.value_or(cast.matrix)] = true;
  BufferSet isOwn = isCast;
  isOwn[parameter] = true;
  for (const auto &[step, part] : std::views::reverse(parts))
    for (const StepPart::Access &write : std::views::reverse(part.writes))
      for (const BufferId source : write.sources)
        if (isOwn[write.buffer] && plan.buffers[source].role == Role::Temporary)
          isOwn[source] = true;

  auto isOwnOrState = [&](const StepPart::Access &each) {
    const Role role = plan.buffers[each.buffer].role;
    return isOwn[each.buffer] || (role >= Role::History && role <= Role::UsedAmax);
  };
  auto isPrivate = [&](const auto &each) { return isOwn[each.buffer] && !isCast[each.buffer]; };
  std::vector<BufferId> found;
  for (const auto &[step, part] : parts) {
    if (!touches(part.writes, isOwn)) {
      if (std::ranges::any_of(part.reads, isPrivate))
        return {};
      continue;
    }
    if (!step->as<Dispatch>() || !std::ranges::all_of(part.writes, isOwnOrState) ||
        !std::ranges::all_of(part.reads, isOwnOrState))
      return {};
    for (const StepPart::Access &write : part.writes)
      if (isOwn[write.buffer] && std::ranges::count(found, write.buffer) == 0)
        found.push_back(write.buffer);
  }
  return found;
}

/// Keeps the parts that write a buffer of `set`, or if not `inside`, those that write none.
Plan filterParts(Plan plan, const BufferSet &set, bool inside) {
  const BufferId null = plan.null.emplace(plan.add({.role = Role::Null, .rows = {0}}));
  auto stays = [&](const StepPart &part) { return touches(part.writes, set) == inside; };
  std::erase_if(plan.steps,
                [&](const Step &step) { return std::ranges::none_of(step.parts(), stays); });
  for (Step &step : plan.steps) {
    step.phase = inside ? Phase::Forward : step.phase;
    if (auto *dispatch = std::get_if<Dispatch>(&step.work))
      for (StepPart &part : dispatch->parts)
        if (!stays(part))
          switchOff(part, null);
  }
  return plan;
}

} // namespace

void switchOff(StepPart &part, BufferId null) {
  part.writes.assign(part.writes.size(), {null});
  part.reads.assign(part.reads.size(), {null});
  if (part.rows)
    part.rows = 0;
}

std::vector<std::vector<BufferId>> findCastBuffers(const Plan &plan) {
  const Parts parts = partsOf(plan);
  std::vector<std::vector<BufferId>> found;
  found.reserve(plan.parameters.size());
  for (const Port &parameter : plan.parameters)
    found.push_back(castBuffersOf(plan, parts, parameter.value));
  return found;
}

std::optional<CastPair> findCastPair(const Plan &plan, std::size_t index) {
  const BufferId parameter = plan.parameters.at(index).value;
  CastPair pair;
  for (const WeightCast &cast : plan.weightCasts) {
    if (cast.parameter != parameter)
      continue;
    const WeightCast *&slot = cast.isReadInForward ? pair.forward : pair.backward;
    if (slot || !cast.inverseScales || cast.isReadInForward == cast.isReadInBackward)
      return std::nullopt;
    slot = &cast;
  }
  if (!pair.forward || castBuffersOf(plan, partsOf(plan), parameter).empty())
    return std::nullopt;
  return pair;
}

std::uint64_t hashFormat(const Plan &plan, const WeightCast &cast) {
  const Buffer &matrix = plan.buffers[cast.matrix];
  const ScaleLayout &scales = cast.layout;
  return std::hash<std::string>()(
      fmt::format("{} {} {} {} {} {} {} {} {} {} {}", nameOf(matrix.type), matrix.rows.factor,
                  matrix.columns.factor, matrix.padding, cast.transposed, scales.rows, scales.depth,
                  scales.padding, scales.byDepth, scales.tiled, scales.powersOfTwo));
}

SplitPlan splitWeightCasts(const Plan &plan, const std::vector<BufferId> &castBuffers) {
  BufferSet isOwn(plan.buffers.size());
  for (const BufferId id : castBuffers)
    isOwn[id] = true;
  Plan named = plan;
  auto expose = [&](BufferId id, std::string name) {
    named.buffers[id].role = Role::WeightCast;
    named.buffers[id].name = std::move(name);
  };
  for (const WeightCast &cast : plan.weightCasts) {
    if (!isOwn[cast.matrix])
      continue;
    const std::string name = fmt::format("{}.cast{}{}", plan.buffers[cast.parameter].name,
                                         cast.cast, cast.transposed ? ".transposed" : "");
    expose(cast.matrix, name);
    if (cast.inverseScales && named.buffers[*cast.inverseScales].role != Role::WeightCast)
      expose(*cast.inverseScales, name + ".scales");
  }
  return {.casts = filterParts(named, isOwn, /*inside=*/true),
          .rest = filterParts(named, isOwn, /*inside=*/false)};
}

} // namespace f8c
