/// Dynamic power-of-two scales, which a cast guesses from the last step.

#include "test/support/Model.h"

#include <cmath>

namespace f8c::test {
namespace {

constexpr DType e4m3 = DType::F8E4M3FN;

/// Values below 1, and `amax` as the last.
Array withAmax(float amax, const Shape &shape, unsigned seed) {
  Array array = randomArray(shape, seed, std::isnormal(amax) ? amax / 8 : 0);
  array.values.back() = amax;
  return array;
}

std::pair<std::int64_t, std::int64_t> guessesAndHits(Model &model) {
  const GuessReport counts = model.context.guessCounts().at(0);
  return {counts.guesses, counts.hits};
}

TEST(OnePass, EqualsTheReferenceAndCountsItsHitsAsTheAmaxJumps) {
  Model model(quantizeText(150, DType::BF16, e4m3, "power_of_two = true"));
  std::int64_t guesses = 0, hits = 0;
  // 3.5 is the largest amax with a scale of 128. An amax that is not finite is not remembered.
  for (const auto &[amax, isHit] : std::initializer_list<std::pair<float, bool>>{{3, false},
                                                                                 {2, true},
                                                                                 {3.5, true},
                                                                                 {3.515625, false},
                                                                                 {4096, false},
                                                                                 {0x1p-20, false},
                                                                                 {0, false},
                                                                                 {0, true},
                                                                                 {3, false},
                                                                                 {NAN, false},
                                                                                 {NAN, false},
                                                                                 {INFINITY, false},
                                                                                 {3, true}}) {
    SCOPED_TRACE(fmt::format("step {}, with an amax of {}", guesses, amax));
    const Array x = withAmax(amax, {140, 150}, guesses);
    Arrays out = model.step({{"x", x}});
    const float scale = scaleReference(e4m3, amax, 0, true);
    EXPECT_TRUE(sameBits(out["scale"].values, {scale}));
    EXPECT_TRUE(sameBits(out["q"].values, castReference(e4m3, x.values, scale)));
    hits += isHit ? 1 : 0;
    EXPECT_EQ(guessesAndHits(model), std::pair(++guesses, hits));
  }
}

TEST(OnePass, GivesTheBitsOfTwoPassesInEveryGemm) {
  Model one(linearText(40, 24, "tensorwise_pow2")),
      two(linearText(40, 24, "tensorwise_pow2"), {.fuse = false});
  const std::array<float, 9> amaxes = {3, 3, 512, 0x1p-9, 0, 0, 3, NAN, 3};
  for (unsigned step = 0; step < 2 * amaxes.size(); ++step) {
    // Each tensor jumps in another step, and within a step too.
    Arrays in = linearInputs(33, 40, 24);
    unsigned phase = step;
    for (const char *name : {"x", "w", "y.grad"})
      in[name] = withAmax(amaxes.at(phase++ % amaxes.size()), in[name].shape, step);
    EXPECT_TRUE(sameBits(one.infer(in), two.infer(in))) << step;
    EXPECT_TRUE(step % 3 == 0 ? sameBits(one.microBatch(in), two.microBatch(in))
                              : sameBits(one.step(in), two.step(in)))
        << step;
  }
  for (const GuessReport &counts : one.context.guessCounts()) {
    EXPECT_EQ(counts.guesses, 18) << counts.name;
    EXPECT_THAT(counts.hits, testing::AllOf(testing::Gt(0), testing::Lt(18))) << counts.name;
  }
  EXPECT_EQ(guessesAndHits(two).first, 0);
}

TEST(OnePass, AGuessIsNoPartOfTheSavedState) {
  Model model(linearText(40, 24, "tensorwise_pow2")), plain(linearText(17, 10));
  const Arrays in = linearInputs(33, 40, 24), first = model.step(in);
  EXPECT_THAT(model.state(), testing::IsEmpty());
  const std::filesystem::path path = scratchFolder() / "state";
  plain.context.saveState(path);
  model.context.loadState(path);
  EXPECT_TRUE(sameBits(model.step(in), first));
  EXPECT_EQ(guessesAndHits(model).second, 1);
}

} // namespace
} // namespace f8c::test
