/// How f8c's NCCL communicator keeps its timeouts.

#include "runtime/hal/nccl/NcclComm.h"
#include "test/support/CudaCaller.h"
#include "test/support/Model.h"

namespace f8c::test {
namespace {

using namespace std::chrono_literals;
using runtime::cuda::NcclComm;

class Communicators : public CudaCaller {
protected:
  void SetUp() override { SKIP_UNLESS_STAND_IN(); }

  static const runtime::cuda::Nccl &nccl() { return runtime::cuda::Nccl::get(); }

  /// Every rank of a non-blocking communicator, all in this process.
  static std::vector<Handle<ncclComm_t>> joinAll(int size) {
    ncclUniqueId id{};
    nccl().check(nccl().ncclGetUniqueId(&id), "start");
    std::vector<Handle<ncclComm_t>> ranks;
    for (int rank = 0; rank < size; ++rank) {
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.blocking = 0;
      ncclComm_t made = nullptr;
      nccl().check(nccl().ncclCommInitRankConfig(&made, size, id, rank, &config), "start");
      ranks.emplace_back(made, nccl().ncclCommAbort);
    }
    waitForAll(ranks);
    return ranks;
  }

  static void waitForAll(const std::vector<Handle<ncclComm_t>> &ranks) {
    std::vector<std::jthread> threads;
    threads.reserve(ranks.size());
    for (const Handle<ncclComm_t> &rank : ranks)
      threads.emplace_back([&] { runtime::cuda::waitUntilReady(rank.get(), 1min, "waits"); });
  }

  const runtime::cuda::Gpu gpu{0};
  runtime::cuda::CollectiveGuard guard{gpu, 0, 1, nullptr};
};

TEST_F(Communicators, CollectivesStartNoThreadInsideNccl) {
  const auto parents = joinAll(1);
  auto *countLaunches = nccl().library.get<long()>("fakeNcclAsynchronousLaunches");
  const Handle<CUstream> stream = newStream();
  const Handle<void *> word = gpu.allocate(4);
  auto reduce = [&](ncclComm_t all) {
    return nccl().ncclAllReduce(word.get(), word.get(), 1, ncclInt32, ncclMax, all, stream.get());
  };
  const long before = countLaunches();
  EXPECT_EQ(reduce(parents[0].get()), ncclInProgress);
  waitForAll(parents);
  EXPECT_EQ(countLaunches(), before + 1);

  NcclComm communicator(gpu, 1min, parents[0].get(), guard);
  communicator.run(reduce, "reduces");
  EXPECT_CUDA(cuStreamSynchronize(stream.get()));
  EXPECT_EQ(countLaunches(), before + 1);
}

// NCCL connects ranks inside their first collective, and waits there until it is aborted.
TEST_F(Communicators, TheWatchdogEndsACallThatIsStuckInsideNccl) {
  const auto parents = joinAll(1);
  NcclComm communicator(gpu, 1s, parents[0].get(), guard);
  auto waitForAbort = [](ncclComm_t all) {
    ncclResult_t state = ncclSuccess;
    while (nccl().ncclCommGetAsyncError(all, &state) == ncclSuccess && state == ncclSuccess)
      std::this_thread::sleep_for(1ms);
    return ncclInternalError;
  };
  const auto timesOut = failsWith("did not follow within 1000 ms as this one connects");
  EXPECT_THAT([&] { communicator.run(waitForAbort, "connects"); }, timesOut);
  EXPECT_THAT([&] { communicator.check(); }, timesOut);
}

TEST_F(Communicators, ASplitThatEndsAfterItsTimeoutWritesToNoFreedMemory) {
  const auto parents = joinAll(2);
  alignas(NcclComm) std::array<char, sizeof(NcclComm)> memory{};
  EXPECT_THAT([&] { new (memory.data()) NcclComm(gpu, 20ms, parents[0].get(), guard); },
              failsWith("did not follow within 20 ms as this one joins the group"));
  memory.fill('x');

  ncclComm_t late = nullptr;
  EXPECT_EQ(nccl().ncclCommSplit(parents[1].get(), 0, 0, &late, nullptr), ncclInProgress);
  waitForAll(parents);
  ASSERT_NE(late, nullptr);
  nccl().ncclCommAbort(late);
  EXPECT_THAT(memory, testing::Each('x'));
}

} // namespace
} // namespace f8c::test
