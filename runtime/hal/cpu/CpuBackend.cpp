#include "lib/support/Fail.h"
#include "lib/support/Files.h"
#include "lib/support/Shape.h"
#include "lib/support/SharedLibrary.h"
#include "lib/target/TargetInfo.h"
#include "runtime/hal/Mailbox.h"
#include "runtime/hal/cpu/BuiltinKernels.h"
#include "runtime/hal/cpu/Gemm.h"
#include "runtime/hal/cpu/Threads.h"

#include <sys/mman.h>

#include <chrono>
#include <fstream>
#include <utility>

namespace f8c::runtime::cpu {
namespace {

constexpr std::int64_t hugePage = 2 << 20;

class CpuProgram : public Program {
public:
  explicit CpuProgram(const CompiledPlan &compiled)
      : Program(compiled.plan), file(compiled.code), library(file.path(), "the model's CPU code") {
    for (const Kernel &kernel : plan.kernels)
      entries.push_back(library.get<Entry>(kernel.symbol));
  }

  void launch(std::uint32_t index, std::span<void *> refs, LaunchSize size,
              std::uint64_t accumulate, Stream) override {
    inParallel(size.tiles, size.rows * plan.kernels[index].columns,
               [&](std::int64_t worker, std::int64_t workers) {
                 entries[index](refs.data(), size.rows, accumulate, worker, workers);
               });
  }

private:
  using Entry = void(void *const *refs, std::int64_t rows, std::uint64_t accumulate,
                     std::int64_t worker, std::int64_t workers);

  /// Stays open while the library is loaded: `dlopen` identifies libraries by path, and a closed
  /// descriptor's path could be reused.
  MemoryFile file;
  SharedLibrary library;
  std::vector<Entry *> entries;
};

class HostClock : public Clock {
public:
  void mark(Stream) override { marks.push_back(std::chrono::steady_clock::now()); }
  std::vector<double> read() override {
    std::vector<double> seconds;
    seconds.reserve(marks.size());
    for (const auto &mark : marks)
      seconds.push_back(std::chrono::duration<double>(mark - marks.front()).count());
    marks.clear();
    return seconds;
  }

private:
  std::vector<std::chrono::steady_clock::time_point> marks;
};

/// The offset in elements of the start of a row, in a view of any rank.
std::int64_t offsetOfRow(const TensorView &view, std::int64_t row) {
  std::int64_t offset = 0;
  for (std::size_t axis = view.shape.rank(); axis-- > 1; row /= view.shape[axis - 1])
    offset += row % view.shape[axis - 1] * view.strides[axis - 1];
  return offset;
}

template <typename Element>
void copyElements(const TensorView &to, const TensorView &from) {
  const std::size_t rank = to.shape.rank();
  const std::int64_t columns = rank > 0 ? to.shape[rank - 1] : 1;
  const std::int64_t toStep = rank > 0 ? to.strides[rank - 1] : 1;
  const std::int64_t fromStep = rank > 0 ? from.strides[rank - 1] : 1;
  // Runs are as long as possible, since `memmove` is fastest on long ones.
  const std::int64_t elements = to.shape.elements();
  forEachRun(elements / columns, columns, ceilDiv(elements, omp_get_max_threads()),
             [&](std::int64_t row, std::int64_t column, std::int64_t count) {
               auto *out =
                   static_cast<Element *>(to.data) + offsetOfRow(to, row) + (column * toStep);
               const auto *in =
                   static_cast<Element *>(from.data) + offsetOfRow(from, row) + (column * fromStep);
               if (toStep == 1 && fromStep == 1)
                 std::copy_n(in, count, out);
               else
                 for (std::int64_t i = 0; i < count; ++i)
                   out[i * toStep] = in[i * fromStep];
             });
}

class CpuBackend : public Backend {
public:
  DeviceId id() const override { return {}; }
  TargetInfo target() const override { return widestTarget; }
  std::string name() const override { return widestTarget.name(); }
  Facts facts() const override {
    return {{"threads", std::to_string(omp_get_max_threads())},
            {"float8 GEMMs", Gemm::description()},
            {"fast accumulation", "no"},
            {"graphs", "no"}};
  }

