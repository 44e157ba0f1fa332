#include "runtime/scaling/ScalingStore.h"

#include "lib/support/Fail.h"
#include "lib/support/Limits.h"
#include "lib/support/Shape.h"

#include <algorithm>
#include <bit>
#include <ranges>

namespace f8c::runtime {
namespace {

static_assert(offsetof(History, guesses) == offsetof(History, record) + 4 &&
                  offsetof(History, hits) == offsetof(History, record) + 8,
              "released kernels find the counts behind the record");

static_assert(sizeof(History) == 32, "`historyBytes` counts on this");

std::size_t bytesOfHistories(const HistorySpec &spec) {
  return spec.count() * historyBytes(spec.length);
}

std::size_t bytesOfPointers(std::size_t count) {
  return count == 0 ? 0 : aligned(std::bit_ceil(count) * sizeof(History *));
}

} // namespace

float *checkOverflowFlag(DeviceId device, const TensorView &flag) {
  if (flag.isAbsent())
    fail("expected a tensor for the overflow flag, but got none");
  if (flag.dtype != DType::F32 || flag.shape.elements() != 1 || flag.device != device)
    fail("expected the overflow flag to be one f32 on {}, but got {} {} on {}", toString(device),
         nameOf(flag.dtype), toString(flag.shape), toString(flag.device));
  if (!flag.data || reinterpret_cast<std::uintptr_t>(flag.data) % sizeof(float) != 0)
    fail("expected the overflow flag to point at an f32, but got the address {}", flag.data);
  return static_cast<float *>(flag.data);
}

ScalingStore::ScalingStore(Backend &backend, BudgetedAllocator &allocator)
    : backend(backend), allocator(allocator), table(allocator.allocate(sizeof(HistoryTable))) {
  const HistoryTable empty{};
  backend.upload(table.get(), &empty, sizeof empty, nullptr);
  std::ranges::fill(stepEnd.addresses, table.get());
}

std::size_t ScalingStore::bytesFor(const Plan &plan) {
  std::size_t bytes = aligned(sizeof(HistoryTable)) + bytesOfPointers(stepEndDims(plan)[0]);
  for (const HistoryPort &port : plan.histories)
    bytes += bytesOfHistories(plan.buffers[port.history].history);
  return bytes;
}

std::vector<ScalingStore::Entry> ScalingStore::addAll(const Plan &plan, const std::string &layer) {
  std::vector<Entry> entries;
  for (const HistoryPort &port : plan.histories) {
    const Buffer &buffer = plan.buffers[port.history];
    entries.push_back(add(layer + "/" + buffer.name, buffer.history));
  }
  return entries;
}

ScalingStore::Entry ScalingStore::add(const std::string &name, const HistorySpec &spec) {
  std::vector<std::string> names = spec.namesFor(name);
  for (const std::string &each : names) {
    if (slots.contains(each))
      fail("two layers both call their scaling state '{}'; rename one of them", each);
    // A bad name is refused now, since the first save may be hours away.
    if (!spec.onlyGuesses)
      checkHistoryName(each);
  }
  if (slots.size() + names.size() > maxDelayedCasts)
    fail("a context can hold at most {} casts that are delayed or guess their scale",
         maxDelayedCasts);

  const std::shared_ptr<void> block = allocator.allocate(bytesOfHistories(spec));
  std::vector<Slot> added;
  std::map<std::size_t, History *> changes;
  const std::size_t reused = std::min(names.size(), freePositions.size());
  for (std::size_t index = 0; index < names.size(); ++index) {
    auto *history = reinterpret_cast<History *>(static_cast<std::byte *>(block.get()) +
                                                (index * historyBytes(spec.length)));
    const std::size_t position = index < reused
                                     ? freePositions.rbegin()[static_cast<std::ptrdiff_t>(index)]
                                     : pointers.size() + index - reused;
    upload(added.emplace_back(Slot{spec, {block, history}, position}),
           {std::vector<std::uint32_t>(spec.length)}, nullptr);
    changes[position] = history;
  }
  publish(changes);
  freePositions.resize(freePositions.size() - reused);
  for (std::size_t index = 0; index < names.size(); ++index)
    slots.emplace(names[index], std::move(added[index]));
  stepEnd.dims[1] += spec.count() * spec.length;
  return {static_cast<History *>(block.get()),
          [this, names = std::move(names)](History *) { remove(names); }};
}

void ScalingStore::remove(const std::vector<std::string> &names) {
  std::shared_ptr<History> memory;
  std::map<std::size_t, History *> changes;
  for (const std::string &name : names) {
    const Slot slot = std::move(slots.extract(name).mapped());
    stepEnd.dims[1] -= slot.length;
    memory = slot.memory;
    changes[slot.position] = nullptr;
  }
  try {
    publish(changes);
    std::ranges::copy(std::views::keys(changes), std::back_inserter(freePositions));
  } catch (const Error &) {
    abandoned.push_back(std::move(memory));
  }
}

void ScalingStore::publish(const std::map<std::size_t, History *> &changes) {
  backend.synchronizeAllStreams(); // An endStep may be reading the table.
  const std::size_t count = std::max(pointers.size(), changes.rbegin()->first + 1);
  DeviceMemory larger;
  if (bytesOfPointers(count) > bytesOfPointers(pointers.size())) {
    larger = allocator.allocate(bytesOfPointers(count));
    backend.upload(larger.get(), static_cast<const void *>(pointers.data()),
                   pointers.size() * sizeof(History *), nullptr);
  }
  const HistoryTable header{count,
                            static_cast<History **>((larger ? larger : pointersOnDevice).get())};
  for (const auto &[position, history] : changes)
    backend.upload(static_cast<void *>(header.histories + position),
                   static_cast<const void *>(&history), sizeof(History *), nullptr);
  backend.upload(table.get(), &header, sizeof header, nullptr);
  if (larger)
    pointersOnDevice = std::move(larger);
  pointers.resize(count);
  for (const auto &[position, history] : changes)
    pointers[position] = history;
}

void ScalingStore::discardIfAsked(const EndStepOptions &options) {
  const float *flag =
      options.discardIf.isAbsent() ? nullptr : checkOverflowFlag(backend.id(), options.discardIf);
  if (flag || options.discard)
    backend.builtins().spoilRecords(static_cast<const HistoryTable *>(table.get()),
                                    options.discard ? nullptr : flag, options.stream);
}

void ScalingStore::endStep(Stream stream, bool isCaptured) {
  stepEnd.dims[0] = std::ssize(pointers);
  // A graph's replay may find histories that are added after its capture.
  if (!pointers.empty() || isCaptured)
    StepRunner(backend, stream).runAll(stepEnd);
}

// The ring runs towards lower addresses, so that it reads newest first from `newest` on.
SavedHistory ScalingStore::download(const Slot &slot, Stream stream) const {
  const History *onDevice = slot.memory.get();
  History header{};
  backend.download(&header, onDevice, sizeof header, stream);
  std::vector<std::uint32_t> ring(slot.length);
  backend.download(ring.data(), onDevice + 1, ring.size() * sizeof(float), stream);
  std::ranges::rotate(ring, ring.begin() + header.newest);
  return {ring, header.record == History::nothing ? std::nullopt : std::optional(header.record)};
}

void ScalingStore::upload(const Slot &slot, const SavedHistory &contents, Stream stream) {
  const std::vector<std::uint32_t> &ring = contents.newestFirst;
  const History header{.past = slot.mostRecent ? ring.front() : std::ranges::max(ring),
                       .length = slot.length,
                       .newest = 0,
                       .mostRecent = slot.mostRecent,
                       .record = contents.record.value_or(History::nothing)};
  History *onDevice = slot.memory.get();
  backend.upload(onDevice, &header, sizeof header, stream);
  backend.upload(onDevice + 1, ring.data(), ring.size() * sizeof(float), stream);
}

SavedHistories ScalingStore::save(Stream stream) const {
  SavedHistories all;
  for (const auto &[name, slot] : slots)
    if (!slot.onlyGuesses)
      all[name] = download(slot, stream);
  return all;
}

SavedHistories ScalingStore::decode(std::string_view bytes) const {
  std::map<std::string, std::uint32_t> lengths;
  for (const auto &[name, slot] : slots)
    if (!slot.onlyGuesses)
      lengths[name] = slot.length;
  return decodeState(bytes, lengths);
}

void ScalingStore::restore(const SavedHistories &histories, Stream stream) {
  for (const auto &[name, contents] : histories)
    upload(slots.at(name), contents, stream);
}

std::vector<History *> ScalingStore::delayedHistories() const {
  std::vector<History *> histories;
  for (const auto &[name, slot] : slots)
    if (!slot.onlyGuesses)
      histories.push_back(slot.memory.get());
  return histories;
}

std::vector<GuessReport> ScalingStore::countGuesses(Stream stream) const {
  std::vector<GuessReport> counts;
  for (const auto &[name, slot] : slots) {
    History header{};
    backend.download(&header, slot.memory.get(), sizeof header, stream);
    counts.push_back({name, header.guesses, header.hits});
  }
  return counts;
}

} // namespace f8c::runtime
