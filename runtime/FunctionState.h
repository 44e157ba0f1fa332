#pragma once

#include "f8c/Function.h"
#include "lib/support/Internal.h"
#include "runtime/Histories.h"
#include "runtime/hal/JobKernels.h"

#include <mutex>

namespace f8c {

class FunctionState::Impl {
public:
  /// Makes no call to a GPU: see `Parked`.
  ~Impl();

  /// The history called `name`, in `device`'s memory. The first call adds it as `buffer` describes.
  runtime::History &historyFor(const Device &device, std::string_view name,
                               const format::BufferT &buffer, Stream stream);
  void endStep(const EndStepOptions &options);
  std::string save(Stream stream);
  void load(std::string_view bytes, Stream stream);
  void copyFrom(Impl &other, const Rename &rename, Stream stream);

private:
  struct Cast {
    runtime::ScalingState::Entry history;
    std::uint32_t length;
    bool mostRecent, onlyGuesses;
  };
  struct OnDevice {
    explicit OnDevice(const Device &device) : device(device) {}

    const Device device;
    static constexpr std::optional<std::size_t> noLimit = {};
    const std::shared_ptr<runtime::Ledger> ledger =
        std::make_shared<runtime::Ledger>(device, noLimit, nullptr);
    runtime::ScalingState scaling{backendOf(device), *ledger};
    std::map<std::string, Cast, std::less<>> casts;
    std::shared_ptr<const runtime::JobKernels> jobKernels;
  };

  /// Freeing a GPU's memory waits for the GPU, which invalidates any stream capture under way, and
  /// CUDA cannot be asked whether there is one. A garbage collector may destroy a state at any
  /// time, so its histories are parked until another state is set up on that GPU, which has to
  /// wait for it anyway.
  struct Parked;
  static Parked &parked();

  void moveTo(const Device &device, Stream stream);
  std::optional<DeviceId> deviceId();
  /// Moves a history from `waiting` to the device, or empties it there.
  void take(const std::string &name, std::uint32_t length, Stream stream);
  runtime::ScalingState::Snapshot snapshot(Stream stream) const;

  std::mutex mutex;
  /// What was loaded, and no call on this device has needed yet.
  runtime::ScalingState::Snapshot waiting;
  std::unique_ptr<OnDevice> onDevice;
};

} // namespace f8c