  std::unique_ptr<Program> load(std::span<const CompiledPlan> targets) override {
    for (const TargetInfo &runnable : {widestTarget, TargetInfo::cpu(256)})
      for (const CompiledPlan &compiled : targets)
        if (compiled.plan.target == runnable)
          return std::make_unique<CpuProgram>(compiled);
    return nullptr;
  }
  const BuiltinKernels &builtins() const override { return *kernels; }

  // `MemAvailable`, unlike the figure from `sysinfo`, counts the caches that Linux can reclaim.
  std::size_t freeBytes() const override {
    std::ifstream file("/proc/meminfo");
    for (std::string word; file >> word;)
      if (std::size_t kibibytes = 0; word == "MemAvailable:" && file >> kibibytes)
        return kibibytes << 10;
    fail("cannot read the free memory from /proc/meminfo");
  }

  DeviceMemory allocate(std::size_t bytes) override {
    if (bytes > INT64_MAX / 2)
      failOutOfMemory("cannot allocate {} on the CPU", spellBytes(bytes));
    // A transposed store touches a page for each column, which small pages make slow.
    const std::int64_t unit = bytes >= hugePage ? hugePage : alignment;
    const std::size_t size = roundUp(static_cast<std::int64_t>(bytes | 1), unit);
    DeviceMemory memory(std::aligned_alloc(unit, size), &std::free);
    if (!memory)
      failOutOfMemory("cannot allocate {} on the CPU", spellBytes(bytes));
    if (unit == hugePage)
      madvise(memory.get(), size, MADV_HUGEPAGE);
    return memory;
  }
  DeviceMemory adopt(std::shared_ptr<void> owner) override {
    void *memory = owner.get();
    return {memory, [owner = std::move(owner)](void *) mutable { owner.reset(); }};
  }

  MailboxPool &mailboxes() override { return mailboxPool; }

  void zero(void *to, std::size_t bytes, Stream) override {
    std::fill_n(static_cast<std::byte *>(to), bytes, std::byte(0));
  }
  void upload(void *to, const void *from, std::size_t bytes, Stream) override {
    std::copy_n(static_cast<const std::byte *>(from), bytes, static_cast<std::byte *>(to));
  }
  void download(void *to, const void *from, std::size_t bytes, Stream stream) override {
    upload(to, from, bytes, stream);
  }
  void copy(const TensorView &to, const TensorView &from, Stream) override {
    if (sizeOf(to.dtype) == 8)
      copyElements<std::uint64_t>(to, from);
    else if (sizeOf(to.dtype) == 4)
      copyElements<std::uint32_t>(to, from);
    else if (sizeOf(to.dtype) == 2)
      copyElements<std::uint16_t>(to, from);
    else
      copyElements<std::uint8_t>(to, from);
  }
  void synchronize(Stream) override {}
  void synchronizeAllStreams() override {}

  std::unique_ptr<Clock> createClock() override { return std::make_unique<HostClock>(); }
  StreamState inspect(Stream) override { return {}; }
  Replay capture(const std::function<void(Stream)> &) override { return nullptr; }

  std::size_t prepare(const GemmShape &shape) override { return Gemm::workspaceBytes(shape); }
  std::vector<GemmAlgorithm> otherAlgorithms(const GemmShape &) override { return {}; }
  void gemm(const GemmShape &shape, const GemmOperands &operands, Stream) override {
    gemms.run(shape, operands);
  }

private:
  const TargetInfo widestTarget = TargetInfo::hostCpu();
  const std::unique_ptr<BuiltinKernels> kernels = createBuiltinKernels();
  Gemm gemms;
  MailboxPool mailboxPool{[this] { return Mailbox{allocate(sizeof(EndsReport)), nullptr}; }};
};

} // namespace
} // namespace f8c::runtime::cpu

std::shared_ptr<f8c::runtime::Backend> f8c::runtime::createCpuBackend() {
  return std::make_shared<cpu::CpuBackend>();
}
