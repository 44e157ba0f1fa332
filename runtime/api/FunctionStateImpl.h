#pragma once

#include "f8c/Function.h"
#include "lib/support/Internal.h"
#include "runtime/scaling/ScalingStore.h"

#include <mutex>

namespace f8c {

class FunctionState::Impl {
public:
  /// Makes no call to a GPU. `Parked` says why.
  ~Impl();

  /// Returns the history called `name`, in `device`'s memory. The first call adds it as `buffer`
  /// describes.
  runtime::History &historyFor(const Device &device, std::string_view name, const Buffer &buffer,
                               Stream stream);
  void endStep(const EndStepOptions &options);
  std::string save(Stream stream);
  void load(std::string_view bytes, Stream stream);
  void copyFrom(Impl &other, const Rename &rename, Stream stream);

private:
  struct Cast : HistorySpec {
    runtime::ScalingStore::Entry entry;
  };

  struct OnDevice {
    explicit OnDevice(const Device &device) : device(device) {}

    const Device device;
    const std::shared_ptr<runtime::BudgetedAllocator> allocator =
        std::make_shared<runtime::BudgetedAllocator>(device, runtime::BudgetedAllocator::noLimit,
                                                     nullptr);
    runtime::ScalingStore scaling{backendOf(device), *allocator};
    std::map<std::string, Cast, std::less<>> casts;
    /// The length of each history that is saved. A cast with groups has one for each.
    std::map<std::string, std::uint32_t> savedLengths;
  };

  /// Freeing a GPU's memory waits for the GPU, which invalidates any stream capture under way, and
  /// CUDA cannot be asked whether there is one. A garbage collector may destroy a state at any
  /// time, so its histories are parked until another state is set up on that GPU, which has to
  /// wait for it anyway.
  struct Parked;
  static Parked &parked();

  void moveTo(const Device &device, Stream stream);
  std::optional<DeviceId> deviceId();
  /// Moves a history from `waiting` to the device. If `waiting` lacks it, empties the device's.
  void take(const std::string &name, std::uint32_t length, Stream stream);
  SavedHistories snapshot(Stream stream) const;

  std::mutex mutex;
  /// The histories that were loaded, and that no call on this device has needed yet.
  SavedHistories waiting;
  std::unique_ptr<OnDevice> onDevice;
};

namespace runtime {

/// Returns the history that `buffer` describes, from the state that `options` has for its name.
History &historyOf(const Device &device, const Buffer &buffer, const FunctionOptions &options);

} // namespace runtime
} // namespace f8c
