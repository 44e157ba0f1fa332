#include "test/support/WatchedDevice.h"

#include "lib/support/Fail.h"
#include "runtime/hal/Backend.h"

#include <ranges>
#include <utility>

namespace f8c::test {
namespace {

using namespace runtime;

class ScriptedClock : public Clock {
public:
  explicit ScriptedClock(const double &time) : time(time) {}

  void mark(Stream) override { marks.push_back(time); }
  std::vector<double> read() override {
    for (double &mark : std::views::reverse(marks))
      mark -= marks.front();
    return std::exchange(marks, {});
  }

private:
  const double &time;
  std::vector<double> marks;
};

class WatchedBackend : public Backend {
public:
  explicit WatchedBackend(std::shared_ptr<Counts> counts) : counts(std::move(counts)) {}

  DeviceMemory allocate(std::size_t bytes) override {
    std::shared_ptr<void> memory = real.allocate(bytes);
    ++counts->allocations;
    counts->peakBytes = std::max(counts->peakBytes, counts->bytes += bytes);
    real.upload(memory.get(), std::vector<unsigned char>(bytes, 0xff).data(), bytes, nullptr);
    return {memory.get(), [counts = counts, memory, bytes](void *) mutable {
              memory.reset();
              counts->bytes -= bytes;
            }};
  }
  std::unique_ptr<Program> load(std::span<const CompiledPlan> targets) override {
    ++counts->loads;
    return real.load(targets);
  }
  void gemm(const GemmShape &shape, const GemmOperands &operands, Stream stream) override {
    ++counts->gemms;
    if (counts->onGemm)
      counts->onGemm(shape, operands, stream);
    real.gemm(shape, operands, stream);
  }
  std::unique_ptr<Clock> createClock() override {
    std::optional<double> &time = counts->time;
    return time ? std::make_unique<ScriptedClock>(*time) : real.createClock();
  }
  std::vector<GemmAlgorithm> otherAlgorithms(const GemmShape &shape) override {
    std::vector<GemmAlgorithm> claimed;
    for (unsigned index = 1; index < counts->algorithms.value_or(0); ++index)
      claimed.push_back({.index = index});
    return counts->algorithms ? claimed : real.otherAlgorithms(shape);
  }

  DeviceId id() const override { return real.id(); }
  TargetInfo target() const override { return real.target(); }
  std::string name() const override { return real.name(); }
  Facts facts() const override { return real.facts(); }
  std::size_t freeBytes() const override { return real.freeBytes(); }
  MailboxPool &mailboxes() override { return real.mailboxes(); }
  DeviceMemory adopt(std::shared_ptr<void> owner) override { return real.adopt(std::move(owner)); }
  void zero(void *to, std::size_t bytes, Stream stream) override { real.zero(to, bytes, stream); }
  void upload(void *to, const void *from, std::size_t bytes, Stream stream) override {
    real.upload(to, from, bytes, stream);
  }
  void download(void *to, const void *from, std::size_t bytes, Stream stream) override {
    real.download(to, from, bytes, stream);
  }
  void copy(const TensorView &to, const TensorView &from, Stream stream) override {
    real.copy(to, from, stream);
  }
  void synchronize(Stream stream) override { real.synchronize(stream); }
  void synchronizeAllStreams() override { real.synchronizeAllStreams(); }
  std::unique_ptr<Fence> createFence() override { return real.createFence(); }
  StreamState inspect(Stream stream) override { return real.inspect(stream); }
  Replay capture(const std::function<void(Stream)> &work) override { return real.capture(work); }
  std::size_t prepare(const GemmShape &shape) override { return real.prepare(shape); }
  GemmRouter *router() override { return real.router(); }
  std::size_t fallbackCount() const override { return real.fallbackCount(); }
  const BuiltinKernels &builtins() const override { return real.builtins(); }

private:
  std::shared_ptr<Counts> counts;
  Device device = testDevice();
  Backend &real = backendOf(device);
};

} // namespace

Device testDevice() {
  // Opening a GPU creates its context and loads kernels, so all tests share one device.
  static const Device device = [] {
    const char *variable = std::getenv("F8C_TEST_DEVICE");
    const std::string name = variable ? variable : "";
    if (name.empty())
      return Device::best();
    if (name != "cpu" && name != "cuda")
      fail("expected F8C_TEST_DEVICE to be cpu or cuda, but got '{}'", name);
    return name == "cpu" ? Device::cpu() : Device::cuda();
  }();
  return device;
}

Device watchedDevice(const std::shared_ptr<Counts> &counts) {
  return Internal::device(std::make_shared<WatchedBackend>(counts));
}

} // namespace f8c::test
