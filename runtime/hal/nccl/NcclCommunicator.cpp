#include "runtime/hal/Communicator.h"
#include "runtime/hal/nccl/NcclComm.h"

#include <bit>
#include <cstring>

namespace f8c::runtime::cuda {
namespace {

/// Creates a stream of the highest priority, so that a collective's few blocks do not queue behind
/// a GEMM's.
Handle<CUstream> createUrgentStream(const Gpu &gpu) {
  int lowest = 0, highest = 0;
  gpu.call("describe the GPU", gpu.driver.getPriorities, &lowest, &highest);
  CUstream stream = nullptr;
  gpu.call("create a stream", gpu.driver.createPriorityStream, &stream, CU_STREAM_NON_BLOCKING,
           highest);
  return {stream, gpu.driver.destroyStream};
}

class NcclCommunicator final : public Communicator {
public:
  NcclCommunicator(int rank, int size, int index, const GroupOptions &options,
                   std::shared_ptr<Communicator> host, ncclComm_t parent)
      : Communicator(rank, size, {DeviceKind::Cuda, index}, options), host(std::move(host)),
        gpu(index), communicator(gpu, timeout, parent, guard) {}
  ~NcclCommunicator() override {
    try {
      synchronize();
    } catch (const Error &) { // NOLINT(bugprone-empty-catch): a destructor cannot report it.
    }
  }

  Stream stream() const override { return own.get(); }

  void follow(Stream other) override {
    gpu.call("record an event", driver.recordEvent, mark.get(), static_cast<CUstream>(other));
    gpu.call("wait for an event", driver.waitForEvent, own.get(), mark.get(), 0);
  }

  Ticket start(std::span<const Transfer> collectives, const std::string &claim,
               std::function<void()> then) override {
    const std::uint64_t hash = ClaimSummary(claim).hash;
    const std::string what = claim.substr(0, claim.find('\n'));
    // Collectives that differ in size may hang, so the ranks compare their calls first.
    if (host || carefulStarts > 0) {
      agree(claim);
      carefulStarts -= carefulStarts > 0 ? 1 : 0;
    } else {
      vote(hash, what);
    }
    launch(collectives, ncclUint8, what);
    // The second vote passes only if every rank has finished the collectives without an abort.
    vote(hash, what);
    if (then)
      then();
    communicator.watch(++latest, own.get(), what);
    return latest;
  }

  void poisonOnFailure(std::span<const TensorView> views, Stream on) override {
    guard.poison(views, static_cast<CUstream>(on));
  }

  void await(Ticket ticket, Stream waiter) override {
    if (waiter != stream())
      communicator.await(ticket, static_cast<CUstream>(waiter));
  }

  void synchronize() override {
    gpu.call("finish its work", driver.synchronizeStream, own.get());
    communicator.check();
  }

  std::string exchange(std::string_view bytes) override {
    if (host)
      return host->exchange(bytes);
    std::string all(bytes.size() * size, '\0');
    const Handle<void *> memory = gpu.allocate(all.size());
    char *mine = static_cast<char *>(memory.get()) + (bytes.size() * rank);
    gpu.call("copy to the GPU", driver.upload, std::bit_cast<CUdeviceptr>(mine), bytes.data(),
             bytes.size(), own.get());
    const Transfer gather{Collective::Kind::AllGather, memory.get(), mine, bytes.size()};
    const std::string what = "compares itself with the others";
    launch({&gather, 1}, ncclChar, what);
    communicator.watch(++latest, own.get(), what);
    synchronize();
    gpu.call("copy from the GPU", driver.download, all.data(),
             std::bit_cast<CUdeviceptr>(memory.get()), all.size(), own.get());
    synchronize();
    return all;
  }

private:
  [[noreturn]] void abandon(const Error &cause) override {
    communicator.abandon(cause);
    throw cause;
  }

  void vote(std::uint64_t hash, std::string_view what) {
    static_assert(sizeof(Ballot) == sizeof(ClaimSummary));
    guard.cast(hash);
    const Transfer gather{Collective::Kind::AllGather, guard.ballots(), guard.ballots() + rank,
                          sizeof(Ballot)};
    launch({&gather, 1}, ncclChar, what);
    guard.count();
  }

