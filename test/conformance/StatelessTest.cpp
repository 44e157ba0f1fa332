/// A `Function` gives the bits of a `Layer`, in memory that is all the caller's.

#include "f8c/DLPack.h"
#include "lib/support/Config.h"
#include "test/support/Caller.h"
#include "test/support/Checkpointing.h"
#include "test/support/RandomGraph.h"

#include <cmath>

namespace f8c::test {
namespace {

class Stateless : public testing::TestWithParam<unsigned> {};

TEST_P(Stateless, GivesTheBitsOfALayer) {
  const Module module = compileForDevice(randomGraph(GetParam()));
  Caller caller(module, policies.at(GetParam() % policies.size()),
                GetParam() % 3 == 0 ? WeightCasts::Recompute : WeightCasts::Keep);
  Model model(module);
  FunctionState state;
  for (unsigned seed = 0; const std::int64_t rows : {67, 0, 129}) {
    ++seed;
    const Arrays inputs = randomInputs(module, rows, seed, static_cast<float>(seed));
    std::int64_t tokens = 0;
    for (const TensorInfo &info : module.arguments())
      tokens = std::max<std::int64_t>(
          tokens, std::pow(rows, std::ranges::count(info.shape, Shape::dynamic)));
    EXPECT_TRUE(sameBits(caller.run(inputs, tokens, &state, false), model.infer(inputs)));
    EXPECT_TRUE(sameBits(caller.run(inputs, tokens, &state), model.step(inputs)));
    state.endStep();
  }
}

INSTANTIATE_TEST_SUITE_P(, Stateless, testing::Range(0U, randomGraphCount()));

class StatelessLinear : public testing::Test {
protected:
  static Module moduleOf(const std::string &recipe) {
    return compileForDevice(linearText(24, 24, recipe));
  }

  /// Its values grow, so that a delayed scale shows.
  static Arrays inputsOf(unsigned step) {
    Arrays inputs = linearInputs(40, 24, 24, step);
    for (float &value : inputs["x"].values)
      value *= static_cast<float>(1U << step);
    return inputs;
  }

  Arrays step(unsigned number, FunctionState &on) {
    Arrays outputs = caller.run(inputsOf(number), 40, &on);
    on.endStep();
    return outputs;
  }

