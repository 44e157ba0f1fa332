/// What the NCCL stand-in refuses, and how it fails where NCCL would hang.

#include "test/fake-cuda/driver/Calls.h"
#include "test/fake-cuda/tests/Ranks.h"

#include <thread>

namespace f8c::test {
namespace {

using testing::ElementsAre;

/// What a collective that fails leaves in each word of its result.
constexpr unsigned garbage = 0x3c3c3c3c;

TEST_ON_RANKS(NcclFailure, BadArgumentsAreRefusedAndHarmNothing) {
  join();
  const CUdeviceptr p = allocate(64);
  auto expectInvalid = [&](ncclResult_t result, const char *pattern) {
    expectError(result, ncclInvalidArgument, pattern);
  };
  auto gather = [&](const void *from, CUdeviceptr to) {
    return ncclAllGather(from, at(to), 2, ncclUint32, comm, stream);
  };
  auto sum = [&](CUdeviceptr from, CUdeviceptr to, ncclDataType_t type) {
    return ncclReduceScatter(at(from), at(to), 2, type, ncclSum, comm, stream);
  };
  expectInvalid(gather(&p, p), "send buffer.* not within one allocation");
  expectInvalid(gather(at(p), p + 56), "receive buffer.* not within one allocation");
  expectInvalid(sum(p + 56, p, ncclFloat32), "send buffer.* not within one allocation");
  expectInvalid(takeMax(p + 2), "not aligned");
  expectInvalid(gather(at(p + (isLast ? 0 : (rank + 1) * 8)), p), "overlap");
  expectInvalid(sum(p, p + 4, ncclFloat32), "overlap");
  expectInvalid(ncclAllReduce(at(p), at(p + 4), 2, ncclInt32, ncclMax, comm, stream), "overlap");
  expectInvalid(sum(p, p + 32, ncclFloat8e4m3), "not modelled");
  expectInvalid(takeMax(p, 1, ncclNumTypes), "unknown");
  expectInvalid(takeMax(p, SIZE_MAX / 2), "too many");
  capture(stream, [&] { expectError(takeMax(p), ncclInvalidUsage, "capture"); });
  expectError(ncclGroupEnd(), ncclInvalidUsage, "no group");

  EXPECT_NCCL(ncclGroupStart());
  EXPECT_NCCL(takeMax(word));
  expectInvalid(takeMax(word, 2), "not within");
  EXPECT_EQ(ncclGroupEnd(), ncclInvalidArgument);
  EXPECT_THAT(await(word), ElementsAre(rank));

  EXPECT_NCCL(takeMax(word));
  EXPECT_THAT(await(word), ElementsAre(size - 1));
  EXPECT_NCCL(ncclCommFinalize(comm));
  expectInvalid(takeMax(word), "finalized");
  EXPECT_NCCL(ncclCommDestroy(comm));
  expectInvalid(takeMax(word), "destroyed");
}

TEST_ON_RANKS(NcclFailure, SoAreBadWaysToJoin) {
  ncclConfig_t blank = {};
  ncclComm_t twin = nullptr;
  expectError(ncclCommInitRank(&comm, size, id, size), ncclInvalidArgument, "no rank");
  expectError(ncclCommInitRank(&comm, size, {}, rank), ncclInvalidArgument, "ncclGetUniqueId");
  expectError(ncclCommInitRankConfig(&comm, size, id, rank, &blank), ncclInvalidArgument, "config");
  EXPECT_CUDA(cuCtxSetCurrent(nullptr));
  expectError(ncclCommInitRank(&comm, size, id, rank), ncclUnhandledCudaError, "no context");
  EXPECT_CUDA(cuCtxSetCurrent(primary));
  if (!isLast) {
    EXPECT_EQ(startJoining(), ncclInProgress);
    expectError(ncclCommInitRank(&twin, size, id, rank), ncclInvalidUsage, "joined twice");
  }
  meet();
  expectError(isLast ? ncclCommInitRank(&comm, size + 1, id, rank) : settle(), ncclInvalidUsage,
              "expects . ranks, but");
}

TEST_ON_RANKS(NcclFailure, RanksThatDisagreeAllFailAndCudaGoesOn) {
  join();
  ncclComm_t world = comm;
  const CUdeviceptr p = allocate(64);
  const std::pair<const char *, std::function<ncclResult_t()>> oddOnes[] = {
      {"ncclAllGather", [&] { return ncclAllGather(at(word), at(p), 1, ncclFloat, comm, stream); }},
      {"ncclAllReduce.2", [&] { return takeMax(p, 2, ncclFloat); }},
      {"ncclInt32", [&] { return takeMax(p, 1, ncclInt32); }},
      {"ncclSum",
       [&] { return ncclAllReduce(at(p), at(p), 1, ncclFloat, ncclSum, comm, stream); }}};
  for (const auto &[name, issue] : oddOnes) {
    EXPECT_NCCL(ncclCommSplit(world, 0, 0, &comm, nullptr));
    EXPECT_NCCL(isLast ? issue() : takeMax(word, 1, ncclFloat));
    testing::internal::CaptureStderr();
    meet();
    EXPECT_THAT(await(isLast ? p : word), ElementsAre(garbage));
    meet();
    EXPECT_THAT(testing::internal::GetCapturedStderr(),
                testing::HasSubstr(fmt::format("fake-cuda: NCCL rank {} of {}: ", rank, size)));
    const std::string reason = fmt::format("rank {} issued [^ ]* ?[^ ]* ?{}", size - 1, name);
    expectError(state(), ncclInvalidUsage, reason);
    expectError(takeMax(word), ncclInvalidUsage, reason);
    EXPECT_NCCL(ncclCommAbort(comm));
  }
}

TEST_ON_RANKS(NcclFailure, APeerThatHasGoneIsNamed) {
  join();
  std::array<ncclComm_t, 4> comms = {comm};
  for (int i = 1; i < 4; ++i)
    EXPECT_NCCL(ncclCommSplit(comm, 0, 0, &comms[i], nullptr));
  meet();
  if (isLast) {
    EXPECT_NCCL(ncclCommAbort(comms[0]));
    EXPECT_NCCL(ncclCommDestroy(comms[1]));
    exitNow();
  }
  for (int i = 0; const char *how : {"aborted", "destroyed", "ended"}) {
    comm = comms[i++];
    EXPECT_NCCL(takeMax(word));
    EXPECT_THAT(await(word), ElementsAre(garbage));
    expectError(state(), ncclRemoteError, fmt::format("rank {} has {}", size - 1, how));
  }
  comm = comms[3];
  expectError(ncclCommSplit(comm, 0, 0, comms.data(), nullptr), ncclRemoteError, "has ended");
}

TEST_ON_RANKS_WITHIN(0.1, NcclFailure, PatienceWithAPeerThatDoesNotJoinEnds) {
  if (!isLast)
    expectError(ncclCommInitRank(&comm, size, id, rank), ncclRemoteError, "has not joined");
}

TEST_ON_RANKS_WITHIN(0.2, NcclFailure, PatienceWithAPeerThatDoesNotIssueEnds) {
  // A rank that finds everyone there has not waited, however slow the others were.
  EXPECT_EQ(startJoining(), ncclInProgress);
  meet();
  EXPECT_NCCL(settle());
  // The last rank comes only after the others have given up.
  if (isLast)
    meet();
  EXPECT_EQ(takeMax(word), ncclInProgress);
  EXPECT_NCCL(settle());
  EXPECT_THAT(await(word), ElementsAre(garbage));
  expectError(state(), ncclRemoteError, "has not (issued|reached).* within");
  if (!isLast)
    meet();
}

TEST_ON_RANKS_WITHIN(0.1, NcclFailure, CommunicatorsInOppositeOrdersOnOneStreamFail) {
  std::array<ncclComm_t, 2> comms;
  EXPECT_EQ(startJoining(), ncclInProgress);
  meet();
  EXPECT_NCCL(settle());
  comms[0] = comm;
  EXPECT_EQ(ncclCommSplit(comm, 0, 0, &comms[1], nullptr), ncclInProgress);
  meet();
  EXPECT_NCCL(settle());
  for (const bool isSecond : {isLast, !isLast}) {
    comm = comms[isSecond];
    EXPECT_EQ(takeMax(word), ncclInProgress);
    EXPECT_NCCL(settle());
  }
  meet();
  EXPECT_CUDA(cuStreamSynchronize(stream));
  // The first rank to give up may free the others, so only some communicator is sure to fail.
  if (state() == ncclSuccess)
    comm = comms[isLast];
  expectError(state(), ncclRemoteError, "has not reached, though it has issued");
}

TEST_ON_RANKS(NcclFailure, MemoryThatIsFreedTooSoonRuinsItsContextAndFailsThePeers) {
  join();
  EXPECT_NCCL(takeMax(word));
  if (isLast) {
    EXPECT_CUDA(cuMemFree(word));
  }
  meet();
  EXPECT_EQ(cuStreamSynchronize(stream), isLast ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS);
  expectError(state(), isLast ? ncclUnhandledCudaError : ncclRemoteError, "ruined");
}

TEST_ON_RANKS(NcclFailure, AWatchdogEndsAWaitByAborting) {
  join();
  if (isLast)
    return meet();
  const Handle<CUevent> event = newEvent();
  EXPECT_NCCL(takeMax(word));
  EXPECT_NCCL(takeMax(word));
  EXPECT_CUDA(cuEventRecord(event.get(), stream));
  std::thread watchdog([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    // Another rank's abort may have come first.
    if (cuEventQuery(event.get()) != CUDA_ERROR_NOT_READY) {
      EXPECT_EQ(state(), ncclRemoteError);
    }
    EXPECT_NCCL(ncclCommAbort(comm));
  });
  EXPECT_THAT(await(word), ElementsAre(garbage));
  watchdog.join();
  EXPECT_CUDA(cuEventSynchronize(event.get()));
  meet();
}

TEST_ON_RANKS(NcclFailure, AWatchdogNeverBlocks) {
  EXPECT_EQ(startJoining(), ncclInProgress);
  EXPECT_NCCL(settle());
  const Handle<CUevent> event = newEvent();
  if (rank == 0) {
    EXPECT_EQ(takeMax(word), ncclInProgress);
    EXPECT_NCCL(settle());
    EXPECT_CUDA(cuEventRecord(event.get(), stream));
    for (int poll = 0; poll < 2; ++poll)
      EXPECT_EQ(cuEventQuery(event.get()), CUDA_ERROR_NOT_READY);
  }
  meet();
  const std::scoped_lock lock(fake::driverMutex());
  std::thread([&] {
    EXPECT_EQ(cuEventQuery(event.get()), CUDA_ERROR_NOT_READY);
    EXPECT_NE(state(), ncclInProgress);
    EXPECT_NCCL(ncclCommAbort(comm));
  }).join();
}

} // namespace
} // namespace f8c::test
