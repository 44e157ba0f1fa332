#include "runtime/hal/cuda/Events.h"

#include <utility>

namespace f8c::runtime::cuda {
namespace {

/// A clock whose marks are CUDA events. The events are reused after each `read`.
class EventClock : public Clock {
public:
  explicit EventClock(const Gpu &gpu) : gpu(gpu) {}

  void mark(Stream stream) override {
    if (used == events.size()) {
      CUevent created = nullptr;
      gpu.call("make an event", gpu.driver.createEvent, &created, CU_EVENT_DEFAULT);
      events.emplace_back(created, [this](CUevent owned) {
        gpu.releaseWhenIdle(std::bind_front(gpu.driver.destroyEvent, owned));
      });
    }
    gpu.call("note the time", gpu.driver.recordEvent, events[used].get(),
             static_cast<CUstream>(stream));
    ++used;
  }

  // The driver's elapsed times are f32, so each is measured from the previous mark to keep
  // precision.
  std::vector<double> read() override {
    std::vector<double> seconds(std::exchange(used, 0));
    for (std::size_t i = 1; i < seconds.size(); ++i) {
      float milliseconds = 0;
      gpu.call("finish its work", gpu.driver.synchronizeEvent, events[i].get());
      gpu.call("read the time", gpu.driver.timeBetween, &milliseconds, events[i - 1].get(),
               events[i].get());
      seconds[i] = seconds[i - 1] + (milliseconds * 1e-3);
    }
    return seconds;
  }

private:
  const Gpu &gpu;
  std::vector<Handle<CUevent>> events;
  std::size_t used = 0;
};

} // namespace

std::unique_ptr<Clock> createEventClock(const Gpu &gpu) {
  return std::make_unique<EventClock>(gpu);
}

} // namespace f8c::runtime::cuda
