/// What the NCCL stand-in computes, and when.

#include "test/fake-cuda/nccl/Counts.h"
#include "test/fake-cuda/tests/Ranks.h"

#include <cmath>
#include <numeric>

namespace f8c::test {
namespace {

using testing::ElementsAre;

/// Several messages' worth, and a part of one.
constexpr std::size_t many = 150001;

std::vector<float> countUp(std::size_t count, std::size_t first) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), static_cast<float>(first));
  return values;
}

TEST_ON_RANKS(Nccl, ItDescribesItself) {
  int version = 0, count = 0, own = -1, device = -1;
  join();
  EXPECT_NCCL(ncclGetVersion(&version));
  EXPECT_NCCL(ncclCommCount(comm, &count));
  EXPECT_NCCL(ncclCommUserRank(comm, &own));
  EXPECT_NCCL(ncclCommCuDevice(comm, &device));
  EXPECT_THAT((std::array{version, count, own, device}), ElementsAre(22809, size, rank, 0));
  EXPECT_STREQ(ncclGetErrorString(ncclInvalidUsage), "invalid usage");
  meet();
  EXPECT_FALSE(std::filesystem::exists(fmt::format("/dev/shm{}", id.internal)));
}

TEST(Nccl, ItsVersionCanBeSet) {
  auto exitWithVersion = [] {
    int version = 0;
    setenv("FAKE_CUDA_NCCL", "21403", 1);
    ncclGetVersion(&version);
    std::_Exit(version == 21403 ? 0 : 1);
  };
  EXPECT_EXIT(exitWithVersion(), testing::ExitedWithCode(0), "");
}

TEST_ON_RANKS(Nccl, AllGatherPutsShardsInRankOrder) {
  join();
  const CUdeviceptr own = upload(countUp(many, rank * many));
  const CUdeviceptr apart = allocate(size * many * 4), inPlace = allocate(size * many * 4);
  const CUdeviceptr shard = inPlace + (rank * many * 4);
  EXPECT_CUDA(cuMemcpyDtoDAsync(shard, own, many * 4, stream));
  EXPECT_NCCL(ncclAllGather(at(own), at(apart), many, ncclFloat32, comm, stream));
  EXPECT_NCCL(ncclAllGather(at(shard), at(inPlace), many * 4, ncclUint8, comm, stream));
  EXPECT_NCCL(ncclAllGather(nullptr, nullptr, 0, ncclUint8, comm, stream));
  EXPECT_EQ(await<float>(apart, size * many), countUp(size * many, 0));
  EXPECT_EQ(await<float>(inPlace, size * many), countUp(size * many, 0));
  EXPECT_EQ(fakeNcclCalls("ncclAllGather"), 3);
  EXPECT_EQ(fakeNcclBytes("ncclAllGather"), many * 8);
  EXPECT_EQ(fakeNcclCalls("ncclAllReduce"), 0);
}

TEST_ON_RANKS(Nccl, SumsCoverEveryElement) {
  join();
  const CUdeviceptr p = upload(countUp(size * many, rank)), shard = p + (rank * many * 4);
  const CUdeviceptr all = allocate(size * many * 4), part = allocate(many * 4);
  EXPECT_NCCL(ncclAllReduce(at(p), at(all), size * many, ncclFloat32, ncclSum, comm, stream));
  EXPECT_NCCL(ncclReduceScatter(at(p), at(part), many, ncclFloat32, ncclSum, comm, stream));
  EXPECT_NCCL(ncclReduceScatter(at(p), at(shard), many, ncclFloat32, ncclSum, comm, stream));
  std::vector<float> sums = countUp(size * many, 0);
  for (float &sum : sums)
    sum = (sum * size) + (size == 2 ? 1 : 3);
  EXPECT_EQ(await<float>(all, size * many), sums);
  const std::vector own(sums.begin() + (rank * many), sums.begin() + ((rank + 1) * many));
  EXPECT_EQ(await<float>(part, many), own);
  EXPECT_EQ(await<float>(shard, many), own);
  EXPECT_EQ(fakeNcclBytes("ncclReduceScatter"), many * 8);
}

