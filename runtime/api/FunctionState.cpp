#include "runtime/api/FunctionStateImpl.h"

#include "lib/support/Fail.h"

namespace f8c {

using namespace runtime;

namespace {

void refuseInCapture(const Device &device, Stream stream, std::string_view what) {
  if (backendOf(device).inspect(stream).capture)
    fail("cannot {} during a capture", what);
}

} // namespace

struct FunctionState::Impl::Parked {
  void add(std::unique_ptr<OnDevice> histories) {
    const std::scoped_lock lock(mutex);
    all.push_back(std::move(histories));
  }
  void release(DeviceId device) {
    // The histories are destroyed after the lock is released, so that `add` never waits for a GPU.
    std::vector<std::unique_ptr<OnDevice>> released;
    const std::scoped_lock lock(mutex);
    for (std::unique_ptr<OnDevice> &each : all)
      if (each->device.id() == device)
        released.push_back(std::move(each));
    std::erase(all, nullptr);
  }

  std::mutex mutex;
  std::vector<std::unique_ptr<OnDevice>> all;
};

// The list is never destroyed, since the driver may have shut down by then.
FunctionState::Impl::Parked &FunctionState::Impl::parked() {
  static Parked &instance = *new Parked;
  return instance;
}

FunctionState::Impl::~Impl() {
  if (onDevice && onDevice->device.id().kind == DeviceKind::Cuda)
    parked().add(std::move(onDevice));
}

void FunctionState::Impl::moveTo(const Device &device, Stream stream) {
  refuseInCapture(device, stream, "make a function's first call with a state");
  parked().release(device.id());
  if (onDevice)
    backendOf(onDevice->device).synchronizeAllStreams();
  SavedHistories all = snapshot(nullptr);
  onDevice = std::make_unique<OnDevice>(device);
  waiting = std::move(all);
}

std::optional<DeviceId> FunctionState::Impl::deviceId() {
  const std::scoped_lock lock(mutex);
  return onDevice ? std::optional(onDevice->device.id()) : std::nullopt;
}

History &FunctionState::Impl::historyFor(const Device &device, std::string_view name,
                                         const Buffer &buffer, Stream stream) {
  const std::scoped_lock lock(mutex);
  if (!onDevice || onDevice->device.id() != device.id())
    moveTo(device, stream);
  OnDevice &on = *onDevice;
  if (const auto known = on.casts.find(name); known != on.casts.end()) {
    if (known->second != buffer.history)
      fail("the state has '{}' from a function with another recipe", buffer.name);
    return *known->second.entry;
  }
  refuseInCapture(on.device, stream, "make a function's first call with a state");
  const std::string key(name);
  Cast cast{buffer.history, on.scaling.add(key, buffer.history)};
  if (!cast.onlyGuesses)
    for (const std::string &each : cast.namesFor(key)) {
      on.savedLengths[each] = cast.length;
      if (waiting.contains(each))
        take(each, cast.length, stream);
    }
  return *on.casts.emplace(key, std::move(cast)).first->second.entry;
}

void FunctionState::Impl::take(const std::string &name, std::uint32_t length, Stream stream) {
  SavedHistory &contents = waiting[name];
  contents.newestFirst.resize(length);
  onDevice->scaling.restore({{name, contents}}, stream);
  waiting.erase(name);
}

SavedHistories FunctionState::Impl::snapshot(Stream stream) const {
  SavedHistories all = onDevice ? onDevice->scaling.save(stream) : SavedHistories();
  all.insert(waiting.begin(), waiting.end());
  return all;
}

void FunctionState::Impl::endStep(const EndStepOptions &options) {
  const std::scoped_lock lock(mutex);
  if (!onDevice)
    return;
  onDevice->scaling.discardIfAsked(options);
  onDevice->scaling.endStep(options.stream);
}

std::string FunctionState::Impl::save(Stream stream) {
  const std::scoped_lock lock(mutex);
  if (onDevice)
    refuseInCapture(onDevice->device, stream, "save scaling state");
  return encodeState(snapshot(stream));
}

void FunctionState::Impl::load(std::string_view bytes, Stream stream) {
  const std::scoped_lock lock(mutex);
  if (onDevice)
    refuseInCapture(onDevice->device, stream, "load scaling state");
  try {
    waiting = decodeState(bytes, lengthsIn(bytes));
  } catch (const Error &error) {
    fail("cannot load scaling state from these bytes: {}", error.what());
  }
  if (!onDevice)
    return;
  for (const auto &[name, length] : onDevice->savedLengths)
    take(name, length, stream);
}

// Neither state is locked while the other is, or while `rename` runs.
void FunctionState::Impl::copyFrom(Impl &other, const Rename &rename, Stream stream) {
  if (!rename)
    fail("expected a function that names the histories to copy, but got an empty one");
  const std::optional<DeviceId> own = deviceId();
  SavedHistories source, renamed;
  {
    const std::scoped_lock lock(other.mutex);
    // The stream belongs to this state's device, if it has one.
    const bool isElsewhere = own && other.onDevice && other.onDevice->device.id() != *own;
    if (isElsewhere)
      backendOf(other.onDevice->device).synchronizeAllStreams();
    else if (other.onDevice)
      refuseInCapture(other.onDevice->device, stream, "copy scaling state");
    source = other.snapshot(isElsewhere ? nullptr : stream);
  }
  for (auto &[name, contents] : source)
    if (const std::optional<std::string> target = rename(name)) {
      checkHistoryName(*target);
      renamed[*target] = std::move(contents);
    }

  const std::scoped_lock lock(mutex);
  if (onDevice)
    refuseInCapture(onDevice->device, stream, "copy scaling state");
  for (auto &[name, contents] : renamed) {
    waiting[name] = std::move(contents);
    if (onDevice && onDevice->savedLengths.contains(name))
      take(name, onDevice->savedLengths[name], stream);
  }
}

History &runtime::historyOf(const Device &device, const Buffer &buffer,
                            const FunctionOptions &options) {
  const std::string_view full = buffer.name;
  ScopedState chosen{"", options.state};
  for (const ScopedState &scope : options.scopes)
    if (scope.prefix.size() >= chosen.prefix.size() && full.starts_with(scope.prefix))
      chosen = scope;
  if (!chosen.state)
    fail("it has casts that remember their amaxes, so it needs a FunctionState for '{}'", full);
  return alive(Internal::pointerOf(*chosen.state))
      .historyFor(device, full.substr(chosen.prefix.size()), buffer, options.stream);
}

FunctionState::FunctionState() : impl(std::make_unique<Impl>()) {}
FunctionState::FunctionState(FunctionState &&) noexcept = default;
FunctionState &FunctionState::operator=(FunctionState &&) noexcept = default;
FunctionState::~FunctionState() = default;

void FunctionState::endStep(const EndStepOptions &options) { alive(impl).endStep(options); }

std::string FunctionState::saveToBytes(const CallOptions &options) const {
  return alive(impl).save(options.stream);
}

void FunctionState::loadFromBytes(std::string_view bytes, const CallOptions &options) {
  alive(impl).load(bytes, options.stream);
}

void FunctionState::copyFrom(const FunctionState &other, const Rename &rename,
                             const CallOptions &options) {
  alive(impl).copyFrom(alive(other.impl), rename, options.stream);
}

} // namespace f8c
