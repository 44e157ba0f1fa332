/// What a step sends, when, and what it holds meanwhile.

#include "lib/support/Internal.h"
#include "runtime/report/DryRun.h"
#include "test/ranks/Net.h"
#include "test/support/DeviceWork.h"

namespace f8c::test {
namespace {

class Cost : public testing::Test {
protected:
  static constexpr long width = 128, elements = width * width;

  static std::string textOf(const std::string &recipe) { return reluText(width, recipe); }
  /// Of a step after the first.
  Traffic trafficOf(Net &net) const {
    net.step(x, dy);
    const Traffic before = Traffic::now();
    net.step(x, dy);
    return Traffic::now() - before;
  }

  const Array x = randomArray({4, 1, width}, 0), dy = randomArray({4, 1, width}, 1);
  const Module float8 = compileOnAll(textOf("tensorwise")), wide = compileOnAll(textOf("none"));
};

TEST_F(Cost, Float8GathersHalfTheBytesOfBF16) {
  onRanks({2, 4}, [&](const Team &team) {
    Net narrow(&team, float8, {.depth = 3}), plain(&team, wide, {.depth = 3});
    const Traffic got = trafficOf(narrow), baseline = trafficOf(plain);
    // Forward and backward each gather the weight, and forward the bias.
    const long biases = 3 * width * 2 / team.size;
    EXPECT_EQ(baseline.gatheredBytes - biases, elements * 2 * 2 * 3 / team.size);
    EXPECT_EQ(got.gatheredBytes - biases, (baseline.gatheredBytes - biases) / 2);
    EXPECT_EQ(got.allReduces, 1);
    EXPECT_EQ(baseline.allReduces, 0);
    EXPECT_EQ(got.reducedBytes, (elements + width) * 4 * 3 / team.size);
  });
}

TEST_F(Cost, OptionsHalveTheGathersAndTheReduction) {
  onRanks({2}, [&](const Team &team) {
    Net net(&team, float8, {.sharding = {.reduceType = DType::BF16, .keepWeights = true}});
    EXPECT_EQ(trafficOf(net).reducedBytes, (elements + width) * 2);
    const Traffic before = Traffic::now();
    for (const bool accumulate : {false, true}) {
      net.forward(x);
      net.backward(dy, {.accumulate = accumulate});
    }
    net.endStep();
    EXPECT_EQ((Traffic::now() - before).gatheredBytes, elements + (width * 2));
    EXPECT_EQ((Traffic::now() - before).allReduces, 1);
  });
}

TEST_F(Cost, ARecomputedGemmGathersNoSecondLayout) {
  onRanks({2}, [&](const Team &team) {
    Net plain(&team, float8), redoing(&team, float8, {.memory = {Checkpoint::Full}});
    // Backward now needs the biases too.
    EXPECT_EQ(trafficOf(redoing).gatheredBytes, trafficOf(plain).gatheredBytes + (width * 2));
  });
}

TEST_F(Cost, TheNextGatherStartsBeforeThisLayersWork) {
  onRanks({2}, [&](const Team &team) {
    Net net(&team, float8, {.depth = 3});
    net.step(x, dy);
    const Traffic before = Traffic::now();
    std::vector<long> gathers;
    net.counts->onGemm = [&](const auto &...) {
      gathers.push_back((Traffic::now() - before).gathers);
    };
    net.step(x, dy);
    // Forward takes two all-gathers and one GEMM, and backward one and two.
    EXPECT_THAT(gathers, testing::ElementsAre(4, 6, 7, 8, 8, 9, 9, 9, 9));
    const int allocations = net.counts->allocations;
    net.step(x, dy);
    EXPECT_EQ(net.counts->allocations, allocations);
  });
}

TEST_F(Cost, NoGatheredWeightIsHeldForBackward) {
  // This recipe's weights are gathered wide, so that it is the layer that casts them.
  const Module castsWhole =
      compileOnAll(textOf("tensorwise, gemm_output = <high_precision = true>"));
  onRanks({2}, [&](const Team &team) {
    auto afterForward = [&](const Team *ranks, const Module &module, int depth) {
      Net net(ranks, module, {.depth = depth});
      net.forward(x);
      return static_cast<long>(net.counts->bytes);
    };
    for (const Module &module : {float8, castsWhole}) {
      // What each layer adds is its tape.
      EXPECT_LT((afterForward(&team, module, 8) - afterForward(&team, module, 2)) / 6,
                elements / 4);
      EXPECT_GE((afterForward(nullptr, module, 8) - afterForward(nullptr, module, 2)) / 6,
                elements);
    }
  });
}

TEST_F(Cost, MemoryFallsWithTheRanksBesideTwoLayersInFlight) {
  onRanks({1, 2, 4}, [&](const Team &team) {
    Net net(&team, float8, {.depth = 8}), plain(&team, wide, {.depth = 8}),
        single(nullptr, wide, {.depth = 8}), whole(nullptr, float8, {.depth = 8});
    for (Net *each : {&net, &plain, &single, &whole})
      trafficOf(*each);
    EXPECT_EQ(net.ownBytes() * team.size, single.ownBytes());
    // Two layers' bf16 weights and f32 gradients, with those gradients' shards and one of weights.
    EXPECT_LE(plain.counts->peakBytes - single.counts->peakBytes,
              (elements + width) * (12 + (10.0 / team.size)) + 4096);

    // Float8 has three bytes an element in place of four, and not the transpose that each of the 8
    // layers keeps on one device.
    EXPECT_LE(net.counts->peakBytes - whole.counts->peakBytes + (8 * elements),
              ((elements + width) * (11 + (11.0 / team.size))) + 4096);
    if (team.rank == 0)
      fmt::print(
          "8 layers on {} ranks: {} bytes of shards; f8c's peak is {} in float8 and {} in bf16\n",
          team.size, net.ownBytes(), net.counts->peakBytes, plain.counts->peakBytes);
  });
}

// On 3 ranks the shards cut blocks, so there are builtins before and after the all-gathers.
TEST_F(Cost, ExplainListsTheWorkThatReachesTheDevice) {
  for (const char *recipe : {"tensorwise", "delayed", "rowwise", "blockwise", "none"}) {
    const Module module = compileOnAll(textOf(recipe));
    onRanks({3}, [&](const Team &team) {
      for (const Net::Options &options :
           {Net::Options{.depth = 1},
            {.depth = 1, .sharding = {.reduceType = DType::BF16, .keepWeights = true}},
            {.depth = 1, .memory = {.checkpoint = Checkpoint::Full}}}) {
        Net net(&team, module, options);
        auto step = [&] {
          net.forward(x);
          net.backward(dy);
          net.endStep();
        };
        step();
        const Traffic before = Traffic::now();
        const int gemmsBefore = net.counts->gemms;
        DeviceWork reached = testsAGpu() ? workReachingStandIns(step) : (step(), DeviceWork());
        const Traffic sent = Traffic::now() - before;
        reached.insert({{"gemm", net.counts->gemms - gemmsBefore},
                        {"all_gather", sent.gathers},
                        {"reduce_scatter", sent.reductions},
                        {"all_reduce", sent.allReduces}});

        DeviceWork explained = workExplained(
            module, testDevice(), {4, 1},
            {.memory = options.memory, .ranks = team.size, .sharding = options.sharding});
        // `explain` is for the first rank. The others differ only in how they pad their shards.
        for (const auto &[kind, count] : reached)
          EXPECT_TRUE(count == explained[kind] || (team.rank != 0 && kind == "kernel"))
              << recipe << ": " << count << " of " << kind << ", but explained " << explained[kind];
      }
    });
  }
}

TEST_F(Cost, ExplainKnowsThePeak) {
  onRanks({3}, [&](const Team &team) {
    for (const Checkpoint policy : {Checkpoint::None, Checkpoint::Full}) {
      Net net(&team, float8, {.depth = 1, .memory = {policy}});
      net.forward(x);
      net.backward(dy);
      net.endStep();
      runtime::ShardedPlan plan(artifactOf(float8).targets.front().plan, team.rank, team.size, {});
      EXPECT_EQ(net.counts->peakBytes, runtime::DryRun(plan, {4, 1}, {policy}).choose().bytes);
    }
  });
}

} // namespace
} // namespace f8c::test
