#include "lib/cuda/Nvrtc.h"
#include "lib/support/Fail.h"
#include "lib/support/Shape.h"
#include "runtime/hal/Mailbox.h"
#include "runtime/hal/cuda/BuiltinKernels.h"
#include "runtime/hal/cuda/Capture.h"
#include "runtime/hal/cuda/Events.h"
#include "runtime/hal/cuda/Router.h"

#include <fmt/ranges.h>

#include <bit>

namespace f8c::runtime::cuda {
namespace {

CUdeviceptr onDevice(const void *pointer) { return std::bit_cast<CUdeviceptr>(pointer); }

class CudaProgram : public Program {
public:
  CudaProgram(const Gpu &gpu, const Plan &plan, Handle<CUmodule> loaded)
      : Program(plan), gpu(gpu), module(std::move(loaded)) {
    for (const Kernel &kernel : plan.kernels)
      functions.push_back(gpu.find(module.get(), kernel.symbol));
  }

  void launch(std::uint32_t index, std::span<void *> refs, LaunchSize size,
              std::uint64_t accumulate, Stream stream) override {
    thread_local std::vector<void *> arguments;
    arguments.clear();
    for (void *&ref : refs)
      arguments.push_back(static_cast<void *>(&ref));
    arguments.insert(arguments.end(), {&size.rows, &accumulate});

    const Kernel &kernel = plan.kernels[index];
    std::int64_t blocks = size.tiles;
    // A guarded kernel usually exits at once, so its cost is that of starting its blocks.
    if (kernel.guarded)
      blocks = roundUp(std::min(blocks, std::int64_t{2} * gpu.multiprocessors), size.groups);
    if (blocks > INT32_MAX)
      fail("a tensor of {} rows has more tiles than a GPU can launch", size.rows);
    gpu.launch(functions[index], blocks, arguments.data(), stream);
  }

private:
  const Gpu &gpu;
  Handle<CUmodule> module;
  std::vector<CUfunction> functions;
};

class CudaCustomKernels : public CustomKernels {
public:
  CudaCustomKernels(std::shared_ptr<Backend> owner, const Gpu &gpu, const CudaSource &source)
      : owner(std::move(owner)), gpu(gpu),
        module(gpu.compile({.text = source.text, .headers = source.headers, .isCallers = true})) {}

  void launch(std::string_view kernel, std::int64_t blocks, void **arguments,
              Stream stream) override {
    gpu.launch(find(kernel), blocks, arguments, stream);
  }

private:
  CUfunction find(std::string_view kernel) {
    const std::scoped_lock lock(mutex);
    if (const auto known = functions.find(kernel); known != functions.end())
      return known->second;
    const std::string name(kernel);
    return functions.emplace(name, gpu.find(module.get(), name)).first->second;
  }

  const std::shared_ptr<Backend> owner;
  const Gpu &gpu;
  const Handle<CUmodule> module;
  std::mutex mutex;
  std::map<std::string, CUfunction, std::less<>> functions;
};

bool isPacked(const TensorView &view) { return view.strides == packedStrides(view.shape); }

class CudaBackend : public Backend {
public:
  explicit CudaBackend(int index) : gpu(index) {}

  DeviceId id() const override { return {DeviceKind::Cuda, gpu.index}; }
  TargetInfo target() const override { return TargetInfo::gpu(gpu.capability); }
  std::string name() const override { return gpu.name + ", " + target().name(); }

  Facts facts() const override {
    const Gpu::MemoryInfo memory = gpu.memory();
    const CublasLt &lt = CublasLt::get();
    Facts facts = {{"multiprocessors", std::to_string(gpu.multiprocessors)},
                   {"memory", spellBytes(memory.free) + " free of " + spellBytes(memory.total)},
                   {"float8 GEMMs", fmt::format("in cuBLASLt {}: {}", CublasLt::spell(lt.version),
                                                fmt::join(routes.tryPresets(), ", "))},
                   {"fast accumulation", gpu.capability < 100 ? "yes" : "no"},
                   {"graphs", "yes"},
                   {"driver", "for CUDA " + spellVersion(driver.version)},
                   {"NVRTC", f8c::cuda::nvrtcVersion()}};
    for (const auto &[cause, reason] : fallbacks())
      facts.emplace_back("fallback", fmt::format("{}: {}", cause, reason));
    if (const std::optional<std::string> &advice = matmuls.context.defects.advice())
      facts.emplace_back("known defect", *advice);
    return facts;
  }
  void tryPresets() const override {
    // A GPU with a sticky error can still be described.
    if (!gpu.isLost())
      routes.tryPresets();
  }
  Facts fallbacks() const override { return routes.fallbacks(); }
  std::size_t fallbackCount() const override { return routes.fallbackCount(); }

