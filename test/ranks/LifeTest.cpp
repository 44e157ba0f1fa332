/// Layers that come, go, share tensors and are rebound while others train.

#include "test/ranks/Net.h"

namespace f8c::test {
namespace {

class Life : public testing::Test {
protected:
  static constexpr std::int64_t width = 32;

  /// The shards of one layer.
  struct Shards {
    Shards(const Team &team, unsigned seed)
        : w(upload(team.shardOf(randomArray({width, width}, seed, 0.2F)))),
          b(upload(team.shardOf(randomArray({width}, seed + 1)))),
          dw(upload(filledArray(w.view().shape, 7))) {}
    std::vector<Parameter> bound(bool accumulate = false) const {
      return {{"w", w, {dw.view(), accumulate}}, {"b", b}};
    }

    Tensor w, b, dw;
  };

  static Tensor upload(const Array &array) { return toDevice(testDevice(), DType::BF16, array); }

  const Module module = compileOnAll(reluText(width, "tensorwise, weight = <scaling = dynamic>"));
  const Array batch = randomArray({4, 2, width}, 0);
  const Tensor x = upload(batch), h = upload(batch), y = upload(batch), dh = upload(batch);
};

TEST_F(Life, TiedWeightsGetBothGradientsInTheOrderOfBackward) {
  onRanks({2}, [&](const Team &team) {
    auto gradientWith = [&](bool secondReduces, bool firstReduces) {
      const Shards tied(team, 0);
      Context context(testDevice(), team.group, {.wholeGradients = true});
      Layer first(context, "first", module, tied.bound(/*accumulate=*/true)),
          second(context, "second", module, tied.bound());
      Tape tape = first.forward({x}, {h});
      second.backward(second.forward({h}, {y}), {x}, {dh.view()}, {.reduce = secondReduces});
      first.backward(std::move(tape), {dh}, {}, {.reduce = firstReduces});
      context.finishGradients();
      return tied.dw.read();
    };
    const Values want = gradientWith(true, true);
    EXPECT_TRUE(sameBits(gradientWith(false, false), want));
    EXPECT_TRUE(sameBits(gradientWith(false, true), want));
  });
}

TEST_F(Life, RebindingIsLocalAndNewShardsNeedForgetWeights) {
  onRanks({2}, [&](const Team &team) {
    const Shards first(team, 0), second(team, 2);
    Context context(testDevice(), team.group), fresh(testDevice(), team.group);
    Layer layer(context, "a", module, first.bound()), reference(fresh, "a", module, second.bound());
    layer.infer({x}, {y});
    const Traffic before = Traffic::now();
    if (team.rank == 0)
      layer.bind({"w", first.w, second.dw.view()});
    EXPECT_EQ((Traffic::now() - before).allReduces, 0);
    layer.infer({x}, {y});

    EXPECT_THAT([&] { layer.bind({"w", second.w}); }, failsWith("call forgetWeights"));
    context.forgetWeights();
    for (const Parameter &parameter : second.bound())
      layer.bind(parameter);
    layer.infer({x}, {y});
    reference.infer({x}, {h});
    EXPECT_TRUE(sameBits(y.read(), h.read()));
  });
}

TEST_F(Life, ATapeOutlivesItsPolicyAndTheArrivalOfALayer) {
  onRanks({3}, [&](const Team &team) {
    const Shards own(team, 0), other(team, 2);
    Context context(testDevice(), team.group, {}, {.memory = {Checkpoint::Full}});
    Layer layer(context, "a", module, own.bound());
    auto finish = [&](Tape tape) {
      layer.backward(std::move(tape), {x}, {});
      context.finishGradients();
      return own.dw.read();
    };
    const Values want = finish(layer.forward({x}, {y}));
    for (int calls = 0; calls < 2; ++calls) {
      context.setMemoryOptions({Checkpoint::Full});
      Tape tape = layer.forward({x}, {y});
      context.setMemoryOptions({});
      Layer late(context, "b", module, other.bound());
      for (int call = 0; call < calls; ++call)
        late.infer({x}, {h});
      EXPECT_TRUE(sameBits(finish(std::move(tape)), want));
    }
  });
}

TEST_F(Life, ALayerThatGoesDeliversItsGradients) {
  enum class Goes : std::uint8_t { Nothing, First, Second, BothInAnyOrder, TheContextToo };
  onRanks({2}, [&](const Team &team) {
    auto gradientsIf = [&](Goes goes, bool whole, bool reduce) {
      const Shards a(team, 0), b(team, 2);
      std::optional<Context> context(std::in_place, testDevice(), team.group,
                                     ShardingOptions{.wholeGradients = whole});
      std::array<std::optional<Layer>, 2> layers = {Layer(*context, "a", module, a.bound()),
                                                    Layer(*context, "b", module, b.bound())};
      for (const bool accumulate : {false, true}) {
        Tape tape = layers[0]->forward({x}, {h});
        const BackwardOptions options{.accumulate = accumulate, .reduce = reduce};
        layers[1]->backward(layers[1]->forward({h}, {y}), {x}, {dh.view()}, options);
        layers[0]->backward(std::move(tape), {dh}, {}, options);
      }
      if (goes == Goes::TheContextToo)
        context.reset();
      if (goes == Goes::First || goes == Goes::Second)
        layers.at(goes == Goes::First ? 0 : 1).reset();
      for (int i = 0; i < 2 && goes >= Goes::BothInAnyOrder; ++i)
        layers.at((team.rank + i) % 2).reset();
      if (context)
        context->finishGradients();
      return Arrays{{"a", {{}, a.dw.read()}}, {"b", {{}, b.dw.read()}}};
    };
    for (const auto &[whole, reduce] : {std::pair{false, true}, {true, false}}) {
      const Arrays want = gradientsIf(Goes::Nothing, whole, reduce);
      for (const Goes goes : {Goes::First, Goes::Second, Goes::BothInAnyOrder, Goes::TheContextToo})
        EXPECT_TRUE(sameBits(gradientsIf(goes, whole, reduce), want))
            << static_cast<int>(goes) << reduce;
    }
  });
}

TEST_F(Life, AGradientGoesToTheShardThatWasBoundInBackward) {
  onRanks({2}, [&](const Team &team) {
    const Shards kept(team, 0), first(team, 0), second(team, 0);
    for (const Shards *shards : {&kept, &first}) {
      Context context(testDevice(), team.group, {.wholeGradients = true});
      Layer layer(context, "a", module, shards->bound());
      layer.backward(layer.forward({x}, {y}), {x}, {}, {.reduce = false});
      if (shards == &kept)
        context.finishGradients();
      else
        layer.bindGradient("w", second.dw);
    }
    EXPECT_TRUE(sameBits(first.dw.read(), kept.dw.read()));
    EXPECT_THAT(second.dw.read(), testing::Each(7));
  });
}

TEST_F(Life, AnExceptionStartsNoReductionAndLeavesNan) {
  onRanks({2}, [&](const Team &team) {
    const Shards shards(team, 0);
    auto failHalfway = [&] {
      Context context(testDevice(), team.group, {.wholeGradients = true});
      Layer layer(context, "a", module, shards.bound());
      layer.backward(layer.forward({x}, {y}), {x}, {}, {.reduce = false});
      throw Error("the trainer's own");
    };
    const Traffic before = Traffic::now();
    EXPECT_THAT(failHalfway, failsWith("the trainer's own"));
    EXPECT_EQ((Traffic::now() - before).reductions, 0);
    EXPECT_THAT(shards.dw.read(), testing::Each(testing::IsNan()));
  });
}

TEST_F(Life, AReductionThatTheRanksRefuseLeavesNan) {
  onRanks({2}, [&](const Team &team) {
    const Shards shards(team, 0);
    Context context(testDevice(), team.group, {.wholeGradients = true});
    std::optional<Layer> layer(std::in_place, context, "a", module, shards.bound());
    layer->backward(layer->forward({x}, {y}), {x}, {}, {.reduce = false});
    if (team.rank == 0)
      layer.reset();
    else
      EXPECT_THAT([&] { layer->infer({x}, {y}); }, failsWith("the ranks disagree"));
    if (team.rank == 0)
      context.finishGradients();
    else
      EXPECT_THAT([&] { context.finishGradients(); }, failsWith("the ranks disagree"));
    if (team.rank == 0) {
      EXPECT_THAT([&] { context.endStep(); }, failsWith("the ranks disagree"));
    }
    EXPECT_THAT(shards.dw.read(), testing::Each(testing::IsNan()));
  });
}

TEST_F(Life, ARefusedLayerLeavesTheOthersGood) {
  onRanks({3}, [&](const Team &team) {
    Net net(&team, module), reference(&team, module);
    for (Net *each : {&net, &reference})
      each->step(batch, batch);
    const Shards shards(team, 0);
    EXPECT_THAT(([&] {
                  Layer(net.context, "bad", module,
                        {{"w", shards.w}, {"b", team.rank == 1 ? x : shards.b}});
                }),
                failsWith("rank 1 failed"));
    const Values got = net.step(batch, batch);
    EXPECT_TRUE(sameBits(got, reference.step(batch, batch)));
  });
}

TEST_F(Life, ABudgetNamesWhatWouldFitAndHoldsWithReservations) {
  onRanks({2}, [&](const Team &team) {
    Net net(&team, module, {.depth = 3}), reference(&team, module, {.depth = 3});
    std::size_t budget = net.context.memoryUse().bytes;
    // The collectives' memory comes first, and each layer then says what it adds.
    for (int attempt = 0;; ++attempt)
      try {
        ASSERT_LT(attempt, 6);
        net.context.setMemoryOptions({.budget = budget});
        for (Layer &layer : net.layers)
          layer.reserve({.tokens = 8, .stream = net.stream});
        break;
      } catch (const BudgetError &error) {
        EXPECT_GT(error.smallestBudget(), budget);
        budget = error.smallestBudget();
      }
    const Values got = net.step(batch, batch);
    EXPECT_TRUE(sameBits(got, reference.step(batch, batch)));
    EXPECT_TRUE(sameBits(net.gradients(), reference.gradients()));
    EXPECT_LE(net.counts->peakBytes, budget);
  });
}

} // namespace
} // namespace f8c::test
