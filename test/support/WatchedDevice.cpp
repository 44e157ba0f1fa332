#include "test/support/WatchedDevice.h"

#include "runtime/Backend.h"

namespace f8c::test {
namespace {

using namespace runtime;

class WatchedBackend : public Backend {
public:
  explicit WatchedBackend(std::shared_ptr<Counts> counts) : counts(std::move(counts)) {}

  Memory allocate(std::size_t bytes) override {
    ++counts->allocations;
    Memory memory = real.allocate(bytes);
    real.upload(memory.get(), std::vector<unsigned char>(bytes, 0xff).data(), bytes, nullptr);
    return memory;
  }
  std::unique_ptr<Program> load(const format::ArtifactT &artifact) override {
    ++counts->loads;
    return real.load(artifact);
  }
  void gemm(const GemmShape &shape, const GemmOperands &operands, Stream stream) override {
    ++counts->gemms;
    real.gemm(shape, operands, stream);
  }

  DeviceId id() const override { return real.id(); }
  std::string target() const override { return real.target(); }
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
  std::size_t workspaceBytes(const GemmShape &shape) override { return real.workspaceBytes(shape); }
  void appendAmaxes(History *const *table, std::size_t count, Stream stream) override {
    real.appendAmaxes(table, count, stream);
  }

private:
  std::shared_ptr<Counts> counts;
  Device device = Device::best();
  Backend &real = device.backend();
};

} // namespace

Device watchedDevice(const std::shared_ptr<Counts> &counts) {
  return Device(std::make_shared<WatchedBackend>(counts));
}

} // namespace f8c::test
