#include "test/support/Checkpointing.h"

#include <cmath>

namespace f8c::test {
namespace {

using testing::ElementsAre;

Model delayedCast(const std::string &keys, bool fuse = true) {
  return Model(quantizeText(2, DType::F32, DType::F8E4M3FN, "scaling = delayed, " + keys),
               {.fuse = fuse});
}

Arrays withAmax(float amax) { return {{"x", {{1, 2}, {amax / 3, -amax}}}}; }

/// Expects each step to cast with the scale of the amax that is paired with its own.
void expectAmaxesUsed(const std::string &keys, const std::vector<std::pair<float, float>> &steps,
                      int margin = 0, bool powerOfTwo = false) {
  for (bool fuse : {true, false}) {
    Model model = delayedCast(keys, fuse);
    for (const auto &[own, used] : steps) {
      Arrays in = withAmax(own), out = model.step(in);
      const float scale = scaleReference(DType::F8E4M3FN, used, margin, powerOfTwo);
      EXPECT_TRUE(sameBits(out["scale"].values, {scale})) << keys << " at " << own;
      EXPECT_TRUE(sameBits(out["q"].values, castReference(DType::F8E4M3FN, in["x"].values, scale)));
    }
  }
}

TEST(Delayed, TheFirstStepMeasuresItselfAndTheWindowSlides) {
  expectAmaxesUsed("history = 1", {{5, 5}, {9, 5}, {2, 9}, {3, 2}});
  expectAmaxesUsed("history = 3", {{5, 5}, {9, 5}, {2, 9}, {3, 9}, {1, 9}, {1, 3}, {1, 3}, {1, 1}});
  expectAmaxesUsed("history = 3, amax = most_recent", {{5, 5}, {9, 5}, {2, 9}, {3, 2}, {7, 3}});
}

// The launch that mends a wrong guess has few blocks, and here each takes several tiles in turn.
TEST(Delayed, TheFirstStepOfATallTensorIsDynamic) {
  const Arrays in = linearInputs(300 * 128, 3, 2);
  EXPECT_TRUE(
      sameBits(Model(linearText(3, 2, "delayed")).step(in), Model(linearText(3, 2)).step(in)));
}

TEST(Delayed, MarginAndPowerOfTwoApplyFromTheFirstStep) {
  expectAmaxesUsed("margin = 3, power_of_two = true", {{5, 5}, {90, 5}, {1, 90}}, 3, true);
}

TEST(Delayed, IsDynamicWheneverItsAmaxIsZero) {
  expectAmaxesUsed("history = 1", {{0, 0}, {4, 4}, {0, 4}, {6, 6}});
}

TEST(Delayed, NonFiniteAmaxesStayOutOfTheHistory) {
  expectAmaxesUsed("history = 1", {{NAN, NAN}, {4, 4}, {INFINITY, 4}, {NAN, 4}, {6, 4}, {1, 6}});
}

TEST(Delayed, ALongHistoryForgetsExactlyOnTime) {
  Model model = delayedCast("history = 1024");
  model.step(withAmax(448));
  for (int i = 0; i < 1024; ++i)
    ASSERT_EQ(model.step(withAmax(1))["scale"].values[0], 1) << i;
  EXPECT_EQ(model.step(withAmax(1))["scale"].values[0], 448);
}

TEST(Delayed, AStepRecordsTheLargestOfItsMicroBatches) {
  Model model = delayedCast("history = 3");
  model.microBatch(withAmax(100));
  // The history is still empty, so this one is dynamic too.
  EXPECT_EQ(model.microBatch(withAmax(1))["scale"].values[0], 448);
  model.context.endStep();
  EXPECT_THAT(model.state()["layer/quantize.0"].values, ElementsAre(100, 0, 0));
}

TEST(Delayed, InferenceEmptyBatchesAndIdleStepsAppendNothing) {
  Model model = delayedCast("history = 2");
  model.step(withAmax(5));
  EXPECT_EQ(model.infer(withAmax(50))["scale"].values[0], 448.0F / 5);
  model.context.endStep();
  model.step({{"x", filledArray({0, 2}, 0)}});
  EXPECT_THAT(model.state()["layer/quantize.0"].values, ElementsAre(5, 0));
}

// A trainer that checkpoints by itself runs forward without a tape, and again before backward.
TEST(Delayed, RunningForwardAgainChangesNothing) {
  Model plain(linearText(17, 10, "delayed")), recomputing(plain.module);
  for (unsigned seed : {0, 1}) {
    const Arrays in = linearInputs(20, 17, 10, seed);
    Arrays first = recomputing.infer(in), expected = plain.step(in);
    EXPECT_TRUE(sameBits(first["y"].values, expected["y"].values));
    EXPECT_TRUE(sameBits(recomputing.step(in), expected));
    EXPECT_TRUE(sameBits(recomputing.state(), plain.state()));
  }
}

TEST(Delayed, AnOverflowUnderLossScalingStaysVisible) {
  for (const char *recipe : {"delayed", "tensorwise, grad_output = <scaling = static>"}) {
    Model model(linearText(16, 16, recipe, DType::F16));
    Arrays in = linearInputs(4, 16, 16, 0, DType::F16);
    model.step(in);
    const Values before = model.state()["layer/w.grad_output"].values;
    in["y.grad"].values[21] = INFINITY;
    Arrays out = model.step(in);
    for (const char *name : {"x.grad", "w.grad", "b.grad"})
      EXPECT_FALSE(std::isfinite(amaxReference(out[name].values))) << name << " under " << recipe;
    EXPECT_EQ(model.state()["layer/w.grad_output"].values, before);
  }
}

TEST(Delayed, ACastForAnUnwantedGradientAppendsNothing) {
  for (bool fuse : {true, false}) {
    Model model(linearText(17, 10, "delayed, grad_output_for_grad_weight = <margin = 1>"),
                {.fuse = fuse});
    model.unwanted = {"x"};
    model.step(linearInputs(20, 17, 10));
    EXPECT_EQ(model.state()["layer/w.grad_output"].values, Values(16, 0));
    EXPECT_GT(model.state()["layer/w.grad_output_for_grad_weight"].values.at(0), 0);
  }
}

TEST(Delayed, EachCastOfALinearRecordsItsOwnTensor) {
  Model model(linearText(17, 10, "delayed, weight_for_grad_input = <history = 1>"));
  Arrays in = linearInputs(20, 17, 10);
  model.step(in);
  std::map<std::string, float> newest;
  for (const auto &[name, history] : model.state())
    newest[name] = history.values[0];
  const float w = amaxReference(in["w"].values);
  EXPECT_THAT(newest,
              ElementsAre(testing::Pair("layer/w.grad_output", amaxReference(in["y.grad"].values)),
                          testing::Pair("layer/w.input", amaxReference(in["x"].values)),
                          testing::Pair("layer/w.weight", w),
                          testing::Pair("layer/w.weight_for_grad_input", w)));
}

// The table of histories grows as layers come.
TEST(Delayed, EachOfManyLayersEndsItsStep) {
  Stack stack(compileForDevice(linearText(24, 24, "delayed")), 12, 3);
  const Arrays outcome = stack.step(1);
  for (int layer = 0; layer < 12; ++layer)
    EXPECT_EQ(outcome.at(fmt::format("layer{}/w.weight", layer)).values[0],
              amaxReference(outcome.at(fmt::format("w {}", layer)).values));
}

} // namespace
} // namespace f8c::test