  /// Enqueues the collectives as one group. `bytes` is the element type for all-gathers. As under
  /// MPI, claims and ballots are sent as chars, so that a profile tells them from tensors.
  void launch(std::span<const Transfer> collectives, ncclDataType_t bytes, std::string_view what) {
    communicator.run(
        [&](ncclComm_t all) {
          for (const Transfer &each : collectives)
            if (const ncclResult_t result = enqueue(each, bytes, all);
                result != ncclSuccess && result != ncclInProgress)
              return result;
          return ncclSuccess;
        },
        what);
  }

  ncclResult_t enqueue(const Transfer &work, ncclDataType_t bytes, ncclComm_t all) const {
    if (work.kind == Collective::Kind::AllGather)
      return nccl.ncclAllGather(work.from, work.to, work.count, bytes, all, own.get());
    if (work.kind == Collective::Kind::AllReduce)
      return nccl.ncclAllReduce(work.from, work.to, work.count, ncclInt32, ncclMax, all, own.get());
    return nccl.ncclReduceScatter(work.from, work.to, work.count,
                                  work.type == DType::F32 ? ncclFloat32 : ncclBfloat16, ncclSum,
                                  all, own.get());
  }

  const std::shared_ptr<Communicator> host;
  const Gpu gpu;
  const Driver &driver = gpu.driver;
  const Nccl &nccl = Nccl::get();
  const Handle<CUstream> own = createUrgentStream(gpu);
  const Handle<CUevent> mark = createEvent(gpu);
  CollectiveGuard guard{gpu, rank, size, own.get()};
  NcclComm communicator;
};

} // namespace
} // namespace f8c::runtime::cuda

namespace f8c::runtime {

std::shared_ptr<Communicator> createNcclCommunicator(std::shared_ptr<Communicator> host, int gpu) {
  ncclUniqueId id{};
  host->agreeOn([&] {
    const cuda::Nccl &nccl = cuda::Nccl::get();
    if (host->rank == 0)
      nccl.check(nccl.ncclGetUniqueId(&id), "name the group");
    return fmt::format("has NCCL {}", nccl.version);
  });
  std::memcpy(id.internal, host->exchange({id.internal, sizeof id.internal}).data(), sizeof id);
  const int rank = host->rank, size = host->size;
  const GroupOptions options{host->timeout};

  // Only a non-blocking communicator can be initialized under a timeout. This temporary one is
  // destroyed once `NcclComm` has split a blocking one off it.
  const cuda::Nccl &nccl = cuda::Nccl::get();
  const cuda::Gpu device(gpu);
  const cuda::Gpu::Scope scope = device.enter();
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t made = nullptr;
  const ncclResult_t result = nccl.ncclCommInitRankConfig(&made, size, id, rank, &config);
  Handle<ncclComm_t> parent(made, nccl.ncclCommAbort);
  nccl.check(result, "join the group");
  cuda::waitUntilReady(made, options.timeout, "joins the group");
  auto communicator =
      std::make_shared<cuda::NcclCommunicator>(rank, size, gpu, options, std::move(host), made);
  nccl.check(nccl.ncclCommFinalize(made), "join the group", made);
  cuda::waitUntilReady(made, options.timeout, "joins the group");
  nccl.ncclCommDestroy(parent.release());
  return communicator;
}

std::shared_ptr<Communicator> createNcclCommunicator(ncclComm *communicator,
                                                     const GroupOptions &options) {
  if (!communicator)
    fail("expected an NCCL communicator, but got null");
  const cuda::Nccl &nccl = cuda::Nccl::get();
  auto ask = [&](auto *question) {
    int answer = 0;
    nccl.check(question(communicator, &answer), "describe the communicator", communicator);
    return answer;
  };
  return std::make_shared<cuda::NcclCommunicator>(
      ask(nccl.ncclCommUserRank), ask(nccl.ncclCommCount), ask(nccl.ncclCommCuDevice), options,
      nullptr, communicator);
}

} // namespace f8c::runtime
