#include "test/support/Checkpointing.h"

#include <cmath>
#include <random>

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
  expectAmaxesUsed("history = 1, recast = false", {{5, 5}, {9, 5}, {2, 9}, {3, 2}});
  expectAmaxesUsed("history = 3", {{5, 5}, {9, 9}, {2, 9}, {3, 9}, {1, 9}, {1, 3}, {1, 3}, {1, 1}});
  expectAmaxesUsed("history = 3, amax = most_recent, recast = false",
                   {{5, 5}, {9, 5}, {2, 9}, {3, 2}, {7, 3}});
}

// The scale for 105 clips 112 by one part in 16. That for 448 is 16 times less than that for 28.
TEST(Delayed, CastsAgainJustPastEitherBound) {
  expectAmaxesUsed("history = 1",
                   {{112, 112}, {105, 112}, {111.9F, 105}, {105, 111.9F}, {112.1F, 112.1F}});
  expectAmaxesUsed("history = 1", {{448, 448}, {28, 448}, {448, 448}, {27.99F, 27.99F}});
}

TEST(Delayed, AMarginLeavesRoomForGrowth) {
  expectAmaxesUsed("history = 1, margin = 2", {{5, 5}, {21, 5}, {91, 91}, {6, 91}, {0.37F, 0.37F}},
                   2);
}

TEST(Delayed, ASpikeCostsPassesAndNoAccuracy) {
  Model model = delayedCast("history = 4");
  for (const float amax : {1.0F, 1.0F, 1e6F, 1.0F, 1.0F, 1.0F, 1.0F, 1.0F})
    EXPECT_EQ(model.step(withAmax(amax))["scale"].values[0], 448 / amax);
  const GuessReport counts = model.context.guessCounts().at(0);
  EXPECT_EQ(counts.name, "layer/quantize.0");
  EXPECT_EQ(counts.guesses, 8);
  EXPECT_EQ(counts.hits, 2);
}

double decibelsOf(const Values &x, Arrays cast) {
  double signal = 0, noise = 0;
  for (std::size_t i = 0; i < x.size(); ++i) {
    signal += std::pow(x[i], 2);
    noise += std::pow((cast["q"].values[i] / double{cast["scale"].values[0]}) - x[i], 2);
  }
  return 10 * std::log10(signal / noise);
}

// Half of the steps drift by a little, which tries the bounds, and the others jump.
TEST(Delayed, IsWithin3DecibelsOfDynamicHoweverATensorJumps) {
  double worst = 0;
  for (const DType type : {DType::F8E4M3FN, DType::F8E5M2})
    for (const char *keys : {"history = 16", "history = 2, margin = 1", "amax = most_recent",
                             "history = 3, power_of_two = true"}) {
      Model dynamic(quantizeText(64, DType::BF16, type)),
          delayed(quantizeText(64, DType::BF16, type, fmt::format("scaling = delayed, {}", keys)));
      std::mt19937 random(std::string_view(keys).size());
      float exponent = 0;
      for (unsigned step = 0; step < 40; ++step) {
        const float most = random() % 2 == 0 ? 0.1F : 6;
        exponent += std::uniform_real_distribution<float>(-most, most)(random);
        exponent = std::clamp(exponent, -9.0F, 9.0F);
        const Arrays in = {{"x", randomArray({32, 64}, random(), std::pow(10.0F, exponent))}};
        const Values &x = in.at("x").values;
        const double loss = decibelsOf(x, dynamic.infer(in)) -
                            decibelsOf(x, step % 5 == 4 ? delayed.infer(in) : delayed.step(in));
        EXPECT_LT(loss, 3) << keys << " in step " << step;
        worst = std::max(worst, loss);
      }
    }
  RecordProperty("worst_loss_in_decibels", fmt::format("{:.2f}", worst));
}

// The jumps are so large that every cast is repeated, and so must be the dynamic one.
TEST(Delayed, FollowsEveryTensorInInferenceAndUnderEveryPolicy) {
  Model dynamic(linearText(17, 10));
  const Module module = compileForDevice(linearText(17, 10, "delayed, input = <history = 1>"));
  for (const Checkpoint policy : policies) {
    Model model(module);
    model.context.setMemoryOptions({.checkpoint = policy});
    for (const float factor : {1.0F, 0x1p20F, 0x1p-20F}) {
      Arrays in = linearInputs(20, 17, 10);
      for (auto &[name, array] : in)
        for (float &value : array.values)
          value *= factor;
      EXPECT_TRUE(sameBits(model.infer(in), dynamic.infer(in))) << factor;
      EXPECT_TRUE(sameBits(model.step(in), dynamic.step(in))) << factor;
    }
  }
}

TEST(Delayed, ThePresetsAreTheirOverrides) {
  for (const auto &[preset, base, keys] :
       {std::tuple{"delayed_saturating", "delayed", "recast = false"},
        {"tensorwise_pow2", "tensorwise", "power_of_two = true"}}) {
    Model named(linearText(17, 10, preset)), plain(linearText(17, 10, base)),
        spelled(linearText(
            17, 10,
            fmt::format("{0}, input = <{1}>, weight = <{1}>, grad_output = <{1}>", base, keys)));
    Arrays in = linearInputs(20, 17, 10);
    for (Model *model : {&named, &plain, &spelled})
      model->step(in);
    for (auto &[name, array] : in)
      array.values[0] = 96;
    const Arrays outcome = named.step(in);
    EXPECT_TRUE(sameBits(outcome, spelled.step(in))) << preset;
    EXPECT_FALSE(sameBits(outcome, plain.step(in))) << preset;
  }
}

// The launch that mends a wrong guess has few blocks, and here each takes several tiles in turn.
TEST(Delayed, TheFirstStepOfATallTensorIsDynamic) {
  const Arrays in = linearInputs(300 * 128, 3, 2);
  EXPECT_TRUE(
      sameBits(Model(linearText(3, 2, "delayed")).step(in), Model(linearText(3, 2)).step(in)));
}

TEST(Delayed, MarginAndPowerOfTwoApplyFromTheFirstStep) {
  expectAmaxesUsed("margin = 3, power_of_two = true, recast = false", {{5, 5}, {90, 5}, {1, 90}}, 3,
                   true);
}

TEST(Delayed, IsDynamicWheneverItsAmaxIsZero) {
  expectAmaxesUsed("history = 1, recast = false", {{0, 0}, {4, 4}, {0, 4}, {6, 6}});
  expectAmaxesUsed("history = 1, margin = 3", {{0, 0}, {2e-12F, 2e-12F}, {0, 2e-12F}, {6, 6}}, 3);
}

TEST(Delayed, NonFiniteAmaxesStayOutOfTheHistory) {
  expectAmaxesUsed("history = 1, recast = false",
                   {{NAN, NAN}, {4, 4}, {INFINITY, 4}, {NAN, 4}, {6, 4}, {1, 6}});
  expectAmaxesUsed("history = 1", {{4, 4}, {INFINITY, INFINITY}, {NAN, NAN}, {3, 4}});
}

TEST(Delayed, ALongHistoryForgetsExactlyOnTime) {
  Model model = delayedCast("history = 1024, recast = false");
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
  EXPECT_EQ(model.infer(withAmax(50))["scale"].values[0], 448.0F / 50);
  EXPECT_EQ(model.infer(withAmax(2))["scale"].values[0], 448.0F / 5);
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
