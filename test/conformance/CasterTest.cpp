/// A function that is given a weight's casts, whole or from shards, has the bits of one that casts.

#include "lib/support/Shape.h"
#include "test/support/Caller.h"

#include <algorithm>

namespace f8c::test {
namespace {

constexpr std::int64_t tokens = 19, in = 136, out = 301;
constexpr CastChoice forwardCast{.forward = true}, backwardCast{.backward = true},
    bothCasts{.forward = true, .backward = true};

/// Memory that starts out as NaN, and lasts as long as this does.
struct Arena {
  Tensor take(std::size_t bytes) {
    const Tensor &tensor =
        all.emplace_back(testDevice(), DType::F8E5M2, Shape{static_cast<std::int64_t>(bytes)});
    tensor.writeBytes(std::vector(bytes, std::byte{0xff}));
    return tensor;
  }
  static std::span<std::byte> bytesOf(const Tensor &tensor) {
    return {static_cast<std::byte *>(tensor.view().data),
            static_cast<std::size_t>(tensor.shape().elements())};
  }

  std::vector<Tensor> all;
};

/// The weight changes enough between steps for a history to show.
Arrays inputsOf(unsigned step) {
  Arrays inputs = linearInputs(tokens, in, out, step);
  inputs["w"] = unevenArray({out, in}, step);
  for (float &value : inputs["w"].values)
    value /= static_cast<float>(1U << step);
  return inputs;
}

/// Plays several ranks, and their two collectives, on one device.
struct Ranks {
  Ranks(const Module &module, int count) {
    for (int rank = 0; rank < count; ++rank)
      casters.emplace_back(testDevice(), module, 0, rank, count);
  }

  void measure(const Tensor &weight) {
    const auto slots = static_cast<std::int64_t>(casters.front().amaxCount());
    const std::int64_t rows = ceilDiv(out, std::ssize(casters));
    Values largest(slots);
    shards.clear();
    for (const ShardCaster &caster : casters) {
      const std::int64_t first = std::min(out, rows * std::ssize(shards));
      shards.push_back(slice(weight, 0, first, std::min(rows, out - first)));
      amaxes = toDevice(testDevice(), DType::F32, filledArray({slots}, 0));
      caster.measure(shards.back(), amaxes);
      std::ranges::transform(largest, amaxes.read(), largest.begin(),
                             [](float a, float b) { return std::max(a, b); });
    }
    amaxes.write(largest);
  }

  /// Returns what the last rank assembles.
  CastViews gather(CastChoice choice, const FunctionOptions &options) {
    const auto [pieceBytes, sentBytes, castBytes] = casters.front().sizes(choice);
    std::vector<std::byte> sent;
    for (std::size_t rank = 0; rank < casters.size(); ++rank) {
      const Tensor piece = arena.take(pieceBytes);
      casters[rank].cast(shards[rank], amaxes, choice, Arena::bytesOf(piece), options);
      std::ranges::copy_n(piece.readBytes().begin(), static_cast<std::ptrdiff_t>(sentBytes),
                          std::back_inserter(sent));
    }
    const Tensor piece = arena.all.back(), gathered = arena.take(sent.size());
    gathered.writeBytes(sent);
    return casters.back().assemble(Arena::bytesOf(gathered), Arena::bytesOf(piece), choice,
                                   Arena::bytesOf(arena.take(castBytes)), options);
  }

  std::vector<ShardCaster> casters;
  std::vector<TensorView> shards;
  Tensor amaxes{testDevice(), DType::F32, {0}};
  Arena arena;
};

class Casters : public testing::TestWithParam<std::string> {
protected:
  /// `cast` gives the casts that a pass reads. Each step must match that of a plain function.
  void check(Checkpoint policy,
             const std::function<CastViews(const Tensor &, CastChoice, bool isForward)> &cast) {
    Caller given(module, FunctionSettings{.policy = policy, .castParameters = {0, 1}}),
        plain(module);
    ASSERT_TRUE(given.function.takesCasts(0));
    ASSERT_FALSE(given.function.takesCasts(1)) << "a bias has no casts";
    FunctionState own;
    state = {};
    for (unsigned step = 0; step < 2; ++step) {
      const Arrays inputs = inputsOf(step);
      const Tensor weight = toDevice(testDevice(), DType::BF16, inputs.at("w"));
      given.casts = {cast(weight, forwardCast, true)};
      given.betweenCalls = [&] {
        given.casts = {cast(weight, given.function.castsInBackward(0), false)};
      };
      EXPECT_TRUE(sameBits(given.run(inputs, tokens, &state), plain.run(inputs, tokens, &own)));
      state.endStep();
      own.endStep();
    }
    EXPECT_EQ(state.saveToBytes(), own.saveToBytes());
  }

