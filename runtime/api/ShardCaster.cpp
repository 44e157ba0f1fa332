#include "f8c/WeightCaster.h"
#include "lib/numerics/NumberFormat.h"
#include "lib/support/Shape.h"
#include "runtime/api/CallersMemory.h"
#include "runtime/api/CastSelection.h"
#include "runtime/api/FunctionStateImpl.h"
#include "runtime/fsdp/GatherHalves.h"
#include "runtime/fsdp/ShardedPlan.h"

namespace f8c {

using namespace runtime;

class ShardCaster::Impl {
public:
  Impl(const Device &device, const Module &module, std::size_t index, int rank, int ranks)
      : executable(device, module), index(index), sharded(executable.plan, rank, ranks, {}) {
    std::erase_if(sharded.measures, [&](const auto &each) { return each.weight != index; });
    measure = planShardAmaxes(std::array{&std::as_const(sharded)});
    backendOf(device).builtins().load(nullptr);
  }

  const GatherHalves &halvesFor(CastChoice choice);
  /// Checks the amaxes and the shard, of which the latter may be absent.
  void check(const TensorView &amaxes, const TensorView &shard = {}) const;
  /// Returns a frame for one of `sharded`'s plans, with the weight's histories.
  Frame frameFor(const Plan &plan, const TensorView &amaxes, const FunctionOptions &options) const;
  void run(Frame &frame, Stream stream) const {
    frame.resolveSlices();
    StepRunner(backendOf(executable.device), stream).runAll(frame);
  }

  const Executable executable;
  const std::size_t index;
  const CastSelection selection{executable.plan, index};
  ShardedPlan sharded;
  const ShardedWeight &weight = sharded.weights[index];
  Plan measure;

private:
  /// Guards `halves`, and the gathers that `sharded` has planned.
  std::mutex mutex;
  std::map<std::pair<bool, bool>, GatherHalves> halves;
};

const GatherHalves &ShardCaster::Impl::halvesFor(CastChoice choice) {
  if (weight.casts.empty())
    fail("'{}' should travel as it is, because {}", weight.name, weight.whyWide);
  const std::scoped_lock lock(mutex);
  const std::pair key(choice.forward, choice.backward);
  if (const auto known = halves.find(key); known != halves.end())
    return known->second;
  BufferSet wanted(sharded.local.buffers.size());
  for (const CastSelection::Cast &cast : selection.select(choice))
    wanted[cast.matrix] = true;
  return halves.try_emplace(key, sharded.gatherOf(wanted)).first->second;
}

void ShardCaster::Impl::check(const TensorView &amaxes, const TensorView &shard) const {
  const auto count = static_cast<std::int64_t>(sharded.slotCount);
  Plan ports;
  ports.add({.role = Role::External, .name = "the amaxes", .shape = {count}});
  ports.add({.role = Role::External,
             .name = fmt::format("the shard of '{}'", weight.name),
             .type = isFloat8(shard.dtype) ? weight.type : shard.dtype,
             .shape = {weight.ownRows, weight.columns}});
  Dims none;
  const PortChecker checker{ports, executable.device.id(), none};
  checker.value(0, amaxes);
  if (count > 0 && !isUsableInPlace(amaxes))
    fail("expected the amaxes to be packed, and aligned to 16 bytes");
  if (!shard.isAbsent())
    checker.value(1, shard);
}

Frame ShardCaster::Impl::frameFor(const Plan &plan, const TensorView &amaxes,
                                  const FunctionOptions &options) const {
  Frame frame(plan, executable.program.get());
  frame.addresses[sharded.amaxes] = amaxes.data;
  BufferSet isUsed = plan.readsIn(Phase::Forward);
  for (const Step &step : plan.steps)
    for (const StepPart &part : step.parts())
      for (const StepPart::Access &write : part.writes)
        isUsed[write.buffer] = true;
  for (const HistoryPort &port : plan.histories)
    if (isUsed[port.history] || (port.record && isUsed[*port.record]))
      frame.bind(port, historyOf(executable.device, plan.buffers[port.history], options));
  return frame;
}

ShardCaster::ShardCaster(const Device &device, const Module &module, std::size_t index, int rank,
                         int ranks) {
  if (rank < 0 || rank >= ranks)
    fail("expected a rank from 0 to {}, but got {}", ranks - 1, rank);
  impl = std::make_shared<Impl>(device, module, index, rank, ranks);
}

const std::string &ShardCaster::whyWide() const { return alive(impl).weight.whyWide; }

std::size_t ShardCaster::amaxCount() const { return alive(impl).sharded.slotCount; }

void ShardCaster::measure(const TensorView &shard, const TensorView &amaxes,
                          const CallOptions &options) const {
  if (shard.isAbsent())
    fail("expected a shard to measure, but got none");
  alive(impl).check(amaxes, shard);
  Frame frame(impl->measure);
  frame.addresses.front() = amaxes.data;
  frame.bind(1 + impl->index, shard);
  impl->run(frame, options.stream);
}

void ShardCaster::record(const TensorView &amaxes, const FunctionOptions &options) const {
  alive(impl).check(amaxes);
  Frame frame = impl->frameFor(impl->sharded.recordAmaxes, amaxes, options);
  impl->run(frame, options.stream);
}

ShardCaster::Sizes ShardCaster::sizes(CastChoice choice) const {
  const GatherHalves &halves = alive(impl).halvesFor(choice);
  return {halves.pieceBytes, halves.sentBytes, halves.gather.gatheredBytes};
}

void ShardCaster::cast(const TensorView &shard, const TensorView &amaxes, CastChoice choice,
                       std::span<std::byte> piece, const FunctionOptions &options) const {
  const GatherHalves &halves = alive(impl).halvesFor(choice);
  const Device &device = impl->executable.device;
  if (shard.isAbsent() || shard.dtype != impl->weight.type)
    fail("expected a shard of {} to cast", nameOf(impl->weight.type));
  impl->check(amaxes, shard);
  checkBytes(device, piece, halves.pieceBytes, "a piece");
  Frame frame = impl->frameFor(halves.send, amaxes, options);
  const LentScratch transit(device, halves.gather.transitBytes, options);
  frame.bind(impl->sharded.shards[impl->index], shard);
  frame.addresses[halves.gather.transit] = transit.data();
  frame.addresses[halves.piece] = piece.data();
  impl->run(frame, options.stream);
}

CastViews ShardCaster::assemble(std::span<std::byte> gathered, std::span<std::byte> piece,
                                CastChoice choice, std::span<std::byte> to,
                                const FunctionOptions &options) const {
  const GatherHalves &halves = alive(impl).halvesFor(choice);
  const Device &device = impl->executable.device;
  if (const std::size_t bytes = halves.sentBytes * halves.send.ranks; gathered.size() != bytes)
    fail("expected {} gathered bytes, but got {}", bytes, gathered.size());
  checkBytes(device, piece, halves.pieceBytes, "a piece");
  checkBytes(device, to, halves.gather.gatheredBytes, "memory for the casts");
  const LentScratch transit(device, halves.gather.transitBytes, options);
  Frame frame(halves.receive);
  frame.addresses[halves.gather.transit] = transit.data();
  frame.addresses[halves.gather.gathered] = to.data();
  frame.addresses[halves.piece] = piece.data();
  frame.addresses[halves.pieces] = gathered.data();
  impl->run(frame, options.stream);

  CastViews views;
  for (const CastSelection::Cast &cast : impl->selection.select(choice))
    views.*cast.slot = {frame.at(cast.matrix), frame.at(cast.scales), cast.format};
  return views;
}

} // namespace f8c