  std::unique_ptr<Program> load(std::span<const CompiledPlan> targets) override {
    std::unique_ptr<Program> program = loadKernels(targets);
    if (!program)
      return nullptr;
    for (const Step &step : program->plan.steps) {
      if (const auto *gemm = step.as<Gemm>())
        routes.check(program->plan.shapeOf(*gemm, Dims(program->plan.dimCount)));
      // The program's first call may be captured, and then could not compile the builtins.
      if (step.as<Builtin>())
        kernels.load(nullptr);
    }
    return program;
  }
  const BuiltinKernels &builtins() const override { return kernels; }
  std::unique_ptr<CustomKernels> compile(const CudaSource &source) override {
    return std::make_unique<CudaCustomKernels>(shared_from_this(), gpu, source);
  }

  std::size_t freeBytes() const override { return gpu.memory().free; }
  DeviceMemory allocate(std::size_t bytes) override {
    DeviceMemory memory = gpu.allocate(bytes);
    memory.get_deleter() = [alive = shared_from_this(), free = memory.get_deleter()](void *owned) {
      free(owned);
    };
    return memory;
  }
  DeviceMemory adopt(std::shared_ptr<void> owner) override {
    void *memory = owner.get();
    return {memory, [this, alive = shared_from_this(), owner = std::move(owner)](void *) mutable {
              gpu.releaseWhenIdle([last = std::move(owner)] {});
            }};
  }

  MailboxPool &mailboxes() override { return mailboxPool; }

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
      return kernels.copies.copy(to, from, stream);
    enqueue("copy on the GPU", driver.copy, onDevice(to.data), onDevice(from.data),
            byteSize(to.dtype, to.shape), stream);
  }
  void synchronize(Stream stream) override {
    gpu.call("finish its work", driver.synchronizeStream, static_cast<CUstream>(stream));
  }
  void synchronizeAllStreams() override { gpu.call("finish its work", driver.synchronizeContext); }

  std::unique_ptr<Clock> createClock() override { return createEventClock(gpu); }
  std::unique_ptr<Fence> createFence() override { return createEventFence(gpu); }
  StreamState inspect(Stream stream) override { return cuda::inspect(gpu, stream); }
  Replay capture(const std::function<void(Stream)> &work) override {
    return cuda::capture(gpu, work);
  }

  std::size_t prepare(const GemmShape &shape) override { return routes.workspaceOf(shape); }
  std::vector<GemmAlgorithm> otherAlgorithms(const GemmShape &shape) override {
    return matmuls.otherAlgorithms(routes.routeOf(shape)->call);
  }
  GemmRouter *router() override { return &routes; }
  void gemm(const GemmShape &shape, const GemmOperands &operands, Stream stream) override {
    matmuls.run(shape, operands, stream);
  }

private:
  std::unique_ptr<Program> loadKernels(std::span<const CompiledPlan> targets) const {
    // A cubin runs on its own major version, from its minor version up.
    for (int capability = gpu.capability; capability / 10 == gpu.capability / 10; --capability)
      for (const CompiledPlan &each : targets)
        if (each.plan.target.capability == capability && !each.code.empty())
          if (Handle<CUmodule> module = gpu.tryLoad(each.code.data()))
            return std::make_unique<CudaProgram>(gpu, each.plan, std::move(module));
    for (const CompiledPlan &each : targets)
      if (!each.source.empty())
        return std::make_unique<CudaProgram>(gpu, each.plan, gpu.compile({.text = each.source}));
    return nullptr;
  }

  /// Enqueues one of the driver's fills or copies, unless `bytes` is zero.
  template <typename Function, typename To, typename From>
  void enqueue(std::string_view action, Function function, To to, From from, std::size_t bytes,
               Stream stream) {
    if (bytes > 0)
      gpu.call(action, function, to, from, bytes, static_cast<CUstream>(stream));
  }

  const Gpu gpu;
  const Driver &driver = gpu.driver;
  const CudaBuiltinKernels kernels{gpu};
  Matmuls matmuls{gpu};
  mutable Router routes{*this, matmuls, kernels.gemmPasses};
  MailboxPool mailboxPool{
      [this] { return Mailbox{gpu.allocateOnHost(sizeof(EndsReport)), createEventFence(gpu)}; }};
};

} // namespace
} // namespace f8c::runtime::cuda

f8c::runtime::Facts f8c::runtime::findCudaLibraries() {
  Facts found;
  auto add = [&](const char *name, const std::function<std::string()> &describe) {
    try {
      found.emplace_back(name, describe());
    } catch (const Error &error) {
      found.emplace_back(name, error.what());
    }
  };
  add("NVRTC", [] {
    return fmt::format("{}, from {}", f8c::cuda::nvrtcVersion(), f8c::cuda::nvrtcPath().string());
  });
  add("cuBLASLt", [] {
    const cuda::CublasLt &lt = cuda::CublasLt::get();
    return fmt::format("{}, from {}", cuda::CublasLt::spell(lt.version),
                       lt.library.path().string());
  });
  return found;
}

std::shared_ptr<f8c::runtime::Backend> f8c::runtime::createCudaBackend(int index) {
  return std::make_shared<cuda::CudaBackend>(index);
}