  const Module module = compileForDevice(linearText(in, out, GetParam()));
  FunctionState state;
  const FunctionOptions options{.state = &state};
};

TEST_P(Casters, AWholeWeightGivesTheSameBits) {
  const WeightCaster caster(testDevice(), module, 0);
  Arena arena;
  check(Checkpoint::None, [&](const Tensor &weight, CastChoice choice, bool isForward) {
    return caster.cast(weight, choice, isForward,
                       Arena::bytesOf(arena.take(caster.castBytes(choice))), options);
  });
}

TEST_P(Casters, SoDoItsShards) {
  for (const int count : {1, 3}) {
    Ranks ranks(module, count);
    EXPECT_EQ(ranks.casters.front().whyWide(), "");
    check(Checkpoint::Full, [&](const Tensor &weight, CastChoice choice, bool isForward) {
      if (isForward) {
        ranks.measure(weight);
        ranks.casters.back().record(ranks.amaxes, options);
      }
      return ranks.gather(count == 1 ? bothCasts : choice, options);
    });
  }
}

INSTANTIATE_TEST_SUITE_P(, Casters,
                         testing::Values("tensorwise", "delayed", "rowwise", "blockwise", "mxfp8"),
                         [](const auto &each) { return each.param; });

TEST(CasterErrors, NameWhatIsMissingOrDoesNotFit) {
  const Module module = compileForDevice(linearText(in, out, "rowwise")),
               other = compileForDevice(linearText(in, out, "blockwise"));
  Caller caller(module, FunctionSettings{.castParameters = {0}});
  const Arrays inputs = inputsOf(0);
  const Tensor weight = toDevice(testDevice(), DType::BF16, inputs.at("w"));
  Arena arena;
  auto castWith = [&](const Module &of, CastChoice choice, std::size_t spared = 0) {
    const WeightCaster caster(testDevice(), of, 0);
    const Tensor memory = arena.take(caster.castBytes(choice) - spared);
    caller.casts = {caster.cast(weight, choice, false, Arena::bytesOf(memory))};
    caller.run(inputs, tokens, nullptr);
  };
  EXPECT_THAT([&] { caller.run(inputs, tokens, nullptr); },
              failsWith("expected the casts of 1 parameters, but got those of 0"));
  EXPECT_THAT([&] { castWith(module, backwardCast); },
              failsWith("reads the forward cast of 'w', but did not get it"));
  EXPECT_THAT([&] { castWith(module, forwardCast); },
              failsWith("reads the backward cast of 'w', but did not get it"));
  EXPECT_THAT([&] { castWith(other, bothCasts); }, failsWith("made for another shape, recipe"));
  EXPECT_THAT([&] { castWith(module, bothCasts, 1); }, failsWith("for the casts of at least"));
  EXPECT_THAT([&] { castWith(module, {}); }, failsWith("at least one cast"));

  EXPECT_FALSE(WeightCaster::canCast(module, 1));
  EXPECT_THAT([&] { WeightCaster(testDevice(), module, 1); },
              failsWith("cannot cast parameter 'b' apart from its calls"));
  EXPECT_THAT([&] { ShardCaster(testDevice(), module, 2, 0, 1); }, failsWith("to be below 2"));
  EXPECT_THAT([&] { ShardCaster(testDevice(), module, 0, 2, 2); }, failsWith("a rank from 0 to 1"));
  const ShardCaster half(testDevice(), module, 0, 0, 2);
  const Tensor amaxes(testDevice(), DType::F32, {static_cast<std::int64_t>(half.amaxCount())});
  EXPECT_THAT([&] { half.measure(weight, amaxes); },
              failsWith("expected the shard of 'w' to have shape [151, 136]"));
}

} // namespace
} // namespace f8c::test
