#include "runtime/ScalingState.h"

#include "lib/support/Fail.h"
#include "lib/support/Limits.h"
#include "lib/support/Shape.h"
#include "runtime/StateFile.h"
#include "runtime/hal/Trace.h"

#include <xxhash.h>

#include <bit>

namespace f8c::runtime {
namespace {

static_assert(offsetof(History, guesses) == offsetof(History, record) + 4 &&
                  offsetof(History, hits) == offsetof(History, record) + 8,
              "released kernels find the counts behind the record");

template <typename T>
std::string_view bytesOf(std::span<const T> values) {
  return {reinterpret_cast<const char *>(values.data()), values.size_bytes()};
}

std::size_t bytesOfHistory(std::uint32_t length) {
  return aligned(sizeof(History) + (length * sizeof(float)));
}

std::size_t bytesOfPointers(std::size_t count) {
  return count == 0 ? 0 : aligned(std::bit_ceil(count) * sizeof(History *));
}

} // namespace

ScalingState::ScalingState(Backend &backend, Ledger &ledger)
    : backend(backend), ledger(ledger), table(ledger.allocate(sizeof(HistoryTable))) {
  const HistoryTable empty{};
  backend.upload(table.get(), &empty, sizeof empty, nullptr);
}

std::size_t ScalingState::bytesFor(const format::PlanT &plan) {
  const std::vector<BufferId> histories = buffersWithRole(plan, format::Role::History);
  std::size_t bytes = aligned(sizeof(HistoryTable)) + bytesOfPointers(histories.size());
  for (const BufferId id : histories)
    bytes += bytesOfHistory(plan.buffers[id]->history);
  return bytes;
}

ScalingState::Entry ScalingState::add(const std::string &name, std::uint32_t length,
                                      bool mostRecent, bool onlyGuesses) {
  if (slots.contains(name))
    fail("two layers both call their scaling state '{}'; rename one of them", name);
  // The first save may be hours away.
  if (!onlyGuesses)
    checkHistoryName(name);
  if (slots.size() == maxDelayedCasts)
    fail("a context can hold at most {} casts that are delayed or guess their scale",
         maxDelayedCasts);
  Slot slot{ledger.allocate(bytesOfHistory(length)), length, mostRecent, onlyGuesses,
            freePositions.empty() ? pointers.size() : freePositions.back()};
  auto *history = static_cast<History *>(slot.memory.get());
  upload(slot, {std::vector<std::uint32_t>(length)}, nullptr);
  publish(slot.position, history);
  std::erase(freePositions, slot.position);
  slots.emplace(name, std::move(slot));
  return {history, [this, name](History *) { remove(name); }};
}

void ScalingState::remove(const std::string &name) {
  Slot slot = std::move(slots.extract(name).mapped());
  try {
    publish(slot.position, nullptr);
    freePositions.push_back(slot.position);
  } catch (const Error &) {
    // The table still points at it.
    abandoned.push_back(std::move(slot.memory));
  }
}

void ScalingState::publish(std::size_t position, History *history) {
  backend.synchronizeAllStreams(); // An endStep may be reading the table.
  const std::size_t count = std::max(pointers.size(), position + 1);
  Memory larger;
  if (bytesOfPointers(count) > bytesOfPointers(pointers.size())) {
    larger = ledger.allocate(bytesOfPointers(count));
    backend.upload(larger.get(), static_cast<const void *>(pointers.data()),
                   pointers.size() * sizeof(History *), nullptr);
  }
  const HistoryTable header{count,
                            static_cast<History **>((larger ? larger : pointersOnDevice).get())};
  backend.upload(static_cast<void *>(header.histories + position),
                 static_cast<const void *>(&history), sizeof(History *), nullptr);
  backend.upload(table.get(), &header, sizeof header, nullptr);
  if (larger)
    pointersOnDevice = std::move(larger);
  pointers.resize(count);
  pointers[position] = history;
}

void ScalingState::endStep(Stream stream, bool isCaptured) {
  // A replay may find histories that are not there yet.
  if (pointers.empty() && !isCaptured)
    return;
  if (backend.trace)
    backend.trace->begin({"append_amaxes", "update"}, stream);
  backend.appendAmaxes(historyTable(), std::max<std::size_t>(pointers.size(), 1), stream);
}

// The ring runs towards lower addresses, so that it reads newest first from `newest` on.
ScalingState::Contents ScalingState::download(const Slot &slot, Stream stream) const {
  const auto *onDevice = static_cast<const History *>(slot.memory.get());
  History header{};
  backend.download(&header, onDevice, sizeof header, stream);
  std::vector<std::uint32_t> ring(slot.length);
  backend.download(ring.data(), onDevice + 1, ring.size() * sizeof(float), stream);
  std::ranges::rotate(ring, ring.begin() + header.newest);
  return {ring, header.record};
}

void ScalingState::upload(const Slot &slot, const Contents &contents, Stream stream) {
  const std::vector<std::uint32_t> &ring = contents.newestFirst;
  const History header{.past = slot.mostRecent ? ring.front() : std::ranges::max(ring),
                       .length = slot.length,
                       .newest = 0,
                       .mostRecent = slot.mostRecent,
                       .record = contents.record};
  auto *onDevice = static_cast<History *>(slot.memory.get());
  backend.upload(onDevice, &header, sizeof header, stream);
  backend.upload(onDevice + 1, ring.data(), ring.size() * sizeof(float), stream);
}

ScalingState::Snapshot ScalingState::snapshot(Stream stream) const {
  Snapshot all;
  for (const auto &[name, slot] : slots)
    if (!slot.onlyGuesses)
      all[name] = download(slot, stream);
  return all;
}

ScalingState::Snapshot ScalingState::read(std::string_view bytes) const {
  std::map<std::string, std::uint32_t> lengths;
  for (const auto &[name, slot] : slots)
    if (!slot.onlyGuesses)
      lengths[name] = slot.length;
  return decodeState(bytes, lengths);
}

void ScalingState::restore(const Snapshot &snapshot, Stream stream) {
  for (const auto &[name, contents] : snapshot)
    upload(slots.at(name), contents, stream);
}

std::string ScalingState::describe(const Snapshot &snapshot) {
  std::string text = "loads scaling state\n";
  for (const auto &[name, contents] : snapshot) {
    const std::string_view bytes = bytesOf(std::span(contents.newestFirst));
    text += fmt::format("loads a history '{}' with the checksum {:016x}\n", name,
                        XXH3_64bits(bytes.data(), bytes.size()));
  }
  return text;
}

std::vector<History *> ScalingState::delayedHistories() const {
  std::vector<History *> histories;
  for (const auto &[name, slot] : slots)
    if (!slot.onlyGuesses)
      histories.push_back(static_cast<History *>(slot.memory.get()));
  return histories;
}

std::vector<GuessReport> ScalingState::countGuesses(Stream stream) const {
  std::vector<GuessReport> counts;
  for (const auto &[name, slot] : slots) {
    History header{};
    backend.download(&header, slot.memory.get(), sizeof header, stream);
    counts.push_back({name, header.guesses, header.hits});
  }
  return counts;
}

} // namespace f8c::runtime