  Caller caller{moduleOf("delayed")};
  FunctionState state;
};

TEST_F(StatelessLinear, ATapeSizeIsEnoughAndHardlyMore) {
  for (const char *recipe : {"tensorwise", "rowwise", "blockwise", "mxfp8"}) {
    Caller wide(compileForDevice(linearText(160, 160, recipe)));
    for (const std::int64_t rows : {1, 127, 128, 257, 513})
      wide.run(linearInputs(rows, 160, 160), rows, nullptr);
    EXPECT_FALSE(wide.function.needsArgument(0));
    // One byte for each element of x, with its padding and scales.
    EXPECT_GE(wide.function.tapeSize().bytesPerToken, 160);
    EXPECT_LE(wide.function.tapeSize().bytesPerToken, 256 + 16);
    EXPECT_EQ(wide.counts->allocations, 0);
  }
}

// Other calls change the forward casts' histories, by too little for a cast to be repeated.
TEST_F(StatelessLinear, ATapeKeepsItsScalesWhicheverStepHasEndedSince) {
  for (const char *preset : {"delayed", "delayed_saturating"}) {
    const Module module = moduleOf(fmt::format("{}, grad_output = <scaling = dynamic>", preset));
    Caller other(module);
    auto gradientsOf = [&](Caller &&subject, bool isDisturbed) {
      FunctionState own;
      auto stepWith = [&](float factor) {
        Arrays inputs = inputsOf(0);
        inputs["x"].values[0] = inputs["w"].values[0] = factor;
        other.run(inputs, 40, &own);
        own.endStep();
      };
      stepWith(5);
      if (isDisturbed)
        subject.betweenCalls = [&] { stepWith(7); };
      return subject.run(inputsOf(0), 40, &own);
    };
    const Arrays expected = gradientsOf(Caller(module), /*isDisturbed=*/false);
    for (const Checkpoint policy : policies)
      for (const WeightCasts casts : {WeightCasts::Keep, WeightCasts::Recompute})
        EXPECT_TRUE(
            sameBits(gradientsOf(Caller(module, policy, casts), /*isDisturbed=*/true), expected))
            << preset << " under policy " << static_cast<int>(policy);
  }
}

TEST_F(StatelessLinear, RecomputedWeightCastsLeaveNoWeightOnTheTape) {
  for (const char *recipe : {"tensorwise", "delayed", "rowwise", "blockwise"}) {
    const Module module = compileForDevice(linearText(160, 160, recipe));
    const TapeSize kept = Function(testDevice(), module).tapeSize(),
                   lean = Function(testDevice(), module, Checkpoint::None, WeightCasts::Recompute)
                              .tapeSize();
    EXPECT_GE(kept.fixedBytes - lean.fixedBytes, (160 * 160) - 1024) << recipe;
    EXPECT_EQ(lean.bytesPerToken, kept.bytesPerToken) << recipe;
  }
}

TEST_F(StatelessLinear, ASavedStateResumesBeforeOrAfterItsFirstCall) {
  const std::string empty = state.saveToBytes();
  const Arrays first = step(0, state);
  const std::string saved = state.saveToBytes();
  const Arrays second = step(1, state);

  FunctionState fresh;
  EXPECT_FALSE(sameBits(step(1, fresh), second));
  FunctionState loaded;
  loaded.loadFromBytes(saved);
  EXPECT_EQ(loaded.saveToBytes(), saved);
  EXPECT_TRUE(sameBits(step(1, loaded), second));
  EXPECT_EQ(loaded.saveToBytes(), state.saveToBytes());

  state.loadFromBytes(saved);
  EXPECT_THAT([&] { state.loadFromBytes(saved.substr(0, 20)); }, failsWith("cannot load"));
  EXPECT_TRUE(sameBits(step(1, state), second));
  state.loadFromBytes(empty);
  EXPECT_TRUE(sameBits(step(0, state), first));
}

TEST_F(StatelessLinear, AHistoryOfAnotherLengthKeepsItsNewestEntries) {
  Caller brief(moduleOf("delayed, input = <history = 1>"));
  FunctionState own, loaded;
  for (const unsigned number : {2, 0}) {
    step(number, state);
    brief.run(inputsOf(number), 40, &own);
    own.endStep();
  }
  loaded.loadFromBytes(state.saveToBytes());
  EXPECT_TRUE(sameBits(brief.run(inputsOf(1), 40, &loaded), brief.run(inputsOf(1), 40, &own)));
  EXPECT_THAT([&] { brief.run(inputsOf(1), 40, &state); }, failsWith("with another recipe"));
}

/// Gives what follows `prefix` in the names that start with it.
FunctionState::Rename without(const std::string &prefix) {
  return [=](const std::string &name) {
    return name.starts_with(prefix) ? std::optional(name.substr(prefix.size())) : std::nullopt;
  };
}

std::string savedPart(const FunctionState &whole, const std::string &prefix) {
  FunctionState part;
  part.copyFrom(whole, without(prefix));
  return part.saveToBytes();
}

TEST_F(StatelessLinear, AHistoryLivesInTheScopeWithTheLongestPrefix) {
  EXPECT_THAT(caller.function.historyNames(),
              testing::UnorderedElementsAre("w.input", "w.weight", "w.grad_output"));
  Caller scoped(caller.module);
  FunctionState shared, rest, unused;
  scoped.scopes = {{"w.in", &shared}, {"w.i", &unused}, {"w.we", &shared}, {"v.", &unused}};
  for (const unsigned number : {2, 0, 1}) {
    EXPECT_TRUE(sameBits(scoped.run(inputsOf(number), 40, &rest), step(number, state)));
    shared.endStep();
    rest.endStep();
  }
  EXPECT_EQ(savedPart(shared, "pu"), savedPart(state, "w.inpu"));
  EXPECT_EQ(savedPart(shared, "igh"), savedPart(state, "w.weigh"));
  EXPECT_EQ(savedPart(rest, "w.g"), savedPart(state, "w.g"));
  EXPECT_EQ(savedPart(rest, "w.i"), FunctionState().saveToBytes());
  EXPECT_EQ(unused.saveToBytes(), FunctionState().saveToBytes());
  EXPECT_THAT([&] { scoped.run(inputsOf(0), 40, nullptr); },
              failsWith("needs a FunctionState for 'w.grad_output'"));
}

TEST_F(StatelessLinear, ACopyReplacesTheHistoriesThatItNames) {
  FunctionState used, loaded, fresh;
  step(2, state);
  step(0, used);
  // This step has not ended, so its amaxes are pending.
  caller.run(inputsOf(3), 40, &state);
  const std::string ofGradient = savedPart(used, "w.g"), before = used.saveToBytes();
  EXPECT_THAT(
      [&] {
        used.copyFrom(state, [](const std::string &name) -> std::string {
          return name == "w.weight" ? "w.input.pending" : name;
        });
      },
      failsWith("cannot be called 'w.input.pending'"));
  EXPECT_EQ(used.saveToBytes(), before);

  used.copyFrom(state, [](const std::string &name) {
    return name == "w.input" ? std::optional(name) : std::nullopt;
  });
  EXPECT_EQ(savedPart(used, "w.i"), savedPart(state, "w.i"));
  EXPECT_EQ(savedPart(used, "w.g"), ofGradient);
  EXPECT_NE(savedPart(state, "w.g"), ofGradient);

  loaded.loadFromBytes(state.saveToBytes());
  fresh.copyFrom(loaded, without(""));
  used.copyFrom(state, without(""));
  const Arrays expected = step(1, state);
  for (FunctionState *copy : {&fresh, &used}) {
    EXPECT_TRUE(sameBits(step(1, *copy), expected));
    EXPECT_EQ(copy->saveToBytes(), state.saveToBytes());
  }
}

TEST_F(StatelessLinear, ADiscardedStepLeavesNoTrace) {
  step(0, state);
  const std::string before = state.saveToBytes();
  const Tensor flag = toDevice(testDevice(), DType::F32, filledArray({}, 1));
  caller.run(inputsOf(3), 40, &state);
  state.endStep({.discardIf = flag});
  EXPECT_EQ(state.saveToBytes(), before);
  flag.write({0});
  caller.run(inputsOf(3), 40, &state);
  state.endStep({.discardIf = flag});
  EXPECT_NE(state.saveToBytes(), before);
}

TEST_F(StatelessLinear, AStateFollowsItsCallsToAnotherDevice) {
  if (!testsAGpu() || !F8C_CPU)
    GTEST_SKIP() << "it takes two devices";
  const Device cpu = Device::cpu();
  const Function onCpu(cpu, compile(ModelText{linearText(24, 24, "delayed")}, cpu));
  step(0, state);
  const std::string before = state.saveToBytes();
  const Arrays inputs = inputsOf(1);
  auto input = [&](const char *name) { return toDevice(cpu, DType::BF16, inputs.at(name)); };
  onCpu.infer({input("x")}, {input("w"), input("b")}, {input("y.grad")}, {.state = &state});
  EXPECT_EQ(state.saveToBytes(), before);
  FunctionState stayed;
  step(0, stayed);
  EXPECT_TRUE(sameBits(step(1, state), step(1, stayed)));
}

TEST_F(StatelessLinear, RefusesWhatDoesNotFit) {
  const Arrays inputs = inputsOf(0);
  const Function &function = caller.function;
  const std::vector<TensorView> x = caller.given(caller.module.arguments(), inputs),
                                weights = caller.given(caller.module.parameters(), inputs);
  const Tensor y(testDevice(), DType::BF16, {40, 24});
  const std::span<std::byte> tape = caller.dirtyMemory(1 << 16);
  const FunctionOptions options{.state = &state};
  EXPECT_THAT([&] { function.forward(x, weights, {y}, tape); },
              failsWith("function 'linear': it has casts that remember their amaxes"));
  EXPECT_THAT([&] { function.forward(x, weights, {y}, tape.first(100), options); },
              failsWith("expected a tape of at least"));
  EXPECT_THAT([&] { function.forward(x, weights, {y}, tape.subspan(16), options); },
              failsWith("expected a tape that is aligned"));
  EXPECT_THAT([&] { function.infer(x, {weights[0]}, {y}, options); },
              failsWith("expected 2 parameters, but got 1"));
  EXPECT_THROW(function.infer(x, weights, {y}, {nullptr, &state, [](auto) { return nullptr; }}),
               OutOfMemoryError);
  EXPECT_THAT([&] { function.infer(x, weights, x, options); },
              failsWith("result 'y' overlaps argument 'x'"));
  const TensorView none;
  EXPECT_THAT(
      [&] { function.backward({none}, weights, tape, {none}, {none}, {none, none}, options); },
      failsWith("no tensor of this call tells the size of argument 'x'"));
  EXPECT_THAT([&] { function.needsArgument(1); }, failsWith("none at position 1"));
  EXPECT_THAT([&] { function.needsParameter(99); }, failsWith("none at position 99"));
}

TEST(DLPack, GivesAViewOfTheSameMemory) {
  std::array<std::uint16_t, 16> memory{};
  std::array<std::int64_t, 2> shape = {2, 3}, strides = {1, 4};
  DLTensor tensor{memory.data(), {kDLCUDA, 1},   2, {kDLBfloat, 16, 1},
                  shape.data(),  strides.data(), 4};
  EXPECT_EQ(viewOf(tensor),
            (TensorView{&memory[2], DType::BF16, {2, 3}, {DeviceKind::Cuda, 1}, {1, 4}}));
  tensor.strides = nullptr;
  tensor.device = {kDLCPU, 0};
  tensor.dtype = {kDLFloat, 16, 1};
  EXPECT_EQ(viewOf(tensor), (TensorView{&memory[2], DType::F16, {2, 3}}));
  tensor.dtype = {kDLInt, 32, 1};
  EXPECT_EQ(viewOf(tensor).dtype, DType::I32);
  tensor.dtype.bits = 64;
  EXPECT_EQ(viewOf(tensor).dtype, DType::I64);
  tensor.device.device_type = kDLROCM;
  EXPECT_THAT([&] { viewOf(tensor); }, failsWith("DLPack's device 10"));
  tensor.dtype = {kDLFloat, 64, 1};
  EXPECT_THAT([&] { viewOf(tensor); }, failsWith("DLPack's type 2 of 64 bits"));
}

} // namespace
} // namespace f8c::test
