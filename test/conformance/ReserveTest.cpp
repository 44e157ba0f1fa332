#include "test/support/RandomGraph.h"
#include "test/support/Trainer.h"

#include <random>

namespace f8c::test {
namespace {

class AnyGraph : public testing::TestWithParam<unsigned> {};

TEST_P(AnyGraph, NoCallWithinAReservationAllocatesOrChangesABit) {
  const std::string text = randomGraph(GetParam());
  SCOPED_TRACE(text);
  const auto counts = std::make_shared<Counts>();
  Model plain(text), reserved(plain.module, watchedDevice(counts));
  reserved.tensorDevice = watchedDevice();
  reserved.infer(randomInputs(plain.module, 0, 0));
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the call above made it.
  reserved.layer->reserve({.tokens = 150});

  const int before = counts->allocations;
  std::mt19937 random(GetParam());
  for (const int rows : {1, 150, 0, 17, 129, 149}) {
    const Arrays inputs = randomInputs(plain.module, rows, rows);
    EXPECT_TRUE(sameBits(reserved.infer(inputs), plain.infer(inputs))) << rows;
    EXPECT_TRUE(sameBits(reserved.step(inputs), plain.step(inputs))) << rows;
    plain.unwanted.clear();
    for (const auto &[name, array] : inputs)
      if (random() % 2 == 0)
        plain.unwanted.insert(name);
    reserved.unwanted = plain.unwanted;
  }
  EXPECT_EQ(counts->allocations, before);
}

INSTANTIATE_TEST_SUITE_P(Reserve, AnyGraph, testing::Range(0U, randomGraphCount()));

TEST(Reserve, HoldsAsManyTapesAsItWasAskedFor) {
  Trainer trainer;
  trainer.layers[0].reserve({.tokens = Trainer::rows, .tapes = 3});
  const int before = trainer.counts->allocations;
  std::vector<Tape> tapes(4);
  for (int i = 0; i < 3; ++i)
    tapes[i] = trainer.forward(0, 0, nullptr);
  EXPECT_EQ(trainer.counts->allocations, before);
  tapes[3] = trainer.forward(0, 0, nullptr);
  EXPECT_EQ(trainer.counts->allocations, before + 1);
}

TEST(Reserve, IsNoLimitAndMayComeAtAnyTime) {
  Trainer plain, trainer;
  trainer.layers[0].reserve({.tokens = 3});
  for (Trainer *each : {&plain, &trainer}) {
    each->load(0);
    each->step();
    Tape tape = each->forward(0, 0, nullptr);
    if (each == &trainer)
      trainer.layers[0].reserve({.tokens = 1000});
    each->backward(0, 0, std::move(tape), nullptr);
  }
  EXPECT_TRUE(sameBits(trainer.outcome(), plain.outcome()));
}

TEST(Reserve, RefusesWhatItCannotGive) {
  Trainer trainer;
  auto reserving = [&](ReserveOptions options) {
    return [&trainer, options] { trainer.layers[1].reserve(options); };
  };
  EXPECT_THAT(reserving({.tokens = -1}), failsWith("layer 'layer1': cannot reserve -1 tokens"));
  EXPECT_THAT(reserving({.tokens = 1, .tapes = 5000}), failsWith("the most tapes is 4096"));
  EXPECT_THAT(reserving({.tokens = INT64_MAX}), failsWith("elements"));
  EXPECT_NO_THROW(trainer.step());
}

} // namespace
} // namespace f8c::test
