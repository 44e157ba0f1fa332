/// Sharded weights that change are cast with scales that fit them, and tied ones get every
/// gradient.

#include "test/ranks/Net.h"

namespace f8c::test {
namespace {

class Freshness : public testing::TestWithParam<std::string> {
protected:
  static constexpr std::int64_t width = 32;

  static Tensor upload(const Array &array) { return toDevice(testDevice(), DType::BF16, array); }
  static Array weightOf(float spread) { return randomArray({width, width}, 1, spread); }

  const Module module = compileOnAll(reluText(width, GetParam()));
  const Array batch = randomArray({4, 2, width}, 0), bias = filledArray({width}, 0);
  const Tensor x = upload(batch), y = upload(batch), expected = upload(batch);
};

// A history is so far off here that its cast must be the dynamic one of a new layer.
TEST_P(Freshness, WeightsMayChangeAfterAStepAnOptimizerOrAnEvaluation) {
  onRanks({3}, [&](const Team &team) {
    const Tensor w = upload(team.shardOf(weightOf(1))), dw = upload(team.shardOf(weightOf(0))),
                 b = upload(team.shardOf(bias));
    Context context(testDevice(), team.group);
    Layer layer(context, "layer", module, {{"w", w, dw}, {"b", b}});
    auto expectToFollow = [&](float spread, bool trains) {
      w.write(team.shardOf(weightOf(spread)).values);
      if (trains)
        layer.backward(layer.forward({x}, {y}), {x}, {});
      else
        layer.infer({x}, {y});
      Context single(testDevice());
      const Tensor whole = upload(weightOf(spread)), zeros = upload(bias);
      Layer(single, "layer", module, {{"w", whole}, {"b", zeros}}).infer({x}, {expected});
      EXPECT_TRUE(sameBits(y.read(), expected.read())) << spread;
    };
    expectToFollow(1, /*trains=*/true);
    context.finishGradients();
    context.endStep();
    expectToFollow(0x1p10F, /*trains=*/false);
    expectToFollow(0x1p20F, /*trains=*/false);
    expectToFollow(0x1p-10F, /*trains=*/true);
    context.finishGradients();
    expectToFollow(0x1p5F, /*trains=*/false);
    context.endStep();
  });
}

TEST_P(Freshness, TiedShardsAddUpWithoutBeingAskedTo) {
  onRanks({2}, [&](const Team &team) {
    auto gradientWith = [&](bool accumulates, bool reduces) {
      const Tensor w = upload(team.shardOf(weightOf(1))), dw = upload(team.shardOf(weightOf(1))),
                   b = upload(team.shardOf(bias));
      Context context(testDevice(), team.group, {.wholeGradients = true});
      Layer first(context, "first", module, {{"w", w, {dw.view(), accumulates}}, {"b", b}}),
          second(context, "second", module, {{"w", w, dw}, {"b", b}});
      // The second pair starts the sum anew.
      for (Layer *layer : {&second, &first, &second, &first})
        layer->backward(layer->forward({x}, {y}), {x}, {}, {.reduce = reduces});
      context.finishGradients();
      return dw.read();
    };
    const Values want = gradientWith(/*accumulates=*/true, /*reduces=*/true);
    for (const bool reduces : {false, true})
      EXPECT_TRUE(sameBits(gradientWith(/*accumulates=*/false, reduces), want));
  });
}

INSTANTIATE_TEST_SUITE_P(, Freshness, testing::Values("tensorwise", "delayed"),
                         [](const auto &info) { return info.param; });

} // namespace
} // namespace f8c::test
