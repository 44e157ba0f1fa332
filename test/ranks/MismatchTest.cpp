/// Ranks that differ get an error, and never hang.

#include "test/ranks/Net.h"

namespace f8c::test {
namespace {

using namespace std::chrono_literals;

class Mismatch : public testing::Test {
protected:
  const Module module = compileOnAll(reluText(32, "delayed"));
  const Array x = randomArray({4, 2, 32}, 0);
};

TEST_F(Mismatch, OneGroupMayWorkWhileAnotherDoesNot) {
  onColors(worldRank() < 4 ? worldRank() % 2 : -1, [&](MPI_Comm communicator) {
    const Team team(communicator);
    Net net(&team, module), single(nullptr, module);
    if (worldRank() % 2 == 0)
      return;
    EXPECT_TRUE(sameBits(net.forward(x), single.forward(x)));
    EXPECT_TRUE(sameBits(net.backward(x), single.backward(x)));
    net.endStep();
  });
}

TEST_F(Mismatch, AnotherModelIsNamed) {
  const Module larger = compileOnAll(reluText(128, "tensorwise")),
               otherRecipe = compileOnAll(reluText(32, "tensorwise, weight = <scaling = delayed>"));
  onRanks({3}, [&](const Team &team) {
    auto withOdd = [&](int odd, const Module &other) {
      return [&, odd] { Net(&team, team.rank == odd ? other : module); };
    };
    EXPECT_THAT(withOdd(2, larger), failsWith("rank 2 has a bf16 [128, 128] parameter 'w'"));
    EXPECT_THAT(withOdd(0, otherRecipe), failsWith("rank 0 has ops and recipes with the checksum"));
    // The group is still good.
    Net(&team, module).step(x, x);
  });
}

TEST_F(Mismatch, OtherOptionsAndLayersAreNamed) {
  onRanks({3}, [&](const Team &team) {
    auto stepWith = [&](const Net::Options &odd) {
      return [&, odd] { Net(&team, module, team.rank == 1 ? odd : Net::Options()).step(x, x); };
    };
    EXPECT_THAT(
        stepWith({.sharding = {Reduction::Sum}}),
        failsWith(
            "rank 1 reduces gradients as a sum in f32, but rank 0 reduces gradients as a mean"));
    EXPECT_THAT(stepWith({.sharding = {.reduceType = DType::F16}}),
                failsWith("rank 1 failed: expected ShardingOptions::reduceType"));
    EXPECT_THAT(stepWith({.depth = 3}),
                failsWith("rank 1 makes a layer '2', but rank 0 starts to run 2 layers"));
    EXPECT_THAT(stepWith({.memory = {Checkpoint::Full}}),
                failsWith("rank 1 has a layer '0' with the checkpoint policy full"));
  });
}

TEST_F(Mismatch, AWrongShardIsNamedOnEveryRank) {
  onRanks({3}, [&](const Team &team) {
    const Device device = testDevice();
    Context context(device, team.group);
    const Tensor w(device, DType::BF16, {11, 32}),
        b(device, DType::BF16, team.group.shardOf({32}).shape);
    EXPECT_THAT(
        ([&] { Layer(context, "a", module, {{"w", w}, {"b", b}}); }),
        failsWith("rank 2 failed: layer 'a': expected parameter 'w' to have shape [10, 32]"));
  });
}

TEST_F(Mismatch, CallsInAnotherOrderAreNamed) {
  onRanks({3}, [&](const Team &team) {
    Net net(&team, module);
    const Tensor in = toDevice(testDevice(), DType::BF16, x),
                 out(testDevice(), DType::BF16, x.shape);
    EXPECT_THAT([&] { net.layers[team.rank == 2 ? 1 : 0].infer({in}, {out}); },
                failsWith("rank 2 gathers the weights of layer '1' for forward, but rank 0 gathers "
                          "the weights of layer '0'"));
  });
}

TEST_F(Mismatch, OtherScalingStateIsNamed) {
  onRanks({3}, [&](const Team &team) {
    Net net(&team, module);
    const std::filesystem::path empty = scratchFolder() / "empty",
                                trained = scratchFolder() / "trained";
    net.context.saveState(empty, {net.stream});
    net.step(x, x);
    net.context.saveState(trained, {net.stream});
    const Arrays before = stateOf(net.context, net.stream);
    EXPECT_THAT([&] { net.context.loadState(team.rank == 1 ? trained : empty); },
                failsWith("rank 1 loads a history '0/w.grad_output' with the checksum"));
    EXPECT_THAT([&] { net.context.loadState(team.rank == 2 ? "missing" : empty); },
                failsWith("rank 2 failed: cannot"));
    EXPECT_TRUE(sameBits(stateOf(net.context, net.stream), before));
  });
}

TEST_F(Mismatch, ARankThatNeverComesIsNamed) {
  onColors(worldRank() < 3 ? 0 : -1, [&](MPI_Comm communicator) {
    waitForAll(communicator);
    const Team team(communicator, {5s});
    Net net(&team, module);
    for (int attempt = 0; attempt < 2 && team.rank != 1; ++attempt)
      EXPECT_THAT([&] { net.forward(x); },
                  failsWith("rank 1 did not make the same call within 5000 ms"));
    if (team.rank != 1 && !testsAGpu()) {
      EXPECT_THAT([&] { net.context.finishGradients(); }, failsWith("rank 1 did not"));
    }
    waitForAll(communicator);
  });
}

TEST_F(Mismatch, MisuseIsRefusedAndChangesNothing) {
  onRanks({2}, [&](const Team &team) {
    Net net(&team, module, {.depth = 1}), reference(&team, module, {.depth = 1});
    reference.step(x, x);
    EXPECT_THAT([&] { net.context.startReport(); }, failsWith("make the report on one device"));
    net.forward(team.shardOf(x));
    EXPECT_THAT([&] { net.backward(team.shardOf(x), {.reduce = false}); },
                failsWith("only with ShardingOptions::wholeGradients"));
    net.backward(team.shardOf(x));
    EXPECT_THAT([&] { net.context.endStep({net.stream}); }, failsWith("call finishGradients"));
    net.endStep();
    EXPECT_TRUE(sameBits(net.gradients(), reference.gradients()));
    EXPECT_THAT([&] { Team(team.communicator, {0s}); }, failsWith("GroupOptions::timeout"));
  });
}

} // namespace
} // namespace f8c::test