TEST_ON_RANKS(Nccl, ASumIsRoundedAtEachHopOfTheRing) {
  join();
  // In bf16 256 + 1 is 256, so the ones count only where they meet before they reach rank 0.
  constexpr std::uint16_t one = 0x3f80, big = 0x4380, bigPlusTwo = 0x4381;
  const CUdeviceptr p = upload(std::vector(size, rank == 0 ? big : one));
  EXPECT_NCCL(ncclReduceScatter(at(p), at(word), 1, ncclBfloat16, ncclSum, comm, stream));
  EXPECT_THAT(await<std::uint16_t>(word), ElementsAre(size == 3 && rank == 0 ? bigPlusTwo : big));
}

TEST_ON_RANKS(Nccl, AMaximumFollowsItsTypeAndDropsNan) {
  join();
  const std::vector<int> values = {isLast ? -1 : 5};
  const CUdeviceptr asSigned = upload(values), asUnsigned = upload(values);
  const CUdeviceptr floats = upload<float>({isLast ? NAN : 2, isLast ? 3 : NAN});
  EXPECT_NCCL(takeMax(asSigned, 1, ncclInt32));
  EXPECT_NCCL(takeMax(asUnsigned));
  EXPECT_NCCL(takeMax(floats, 2, ncclFloat32));
  EXPECT_THAT(await(asSigned), ElementsAre(5));
  EXPECT_THAT(await(asUnsigned), ElementsAre(~0U));
  EXPECT_THAT(await<float>(floats, 2), ElementsAre(2, 3));
}

TEST_ON_RANKS(Nccl, ACollectiveIsPutOffAndWaitsOnlyForItsStream) {
  join();
  const Handle<CUstream> other = newStream();
  EXPECT_CUDA(cuMemsetD32Async(word, 9, 1, other.get()));
  EXPECT_NCCL(takeMax(word));
  meet();
  EXPECT_THAT(download(word), ElementsAre(rank));
  meet();
  EXPECT_THAT(await(word), ElementsAre(size - 1));
}

TEST_ON_RANKS(Nccl, ABlockedHostsStreamRunsAsFarAsAPeerNeeds) {
  const CUdeviceptr p = upload(std::vector<unsigned>(64));
  if (isLast) {
    EXPECT_CUDA(launch(build("__shared__ unsigned s[64]; s[t] = t; __syncthreads();"
                             "p[t] = __shfl_xor_sync(~0u, s[63 - t], 1);"),
                       p, 1, 64, stream));
  }
  join();
  EXPECT_NCCL(takeMax(p, 64));
  EXPECT_CUDA(cuMemsetD32Async(word, 9, 1, stream));
  if (rank == 0) {
    EXPECT_THAT(await(p, 3), ElementsAre(62, 63, 60));
  }
  meet();
  EXPECT_THAT(download(word), ElementsAre(rank == 0 ? 9 : rank));
}

TEST_ON_RANKS(Nccl, RanksMayWaitForCommunicatorsInDifferentWays) {
  join();
  ncclComm_t second = nullptr;
  EXPECT_NCCL(ncclCommSplit(comm, 0, 0, &second, nullptr));
  const Handle<CUstream> other = newStream();
  const CUdeviceptr p = allocate(4);
  for (unsigned step = 0; step < 300; ++step) {
    EXPECT_CUDA(cuMemsetD32Async(word, step + rank, 1, stream));
    EXPECT_CUDA(cuMemsetD32Async(p, step * rank, 1, other.get()));
    EXPECT_NCCL(takeMax(word));
    if (step % 2 == 0)
      order(stream, other.get());
    EXPECT_NCCL(ncclAllReduce(at(p), at(p), 1, ncclUint32, ncclMax, second, other.get()));
    if (const unsigned way = (step + rank) % 3; way == 0)
      EXPECT_CUDA(cuStreamSynchronize(other.get()));
    else if (way == 1)
      while (cuStreamQuery(stream) == CUDA_ERROR_NOT_READY)
        sched_yield();
    EXPECT_CUDA(cuCtxSynchronize());
    ASSERT_THAT(download(word), ElementsAre(step + size - 1));
    ASSERT_THAT(download(p), ElementsAre(step * (size - 1)));
  }
}

