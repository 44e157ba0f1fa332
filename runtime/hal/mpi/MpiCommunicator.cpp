#include "f8c/Mpi.h"
#include "lib/numerics/Formats.h"
#include "lib/support/Fail.h"
#include "runtime/hal/Backend.h"
#include "runtime/hal/Communicator.h"
#include "runtime/hal/mpi/Peers.h"

#include <algorithm>
#include <climits>
#include <deque>
#include <utility>

namespace f8c::runtime::mpi {
namespace {

int ask(int (*question)(MPI_Comm, int *), MPI_Comm communicator) {
  int isInitialized = 0, answer = 0;
  MPI_Initialized(&isInitialized);
  if (isInitialized == 0 || communicator == MPI_COMM_NULL)
    fail("expected a communicator, after MPI_Init");
  check(question(communicator, &answer), "describe the communicator");
  return answer;
}

F8C_VECTORIZED void addTo(float *sums, const float *values, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i)
    sums[i] += values[i];
}

/// Sums the ranks' parts in rank order, in f32, and rounds once.
void addParts(const Transfer &sum, const std::byte *parts, int ranks) {
  constexpr std::size_t runLength = 2048;
  const std::size_t bytes = sizeOf(sum.type);
  std::array<float, runLength> sums, values;
  for (std::size_t first = 0; first < sum.count; first += runLength) {
    const std::size_t count = std::min(runLength, sum.count - first);
    widen(sum.type, parts + (first * bytes), sums.data(), count);
    for (int rank = 1; rank < ranks; ++rank) {
      widen(sum.type, parts + (((rank * sum.count) + first) * bytes), values.data(), count);
      addTo(sums.data(), values.data(), count);
    }
    narrow(sum.type, sums.data(), static_cast<std::byte *>(sum.to) + (first * bytes), count);
  }
}

/// Collectives between CPUs. A reduce-scatter is an all-to-all and a local sum, which sends no more
/// than a ring, supports bf16 although MPI does not, and is bit-identical whichever algorithm MPI
/// prefers.
class MpiCommunicator : public Communicator {
public:
  MpiCommunicator(MPI_Comm communicator, const GroupOptions &options)
      : Communicator(ask(MPI_Comm_rank, communicator), ask(MPI_Comm_size, communicator), {},
                     options),
        peers(communicator, timeout) {}

  Stream stream() const override { return nullptr; }
  void follow(Stream) override {}

  // Ranks that have agreed go straight on to the same collectives, so only `agree` waits for long.
  Ticket start(std::span<const Transfer> collectives, const std::string &claim,
               std::function<void()> then) override {
    for (const Transfer &each : collectives)
      if (each.count > INT_MAX)
        fail("a shard has {} elements, and MPI takes at most {}", each.count, INT_MAX);
    agree(claim);
    Batch &batch = batches.emplace_back();
    batch.then = std::move(then);
    for (const Transfer &each : collectives)
      post(each, batch);
    return ++latest;
  }

  void poisonOnFailure(std::span<const TensorView>, Stream) override {}

  void await(Ticket ticket, Stream) override {
    peers.communicator(); // Throws after a timeout, when `ticket` may never have been started.
    while (latest - batches.size() < ticket) {
      finish(batches.front());
      const std::function<void()> then = std::move(batches.front().then);
      batches.pop_front();
      if (then)
        then();
    }
  }

  void synchronize() override {
    int isFinalized = 0;
    MPI_Finalized(&isFinalized);
    if (isFinalized != 0)
      fail("the group cannot be used after MPI_Finalize");
    peers.communicator();
    for (Batch &batch : batches)
      finish(batch);
  }

  std::string exchange(std::string_view own) override {
    auto all = std::make_unique<std::string>(own.size() * size, '\0');
    all->replace(own.size() * rank, own.size(), own);
    MPI_Request request = MPI_REQUEST_NULL;
    check(MPI_Iallgather(MPI_IN_PLACE, 0, MPI_CHAR, all->data(), static_cast<int>(own.size()),
                         MPI_CHAR, peers.communicator(), &request),
          "compare the ranks");
    // If the wait throws, the buffer is leaked on purpose, since MPI may still write to it.
    std::string *lent = all.release();
    peers.wait({&request, 1});
    all.reset(lent);
    return std::move(*all);
  }

private:
  struct Batch {
    std::vector<MPI_Request> requests;
    /// Each reduce-scatter, and the buffer that receives every rank's part of it.
    std::vector<std::pair<Transfer, std::vector<std::byte>>> sums;
    std::function<void()> then;
  };

  void finish(Batch &batch) {
    peers.wait(batch.requests);
    for (auto &[sum, parts] : std::exchange(batch.sums, {})) {
      addParts(sum, parts.data(), size);
      spare.push_back(std::move(parts));
    }
  }

  void post(const Transfer &work, Batch &batch) {
    MPI_Comm all = peers.communicator();
    MPI_Request *request = &batch.requests.emplace_back(MPI_REQUEST_NULL);
    const auto count = static_cast<int>(work.count);
    if (work.kind == Collective::Kind::AllGather)
      return check(
          MPI_Iallgather(work.from, count, MPI_BYTE, work.to, count, MPI_BYTE, all, request),
          "gather weights");
    if (work.kind == Collective::Kind::AllReduce)
      return check(MPI_Iallreduce(MPI_IN_PLACE, work.to, count, MPI_INT32_T, MPI_MAX, all, request),
                   "share amaxes");
    std::vector<std::byte> &parts =
        batch.sums.emplace_back(work, takeMemory(work.count * sizeOf(work.type) * size)).second;
    MPI_Datatype bits = work.type == DType::F32 ? MPI_UINT32_T : MPI_UINT16_T;
    check(MPI_Ialltoall(work.from, count, bits, parts.data(), count, bits, all, request),
          "reduce gradients");
  }

  std::vector<std::byte> takeMemory(std::size_t bytes) {
    const auto same = std::ranges::find(spare, bytes, &std::vector<std::byte>::size);
    if (same == spare.end())
      return std::vector<std::byte>(bytes);
    std::vector<std::byte> memory = std::move(*same);
    spare.erase(same);
    return memory;
  }

  Peers peers;
  /// The batches in flight, oldest first.
  std::deque<Batch> batches;
  std::vector<std::vector<std::byte>> spare;
};

} // namespace
} // namespace f8c::runtime::mpi

f8c::Device f8c::deviceOf(MPI_Comm communicator) {
  using namespace runtime;
  MPI_Comm machine = MPI_COMM_NULL;
  mpi::check(MPI_Comm_split_type(communicator, MPI_COMM_TYPE_SHARED,
                                 mpi::ask(MPI_Comm_rank, communicator), MPI_INFO_NULL, &machine),
             "find the ranks on this machine");
  const int local = mpi::ask(MPI_Comm_rank, machine);
  MPI_Comm_free(&machine);
  try {
    // A launcher may show each rank just its own GPU.
    return Device::cuda(local % std::max(countGpus(), 1));
  } catch (const Error &error) {
    return cpuBecause(error.what());
  }
}

f8c::Group f8c::groupOf(MPI_Comm communicator, const Device &device, const GroupOptions &options) {
  using namespace runtime;
  const auto host = std::make_shared<mpi::MpiCommunicator>(communicator, options);
  const bool isCpu = device.id().kind == DeviceKind::Cpu;
  host->agree(isCpu ? "makes a group of CPUs" : "makes a group of GPUs");
  return Internal::group(isCpu ? host : createNcclCommunicator(host, device.id().index));
}
