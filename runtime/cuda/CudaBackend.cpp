#include "lib/Shape.h"
#include "lib/cuda/Nvrtc.h"
#include "runtime/cuda/Gemm.h"

#include <bit>

namespace f8c::runtime::cuda {
namespace {

CUdeviceptr onDevice(const void *pointer) { return std::bit_cast<CUdeviceptr>(pointer); }

class CudaProgram : public Program {
public:
  CudaProgram(const Gpu &gpu, const format::TargetT &target, const void *cubin)
      : Program(target), gpu(gpu), module(gpu.load(cubin)) {
    for (const auto &kernel : target.kernels)
      functions.push_back(gpu.find(module.get(), kernel->symbol));
  }

  void launch(std::uint32_t index, std::span<void *> refs, std::int64_t rows,
              std::uint64_t accumulate, Stream stream) override {
    arguments.clear();
    for (void *&ref : refs)
      arguments.push_back(static_cast<void *>(&ref));
    arguments.insert(arguments.end(), {&rows, &accumulate});

    const format::KernelT &kernel = *target.kernels[index];
    std::int64_t blocks = countTiles(kernel, rows);
    // A kernel that mostly exits at once costs what its blocks take to start.
    if (kernel.guarded)
      blocks = std::min(blocks, std::int64_t{2} * gpu.multiprocessors);
    gpu.launch(functions[index], blocks, arguments.data(), stream);
  }

private:
  const Gpu &gpu;
  Handle<CUmodule> module;
  std::vector<CUfunction> functions;
  std::vector<void *> arguments;
};

bool isPacked(const TensorView &view) { return view.strides == packedStrides(view.shape); }

class CudaBackend : public Backend {
public:
  explicit CudaBackend(int index) : gpu(index) {}

  DeviceId id() const override { return {DeviceKind::Cuda, gpu.index}; }
  std::string target() const override { return gpu.architecture(); }

  std::unique_ptr<Program> load(const format::ArtifactT &artifact) override {
    // A cubin runs on its own major version, from its minor version up.
    for (int capability = gpu.capability; capability / 10 == gpu.capability / 10; --capability)
      for (const auto &target : artifact.targets)
        if (target->name == fmt::format("sm_{}", capability))
          return std::make_unique<CudaProgram>(gpu, *target, target->code.data());
    for (const auto &target : artifact.targets)
      if (!target->source.empty())
        return std::make_unique<CudaProgram>(
            gpu, *target, f8c::cuda::compileToCubin(target->source, gpu.architecture()).data());
    return nullptr;
  }

  Memory allocate(std::size_t bytes) override {
    const Gpu::Scope scope = gpu.enter();
    CUdeviceptr pointer = 0;
    driver.check(driver.allocate(&pointer, std::max<std::size_t>(bytes, 1)),
                 fmt::format("allocate {} bytes on GPU {}", bytes, gpu.index));
    return {std::bit_cast<void *>(pointer), [this, alive = shared_from_this()](void *owned) {
              gpu.releaseWhenIdle([&] { driver.free(onDevice(owned)); });
            }};
  }

  void zero(void *to, std::size_t bytes, Stream stream) override {
    enqueue("clear memory", driver.fill, onDevice(to), 0, bytes, stream);
  }
  void upload(void *to, const void *from, std::size_t bytes, Stream stream) override {
    enqueue("copy to the GPU", driver.upload, onDevice(to), from, bytes, stream);
    synchronize(stream);
  }
  void download(void *to, const void *from, std::size_t bytes, Stream stream) override {
    enqueue("copy from the GPU", driver.download, to, onDevice(from), bytes, stream);
    synchronize(stream);
  }
  void copy(const TensorView &to, const TensorView &from, Stream stream) override {
    if (!isPacked(to) || !isPacked(from))
      return support.copy(to, from, stream);
    enqueue("copy on the GPU", driver.copy, onDevice(to.data), onDevice(from.data),
            byteSize(to.dtype, to.shape), stream);
  }
  void synchronize(Stream stream) override {
    const Gpu::Scope scope = gpu.enter();
    driver.check(driver.synchronizeStream(static_cast<CUstream>(stream)), "finish its work");
  }

  std::size_t workspaceBytes(const GemmShape &shape) override {
    return gemms.workspaceBytes(shape);
  }
  void gemm(const GemmShape &shape, const GemmOperands &operands, Stream stream) override {
    gemms.run(shape, operands, stream);
  }
  void appendAmaxes(History *const *table, std::size_t count, Stream stream) override {
    support.appendAmaxes(table, count, stream);
  }

private:
  /// Calls one of the driver's fills or copies, unless it has nothing to do.
  template <typename Function, typename To, typename From>
  void enqueue(std::string_view action, Function function, To to, From from, std::size_t bytes,
               Stream stream) {
    if (bytes == 0)
      return;
    const Gpu::Scope scope = gpu.enter();
    driver.check(function(to, from, bytes, static_cast<CUstream>(stream)), action);
  }

  const Gpu gpu;
  const Driver &driver = gpu.driver;
  const SupportKernels support{gpu};
  Gemm gemms{gpu, support};
};

} // namespace
} // namespace f8c::runtime::cuda

std::shared_ptr<f8c::runtime::Backend> f8c::runtime::createCudaBackend(int index) {
  return std::make_shared<cuda::CudaBackend>(index);
}
