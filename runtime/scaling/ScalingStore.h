#pragma once

/// The amax histories of delayed scaling, and of casts that guess their scale.
///
/// A `Context` and a `FunctionState` each own one `ScalingStore`. The histories live on the device:
/// a cast's kernel reads its history and records this step's amax beside it, and one launch appends
/// all the records. The host reads them only to save them or to report on them.

#include "f8c/Context.h"
#include "lib/io/StateFile.h"
#include "runtime/alloc/BudgetedAllocator.h"
#include "runtime/hal/StepRunner.h"

namespace f8c::runtime {

/// Returns the address of a loss scaler's flag. Throws unless it is one f32 on `device`.
float *checkOverflowFlag(DeviceId device, const TensorView &flag);

/// A set of named histories on one device. It is not thread-safe.
class ScalingStore {
public:
  /// Points at a history in device memory, and removes it when destroyed. It must not outlive the
  /// store.
  using Entry = Handle<History *>;

  ScalingStore(Backend &backend, BudgetedAllocator &allocator);

  /// Returns what a store allocates for the histories of one plan.
  static std::size_t bytesFor(const Plan &plan);

  /// Adds an empty history, or one for each group, with the names that `HistorySpec::namesFor`
  /// gives. It waits for the whole device.
  Entry add(const std::string &name, const HistorySpec &spec);
  /// Adds the histories of a plan, in its order, each as `<layer>/<its name in the plan>`.
  std::vector<Entry> addAll(const Plan &plan, const std::string &layer);

  /// Makes this step's records infinite if the options discard the step, so that none is appended.
  void discardIfAsked(const EndStepOptions &options);
  /// Appends each history's record to it.
  void endStep(Stream stream, bool isCaptured = false);

  /// The next four leave out the histories that only guess, since those change no result.
  SavedHistories save(Stream stream) const;
  /// Decodes a state file. Throws unless it holds exactly the histories of this store.
  SavedHistories decode(std::string_view bytes) const;
  void restore(const SavedHistories &histories, Stream stream);
  /// Returns the histories in the order of their names.
  std::vector<History *> delayedHistories() const;

  std::vector<GuessReport> countGuesses(Stream stream) const;

private:
  struct Slot : HistorySpec {
    /// The histories of one cast's groups share an allocation.
    std::shared_ptr<History> memory;
    /// The position in the table.
    std::size_t position;
  };

  SavedHistory download(const Slot &slot, Stream stream) const;
  void upload(const Slot &slot, const SavedHistory &contents, Stream stream);
  /// Sets pointers of the table by their positions. The table grows if need be.
  void publish(const std::map<std::size_t, History *> &changes);
  void remove(const std::vector<std::string> &names);

  Backend &backend;
  BudgetedAllocator &allocator;
  std::map<std::string, Slot> slots;
  /// A `HistoryTable` that never moves, so that a captured `endStep` stays right as layers come and
  /// go.
  const DeviceMemory table;
  /// The table's pointers, on the device and on the host.
  DeviceMemory pointersOnDevice;
  std::vector<History *> pointers;
  std::vector<std::size_t> freePositions;
  /// Histories that could not be taken out of the table, because the device had failed.
  std::vector<std::shared_ptr<History>> abandoned;
  Frame stepEnd{stepEndPlan()};
};

} // namespace f8c::runtime
