#pragma once

#include "f8c/Report.h"
#include "runtime/memory/Ledger.h"

#include <map>

namespace f8c::runtime {

/// The histories of all casts in a context. They live on the device, and the host reads them only
/// to save them or to report.
class ScalingState {
public:
  /// Removes its history when it goes. It must not outlive the state.
  using Entry = Handle<History *>;

  /// A history on the host.
  struct Contents {
    std::vector<std::uint32_t> newestFirst;
    std::uint32_t record = History::nothing;
  };
  using Snapshot = std::map<std::string, Contents>;

  ScalingState(Backend &backend, Ledger &ledger);

  /// What it allocates if its only layer has this plan.
  static std::size_t bytesFor(const format::PlanT &plan);

  /// Adds an empty history. The entry points into device memory.
  Entry add(const std::string &name, std::uint32_t length, bool mostRecent, bool onlyGuesses);

  const HistoryTable *historyTable() const {
    return static_cast<const HistoryTable *>(table.get());
  }
  void endStep(Stream stream, bool isCaptured = false);
  /// Of the histories that change results.
  Snapshot snapshot(Stream stream) const;
  /// Throws unless the file holds the state of exactly these casts.
  Snapshot read(std::string_view bytes) const;
  void restore(const Snapshot &snapshot, Stream stream);
  /// For each history, a line that ranks can compare.
  static std::string describe(const Snapshot &snapshot);
  /// Those that change results, in the order of their names.
  std::vector<History *> delayedHistories() const;
  std::vector<GuessReport> countGuesses(Stream stream) const;

private:
  struct Slot {
    Memory memory;
    std::uint32_t length;
    bool mostRecent, onlyGuesses;
    std::size_t position;
  };

  Contents download(const Slot &slot, Stream stream) const;
  void upload(const Slot &slot, const Contents &contents, Stream stream);

  /// Sets one pointer of the table, which grows if need be.
  void publish(std::size_t position, History *history);
  void remove(const std::string &name);

  Backend &backend;
  Ledger &ledger;
  std::map<std::string, Slot> slots;
  /// A `HistoryTable` that never moves, so that a captured `endStep` stays right as layers come and
  /// go.
  const Memory table;
  /// What it points at, there and here.
  Memory pointersOnDevice;
  std::vector<History *> pointers;
  std::vector<std::size_t> freePositions;
  std::vector<Memory> abandoned;
};

} // namespace f8c::runtime
