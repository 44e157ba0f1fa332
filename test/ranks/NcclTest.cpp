/// Groups from the caller's own NCCL communicator, which have no MPI to compare the ranks' calls.

#include "runtime/cuda/Nccl.h"
#include "runtime/cuda/Gpu.h"
#include "test/ranks/Net.h"

namespace f8c::test {
namespace {

using namespace std::chrono_literals;

class FromNccl : public testing::Test {
protected:
  void SetUp() override {
    if (!testsAGpu())
      GTEST_SKIP() << "it needs a GPU";
  }

  static void onThreeRanks(std::chrono::milliseconds timeout,
                           const std::function<void(const Team &)> &body) {
    onColors(worldRank() < 3 ? 0 : -1, [&](MPI_Comm all) {
      const runtime::cuda::Nccl &nccl = runtime::cuda::Nccl::get();
      const runtime::cuda::Gpu gpu(0);
      ncclUniqueId id{};
      nccl.check(nccl.ncclGetUniqueId(&id), "start");
      MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, all);
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      ncclComm_t own = nullptr;
      {
        const runtime::cuda::Gpu::Scope scope = gpu.enter();
        nccl.check(nccl.ncclCommInitRankConfig(&own, 3, id, worldRank(), &config), "start");
      }
      body(Team(all, groupOf(own, {timeout})));
      waitForAll(all);
      EXPECT_EQ(nccl.ncclCommDestroy(own), ncclSuccess) << "it is still the caller's";
    });
  }

  const Array x = randomArray({4, 2, 32}, 0);
};

TEST_F(FromNccl, TrainsAsAGroupFromMpiDoes) {
  const Module module = compileOnAll(reluText(32, "delayed"));
  onThreeRanks(2min, [&](const Team &team) {
    const Team other(team.communicator);
    Net net(&team, module), reference(&other, module);
    for (int step = 0; step < 2; ++step) {
      const Values y = net.step(x, x, 0.01F);
      EXPECT_TRUE(sameBits(y, reference.step(x, x, 0.01F)));
    }
    EXPECT_THAT([&] { Net(&team, module, {.depth = team.rank == 2 ? 1 : 2}).forward(x); },
                failsWith("rank 2 starts to run 1 layers, but rank 0 makes a layer '1'"));
  });
}

TEST_F(FromNccl, TheOrderOfTheFirstStepIsCompared) {
  const Module module = compileOnAll(reluText(32, "delayed"));
  onThreeRanks(2min, [&](const Team &team) {
    Net net(&team, module);
    const Tensor in = toDevice(testDevice(), DType::BF16, x),
                 out(testDevice(), DType::BF16, x.shape);
    EXPECT_THAT([&] { net.layers[team.rank == 2 ? 1 : 0].infer({in}, {out}); },
                failsWith("rank 2 gathers the weights of layer '1'"));
  });
}

TEST_F(FromNccl, TheWatchdogEndsAWaitForARankThatNeverComes) {
  const Module module = compileOnAll(reluText(32, "delayed"));
  onThreeRanks(5s, [&](const Team &team) {
    Net net(&team, module);
    net.step(x, x);
    if (team.rank != 1) {
      // The first to give up names its deadline, and may end the other's wait.
      EXPECT_THAT([&] { net.step(x, x); },
                  AnyOf(failsWith("did not follow within 5000 ms as this one shares the amaxes"),
                        failsWith("NCCL failed to finish as this rank shares the amaxes")));
      EXPECT_THAT([&] { team.group.synchronize(); }, failsWith("shares the amaxes"));
      EXPECT_THAT([&] { stateOf(net.context); }, failsWith("shares the amaxes"));
    }
    waitForAll(team.communicator);
  });
}

TEST_F(FromNccl, RefusesNull) {
  EXPECT_THAT([] { groupOf(nullptr); }, failsWith("expected an NCCL communicator"));
}

} // namespace
} // namespace f8c::test
