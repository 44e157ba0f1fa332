/// A trainer with collectives of its own: sequence and tensor parallelism, with float8 on the wire.

#include "test/ranks/Team.h"

#include <cmath>

namespace f8c::test {
namespace {

constexpr std::int64_t mlpWidth = 48, mlpHidden = 72, mlpTokens = 30;
// Static scales leave the cast of the tokens as the only one whose amax needs all ranks.
constexpr const char *mlpRecipe = "delayed, weight = <scaling = static, scale = 256>, "
                                  "grad_output = <scaling = static, scale = 64>";

/// `relu(x up^T) down` in f32, over `hidden` of the hidden units. `x` is float8 if `isGathered`.
std::string parallelMlp(std::int64_t hidden, bool isGathered) {
  ModelBuilder model("mlp");
  const Shape tokens = {Shape::dynamic, mlpWidth};
  ModelValue x = model.argument("x", isGathered ? DType::F8E4M3FN : DType::F32, tokens);
  if (isGathered)
    x = model.dequantize(x, model.argument("inverse", DType::F32, {}, {.frozen = true}),
                         {.dtype = DType::F32});
  const ModelValue up = model.parameter("up", DType::F32, {hidden, mlpWidth}),
                   down = model.parameter("down", DType::F32, {hidden, mlpWidth});
  const std::string second = std::string(mlpRecipe) + ", input = <scaling = static, scale = 4>";
  model.result("y", model.linear(model.relu(model.linear(x, up, {.recipe = mlpRecipe})), down,
                                 {.recipe = second, .transposed = true}));
  return model.text().text;
}

std::string tokenCaster() {
  ModelBuilder model("cast");
  const ModelValue x = model.argument("x", DType::F32, {Shape::dynamic, mlpWidth},
                                      {.frozen = true}),
                   amax = model.argument("amax", DType::F32, {}, {.frozen = true});
  const auto [values, scale] = model.quantize(
      x, castOf(mlpRecipe, "input").value_or(CastInfo()).text, {.amax = amax, .name = "up.input"});
  model.result("q", values);
  model.result("inverse", model.elementwise("arith.divf", {model.constant(1, scale), scale}),
               {.frozen = true});
  return model.text().text;
}

Array allGatherFloat8(const Team &team, const Array &own) {
  const Tensor all(testDevice(), DType::F8E4M3FN, {mlpTokens, mlpWidth});
  const std::vector<std::byte> sent = toDevice(testDevice(), DType::F8E4M3FN, own).readBytes();
  std::vector<std::byte> received(sent.size() * team.size);
  const auto count = static_cast<int>(sent.size());
  MPI_Allgather(sent.data(), count, MPI_BYTE, received.data(), count, MPI_BYTE, team.communicator);
  all.writeBytes(received);
  return {all.shape(), all.read()};
}

Values reduceScatter(const Team &team, const Values &partial) {
  Values own(partial.size() / team.size);
  MPI_Reduce_scatter_block(partial.data(), own.data(), static_cast<int>(own.size()), MPI_FLOAT,
                           MPI_SUM, team.communicator);
  return own;
}

TEST(TensorParallel, AgreesWithOneRank) {
  const Module single = compileOnAll(parallelMlp(mlpHidden, /*isGathered=*/false)),
               caster = compileOnAll(tokenCaster()),
               sliced = compileOnAll(parallelMlp(mlpHidden / 3, /*isGathered=*/true));
  onRanks({3}, [&](const Team &team) {
    Model one(single), cast(caster), mlp(sliced);
    for (unsigned seed = 0; const float spread : {1.0F, 0.8F, 6.0F}) {
      const Arrays in = {{"x", randomArray({mlpTokens, mlpWidth}, ++seed, spread)},
                         {"up", randomArray({mlpHidden, mlpWidth}, 10, 0.15F)},
                         {"down", randomArray({mlpHidden, mlpWidth}, 11, 0.15F)},
                         {"y.grad", randomArray({mlpTokens, mlpWidth}, 20 + seed)}};
      Arrays want = one.step(in);

      const Array tokens = team.shardOf(in.at("x"));
      float amax = amaxReference(tokens.values);
      waitForAll(team.communicator);
      MPI_Allreduce(MPI_IN_PLACE, &amax, 1, MPI_FLOAT, MPI_MAX, team.communicator);
      Arrays own = cast.step({{"x", tokens}, {"amax", {{}, {amax}}}});
      Arrays got = mlp.step({{"x", allGatherFloat8(team, own["q"])},
                             {"inverse", own["inverse"]},
                             {"up", team.shardOf(in.at("up"))},
                             {"down", team.shardOf(in.at("down"))},
                             {"y.grad", in.at("y.grad")}});

      EXPECT_TRUE(
          sameBits(cast.state()["layer/up.input"].values, one.state()["layer/up.input"].values));
      // Every float8 operand is that of one rank, so only the order of sums differs. A GPU's sums
      // keep about 13 bits, and the CPU's 24.
      const double least = testsAGpu() ? 60 : 120;
      for (const std::string name : {"y", "x.grad"})
        EXPECT_GT(sqnr(reduceScatter(team, got[name].values), team.shardOf(want[name]).values),
                  least)
            << name;
      for (const std::string name : {"up.grad", "down.grad"})
        EXPECT_GT(sqnr(got[name].values, team.shardOf(want[name]).values), least) << name;
    }
  });
}

} // namespace
} // namespace f8c::test
