/// Groups from the caller's own NCCL communicator, which have no MPI to compare the ranks' calls.

#include "runtime/hal/nccl/Nccl.h"
#include "runtime/hal/cuda/Gpu.h"
#include "test/ranks/Net.h"

#include <dlfcn.h>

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

/// Two like layers whose first step is over, so that the host compares no more calls. Their casts
/// and their relu would turn many a wrong weight into a plausible result.
class Pair {
public:
  Pair(const Team &team, const Module &module, const Array &batch, const ShardingOptions &options)
      : x(upload(batch)), y(upload(batch)), dx(upload(batch)),
        context(testDevice(), team.group, options) {
    for (unsigned i = 0; i < 2; ++i) {
      const Array weight = team.shardOf(randomArray({32, 32}, i, 0.2F));
      w.push_back(upload(weight));
      b.push_back(upload(team.shardOf(randomArray({32}, i))));
      dw.push_back(upload(weight));
      layers.emplace_back(context, std::to_string(i), module,
                          std::vector<Parameter>{{"w", w[i], dw[i]}, {"b", b[i]}});
    }
    step();
    step();
    team.group.synchronize();
  }

  void forward() {
    for (int i = 0; i < 2; ++i)
      tapes.at(i) = layers[i].forward({x}, {y});
  }
  void backward(int i) { layers[i].backward(std::move(tapes.at(i)), {x}, {dx}); }
  void step() {
    forward();
    backward(1);
    backward(0);
    context.finishGradients();
    context.endStep();
  }

  static Tensor upload(const Array &array) { return toDevice(testDevice(), DType::BF16, array); }

  const Tensor x, y, dx, flag{testDevice(), DType::F32, {}};
  std::vector<Tensor> w, b, dw;
  Context context;
  std::vector<Layer> layers;
  std::array<Tape, 2> tapes;
};

const auto allNan = testing::Each(testing::IsNan());

/// The host may or may not have heard of a failure by the time of these calls.
void ignoringErrors(const std::function<void()> &calls) try {
  calls();
} catch (const Error &) { // NOLINT(bugprone-empty-catch)
}

TEST_F(FromNccl, SwappedGradientsOfALaterStepBecomeNanAndAnError) {
  const Module module = compileOnAll(reluText(32, "delayed"));
  onThreeRanks(2min, [&](const Team &team) {
    // Backward then gathers nothing, and the two reductions have one size.
    Pair pair(team, module, x, {.keepWeights = true});
    const Tensor flagOfNorm(testDevice(), DType::F32, {}), norm(testDevice(), DType::F32, {});
    pair.context.findOverflow(flagOfNorm, {.norm = norm});
    pair.forward();
    const int first = team.rank == 2 ? 0 : 1;
    pair.backward(first);
    bool isEnqueued = false;
    ignoringErrors([&] {
      pair.backward(1 - first);
      pair.context.finishGradients();
      pair.context.findOverflow(pair.flag);
      pair.context.findOverflow(flagOfNorm, {.norm = norm});
      isEnqueued = true;
    });
    if (isEnqueued) {
      EXPECT_THAT(pair.flag.read(), testing::ElementsAre(1));
      EXPECT_THAT(flagOfNorm.read(), testing::ElementsAre(1));
      EXPECT_THAT(norm.read(), allNan);
      EXPECT_THAT(pair.dw[1 - first].read(), allNan);
    }
    const auto isNamed = failsWith(fmt::format(
        "rank {} makes another call as this one reduces the gradient of 'w' in layer '{}'",
        team.rank == 2 ? 1 : 2, first));
    EXPECT_THAT([&] { team.group.synchronize(); }, isNamed);
    EXPECT_THAT(pair.dw[first].read(), allNan);
    EXPECT_THAT([&] { pair.context.finishGradients(); }, isNamed);
    EXPECT_THAT([&] { stateOf(pair.context); }, isNamed);
  });
}

TEST_F(FromNccl, SwappedWeightsOfALaterStepGiveNan) {
  const Module module = compileOnAll(reluText(32, "delayed"));
  onThreeRanks(2min, [&](const Team &team) {
    Pair pair(team, module, x, {});
    bool isEnqueued = false;
    ignoringErrors([&] {
      pair.layers[team.rank == 0 ? 1 : 0].infer({pair.x}, {pair.y});
      isEnqueued = true;
    });
    if (isEnqueued) {
      EXPECT_THAT(pair.y.read(), allNan);
    }
    EXPECT_THAT([&] { team.group.synchronize(); }, failsWith("the ranks disagree"));
  });
}

TEST_F(FromNccl, ARankThatComparesOnTheHostMeetsOnesThatDoNot) {
  const Module module = compileOnAll(reluText(32, "delayed"));
  onThreeRanks(2min, [&](const Team &team) {
    Pair pair(team, module, x, {});
    auto differ = [&] {
      if (team.rank == 1)
        pair.layers[0].setCheckpoint(Checkpoint::Full);
      pair.step();
      team.group.synchronize();
    };
    EXPECT_THAT(differ, failsWith("makes another call as this one"));
  });
}

TEST_F(FromNccl, ASteadyStepNeverWaitsForTheGpu) {
  const auto countCalls = reinterpret_cast<int (*)(const char *)>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "fakeCudaCalls"));
  if (!countCalls)
    GTEST_SKIP() << "it needs the stand-ins";
  const Module module = compileOnAll(reluText(32, "delayed"));
  onThreeRanks(2min, [&](const Team &team) {
    Pair pair(team, module, x, {});
    auto waits = [&] {
      return countCalls("cuStreamSynchronize") + countCalls("cuCtxSynchronize") +
             countCalls("cuEventSynchronize") + countCalls("cuMemcpyDtoHAsync_v2");
    };
    const int before = waits();
    pair.step();
    EXPECT_EQ(waits(), before);
    EXPECT_GT(before, 0);
  });
}

// With one rank missing, no call of the others can fail before the timeout.
TEST_F(FromNccl, AfterATimeoutEveryValueIsNan) {
  const Module module = compileOnAll(reluText(32, "delayed"));
  onThreeRanks(5s, [&](const Team &team) {
    Pair pair(team, module, x, {});
    if (team.rank != 1) {
      const Tensor rebuilt = Pair::upload(x);
      pair.forward();
      pair.layers[1].rebuild(pair.tapes[1], {rebuilt});
      pair.backward(1);
      pair.backward(0);
      pair.context.finishGradients();
      pair.context.findOverflow(pair.flag);
      pair.context.endStep();
      for (const Tensor &value : {pair.y, rebuilt, pair.dx, pair.dw[0], pair.dw[1]})
        EXPECT_THAT(value.read(), allNan);
      EXPECT_THAT(pair.flag.read(), testing::ElementsAre(1));
      // The first to give up names its deadline, and may end the other's wait.
      EXPECT_THAT([&] { pair.forward(); },
                  AnyOf(failsWith("did not follow within 5000 ms as this one shares the amaxes"),
                        failsWith("NCCL failed to finish as this rank shares the amaxes")));
      EXPECT_THAT([&] { team.group.synchronize(); }, failsWith("shares the amaxes"));
      EXPECT_THAT([&] { stateOf(pair.context); }, failsWith("shares the amaxes"));
    }
    waitForAll(team.communicator);
  });
}

TEST_F(FromNccl, RefusesNull) {
  EXPECT_THAT([] { groupOf(nullptr); }, failsWith("expected an NCCL communicator"));
}

} // namespace
} // namespace f8c::test