TEST_ON_RANKS(Nccl, ASplitGroupsByColorAndOrdersByKey) {
  join();
  ncclComm_t half = nullptr, most = nullptr;
  EXPECT_NCCL(ncclCommSplit(comm, rank % 2, -rank, &half, nullptr));
  EXPECT_NCCL(ncclCommSplit(comm, isLast ? NCCL_SPLIT_NOCOLOR : 7, 0, &most, nullptr));
  EXPECT_EQ(most == nullptr, isLast);
  EXPECT_NCCL(ncclCommDestroy(comm));
  const CUdeviceptr p = upload({9, 9});
  EXPECT_NCCL(ncclAllGather(at(word), at(p), 1, ncclUint32, half, stream));
  const bool isPair = size == 3 && rank != 1;
  EXPECT_THAT(await(p, 2), ElementsAre(isPair ? 2 : rank, isPair ? 0 : 9));
}

TEST_ON_RANKS(Nccl, AGroupStartsAtItsOutermostEnd) {
  join();
  EXPECT_NCCL(ncclGroupStart());
  EXPECT_NCCL(ncclGroupStart());
  EXPECT_NCCL(takeMax(word));
  EXPECT_NCCL(ncclGroupEnd());
  EXPECT_THAT(await(word), ElementsAre(rank));
  EXPECT_NCCL(ncclGroupEnd());
  EXPECT_THAT(await(word), ElementsAre(size - 1));
}

TEST_ON_RANKS(Nccl, DestroyingFinishesWhatWasIssued) {
  join();
  EXPECT_NCCL(takeMax(word));
  EXPECT_NCCL(ncclCommDestroy(comm));
  EXPECT_THAT(download(word), ElementsAre(size - 1));
}

TEST_ON_RANKS(Nccl, EveryCallOfANonBlockingCommunicatorMustBePolled) {
  auto expectPolling = [&](ncclResult_t result) {
    EXPECT_EQ(result, ncclInProgress);
    expectError(takeMax(word), ncclInvalidArgument, "in progress");
    expectError(ncclCommDestroy(comm), ncclInvalidArgument, "in progress");
    EXPECT_EQ(state(), ncclInProgress);
    EXPECT_NCCL(settle());
  };
  if (!isLast) {
    EXPECT_EQ(startJoining(), ncclInProgress);
    for (int poll = 0; poll < 5; ++poll)
      EXPECT_EQ(state(), ncclInProgress);
  }
  meet();
  if (isLast)
    expectPolling(startJoining());
  EXPECT_NCCL(settle());

  ncclComm_t child = nullptr;
  const ncclResult_t splitting = ncclCommSplit(comm, 0, 0, &child, nullptr);
  EXPECT_EQ(child, nullptr);
  expectPolling(splitting);
  comm = child;

  const ncclResult_t launching = takeMax(word);
  EXPECT_THAT(await(word), ElementsAre(rank));
  expectPolling(launching);
  EXPECT_THAT(await(word), ElementsAre(size - 1));

  const CUdeviceptr p = upload<int>({rank});
  EXPECT_NCCL(ncclGroupStart());
  EXPECT_NCCL(takeMax(word));
  EXPECT_NCCL(takeMax(p));
  expectPolling(ncclGroupEnd());
  expectPolling(ncclCommFinalize(comm));
  EXPECT_THAT(download(p), ElementsAre(size - 1));
  EXPECT_NCCL(ncclCommDestroy(comm));
}

} // namespace
} // namespace f8c::test
