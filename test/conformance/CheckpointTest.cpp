/// No policy or budget changes a bit, and each takes the memory that it says.

#include "test/support/Blocks.h"
#include "test/support/Checkpointing.h"
#include "test/support/RandomGraph.h"

#include <cmath>
#include <random>

namespace f8c::test {
namespace {

class AnyModel : public testing::TestWithParam<unsigned> {
protected:
  static constexpr std::int64_t rows = 67;

  /// The policies, and then budgets from the smallest up.
  std::vector<MemoryOptions> settings() {
    const runtime::DryRun dryRun = dryRunOf(module, rows);
    const std::size_t least = dryRun.frontier().back().bytes,
                      most = dryRun.frontier().front().bytes;
    return {{Checkpoint::None}, {Checkpoint::Selective},
            {Checkpoint::Amax}, {Checkpoint::Full},
            {.budget = least},  {.budget = least + (random() % (most - least + 1))}};
  }

  const std::string text = randomGraph(GetParam());
  const testing::ScopedTrace trace{__FILE__, __LINE__, text};
  const Module module = compileForDevice(text);
  std::mt19937 random{GetParam()};
};

TEST_P(AnyModel, GivesTheSameBitsInTheMemoryThatWasForecast) {
  // Two micro-batches in the first step, and then one without some gradients.
  auto train = [&](Model &model) {
    std::vector<Arrays> outcomes = {model.microBatch(randomInputs(module, rows, 1, 2))};
    outcomes.push_back(model.step(randomInputs(module, rows, 2, 0.5F)));
    const Arrays inputs = randomInputs(module, rows, 3, 4);
    for (unsigned index = GetParam(); const auto &[name, array] : inputs)
      if (++index % 3 == 0)
        model.unwanted.insert(name);
    outcomes.push_back(model.step(inputs));
    outcomes.push_back(model.state());
    return outcomes;
  };
  std::vector<Arrays> expected;
  for (const MemoryOptions &options : settings()) {
    SCOPED_TRACE(fmt::format("policy {}, budget {}", static_cast<int>(options.checkpoint),
                             options.budget.value_or(0)));
    const auto counts = std::make_shared<Counts>();
    Model model(module, watchedDevice(counts));
    model.tensorDevice = watchedDevice();
    model.context.setMemoryOptions(options);
    const std::vector<Arrays> outcomes = train(model);
    if (expected.empty())
      expected = outcomes;
    for (std::size_t i = 0; i < outcomes.size(); ++i)
      EXPECT_TRUE(sameBits(outcomes[i], expected[i])) << i;

    EXPECT_EQ(counts->peakBytes,
              dryRunOf(module, rows, options.checkpoint).choose(options.budget).bytes);
    EXPECT_LE(counts->peakBytes, options.budget.value_or(SIZE_MAX));
    EXPECT_EQ(model.context.memoryUse().peakBytes, counts->peakBytes);
  }
}

TEST_P(AnyModel, RebuildsAnyResultsFromArgumentsThatWereSuppliedAgain) {
  const Arrays inputs = randomInputs(module, rows, 1);
  Model plain(module);
  const Arrays expected = plain.step(inputs);
  for (const Checkpoint policy : policies) {
    Model model(module);
    model.context.setMemoryOptions({policy});
    std::vector<Tensor> copies;
    model.betweenCalls = [&](Layer &layer, Tape &tape, const std::vector<Tensor> &arguments) {
      for (std::size_t i = 0; i < arguments.size(); ++i) {
        const TensorInfo &info = module.arguments()[i];
        tape.dropArgument(i);
        arguments[i].write(filledArray(arguments[i].view().shape, NAN).values);
        tape.supplyArgument(
            i, copies.emplace_back(toDevice(model.tensorDevice, info.dtype, inputs.at(info.name))));
      }
      std::vector<TensorView> views;
      std::map<std::string, Tensor> rebuilt;
      const std::size_t certain = random() % module.results().size();
      for (const TensorInfo &info : module.results())
        views.push_back(views.size() == certain || random() % 2 == 0
                            ? rebuilt
                                  .emplace(info.name, Tensor(model.tensorDevice, info.dtype,
                                                             expected.at(info.name).shape))
                                  .first->second.view()
                            : TensorView());
      layer.rebuild(tape, views);
      for (const auto &[name, tensor] : rebuilt)
        EXPECT_TRUE(sameBits(tensor.read(), expected.at(name).values)) << name;
    };
    EXPECT_TRUE(sameBits(model.step(inputs), expected)) << static_cast<int>(policy);
    EXPECT_TRUE(sameBits(model.state(), plain.state())) << static_cast<int>(policy);
  }
}

INSTANTIATE_TEST_SUITE_P(Checkpoint, AnyModel, testing::Range(0U, randomGraphCount()));

class AnyPreset : public testing::TestWithParam<std::string> {};

TEST_P(AnyPreset, GivesTheSameBitsAcrossLayersWithTwoTapesAlive) {
  const Module module = compileForDevice(blockText(Block::Llama, 600, 48), {.recipe = GetParam()});
  Stack plain(module, 2, 35);
  const std::vector expected = {plain.step(1, 2), plain.step(2, 2)};
  ASSERT_TRUE(std::isnormal(amaxReference(expected[1].at("gate1.grad 0").values)));

  const std::size_t most = plain.counts->peakBytes,
                    least = smallestBudgetOf([&] {
                      Stack(module, 2, 35, {.budget = 1 << 15, .tapesPerLayer = 2}).run(2);
                    });
  EXPECT_LT(least, most);
  for (const MemoryOptions &options : {MemoryOptions{Checkpoint::Selective},
                                       {Checkpoint::Amax},
                                       {Checkpoint::Full},
                                       {.budget = (least + most) / 2, .tapesPerLayer = 2}}) {
    Stack stack(module, 2, 35, options);
    for (const unsigned seed : {1, 2})
      EXPECT_TRUE(sameBits(stack.step(seed, 2), expected[seed - 1]))
          << static_cast<int>(options.checkpoint);
    EXPECT_LE(stack.counts->peakBytes, options.budget.value_or(SIZE_MAX));
  }
}

INSTANTIATE_TEST_SUITE_P(Checkpoint, AnyPreset,
                         testing::Values("tensorwise", "delayed", "tensorwise_pow2", "rowwise",
                                         "rowwise_with_gw_hp", "blockwise", "mxfp8", "none"),
                         [](const auto &info) { return info.param; });

// Its residual stream is stored along the way, and its weights share launches.
TEST(Checkpoint, EveryPointOfADeepFunctionGivesTheSameBits) {
  const Module module =
      compileForDevice(blockText(Block::Llama, 37, 144, 4), {.recipe = "delayed"});
  const runtime::DryRun dryRun = dryRunOf(module, 135);
  const std::vector<runtime::Point> &curve = dryRun.frontier();
  ASSERT_GT(curve.size(), 4);
  Stack plain(module, 1, 135), stack(module, 1, 135);
  const std::size_t stride = testsAGpu() ? curve.size() / 3 : 1;
  for (std::size_t index = curve.size(); index > 0; index -= std::min(index, stride)) {
    stack.context.setMemoryOptions({.budget = curve[index - 1].bytes});
    EXPECT_TRUE(sameBits(stack.step(index), plain.step(index))) << index;
    EXPECT_EQ(stack.context.memoryUse().peakBytes, curve[index - 1].bytes);
  }
}

TEST(Checkpoint, APolicyMayChangeAtAnyTimeAndLoadsNothing) {
  const std::filesystem::path path = scratchFolder() / "block.f8c";
  compileForDevice(blockText(Block::Llama, 600, 48), {.recipe = "delayed"}).save(path);
  const Module module = Module::load(path);
  Stack plain(module, 1, 20), stack(module, 1, 20);
  for (const auto &[policy, repeated] : {std::pair{Checkpoint::Amax, 2},
                                         {Checkpoint::None, 0},
                                         {Checkpoint::Full, 2},
                                         {Checkpoint::Selective, 0}}) {
    stack.load(plain.tokens = --stack.tokens);
    stack.layers[0].setCheckpoint(std::nullopt);
    Tape before = stack.forward(0, 0);
    stack.layers[0].setCheckpoint(policy);
    const int gemms = stack.counts->gemms;
    Tape after = stack.forward(0, 1);
    stack.backward(0, before, 0);
    stack.backward(0, after, 1);
    stack.context.endStep();
    EXPECT_EQ(stack.counts->gemms - gemms, 3 + 6 + 6 + repeated);
    EXPECT_TRUE(sameBits(stack.outcome(), plain.step(plain.tokens, 2)));
  }
  EXPECT_EQ(stack.counts->loads, 1);
}

// No GEMM of forward reads the cast of x that keeps a history.
TEST(Checkpoint, ACastThatOnlyBackwardReadsIsRecordedOnce) {
  const Module module = compileForDevice(
      linearText(24, 24, "tensorwise, input_for_grad_weight = <scaling = delayed>"));
  for (const Checkpoint policy : policies) {
    Model model(module);
    model.context.setMemoryOptions({policy});
    model.unwanted = {"w"};
    const Arrays inputs = linearInputs(9, 24, 24);
    model.step(inputs);
    const Arrays state = model.state();
    ASSERT_EQ(state.size(), 1);
    EXPECT_EQ(state.begin()->second.values[0], amaxReference(inputs.at("x").values));
    EXPECT_EQ(state.begin()->second.values[1], 0);
  }
}

// The first layer's result is the caller's, so it cannot be kept to cast again.
TEST(Checkpoint, SelectiveRepeatsNoGemmWhoseResultIsReturned) {
  const Module module = compileForDevice(R"(
    !t = tensor<?x24xbf16>
    !w = tensor<24x24xbf16>
    func.func @both(%x: !t) -> (!t, !t) {
      %v = f8.param "v" : !w
      %w = f8.param "w" : !w
      %h = f8.linear %x, %v : (!t, !w) -> !t
      %y = f8.linear %h, %w : (!t, !w) -> !t
      return %h, %y : !t, !t
    })");
  const Arrays inputs = randomInputs(module, 9, 1), expected = Model(module).step(inputs);
  for (const auto &[policy, gemms] : {std::pair{Checkpoint::Selective, 6}, {Checkpoint::Amax, 7}}) {
    const auto counts = std::make_shared<Counts>();
    Model model(module, watchedDevice(counts));
    model.context.setMemoryOptions({policy});
    EXPECT_TRUE(sameBits(model.step(inputs), expected));
    EXPECT_EQ(counts->gemms, gemms);
  }
}

TEST(Checkpoint, AModelWithNoBackwardPassKeepsNothing) {
  const Module module =
      compileForDevice(quantizeText(24, DType::BF16, DType::F8E4M3FN, "scaling = delayed"));
  const Arrays inputs = randomInputs(module, 9, 1);
  runtime::DryRun dryRun = dryRunOf(module, 9);
  EXPECT_EQ(dryRun.savedBytesAt(dryRun.choose()), 0);
  Model plain(module), model(module);
  model.context.setMemoryOptions({Checkpoint::Full, dryRun.choose().bytes});
  EXPECT_TRUE(sameBits(model.step(inputs), plain.step(inputs)));
  EXPECT_TRUE(sameBits(model.state(), plain.state()));
}

TEST(Checkpoint, ADroppedArgumentIsNamedAndTheTapeStaysGood) {
  const Module module = compileForDevice(linearText(24, 24, "delayed"));
  Stack plain(module, 1, 9), stack(module, 1, 9);
  EXPECT_FALSE(Stack(module, 1, 9).forward(0).needsArgument(0));
  stack.layers[0].setCheckpoint(Checkpoint::Amax);
  stack.load(1);
  Tape tape = stack.forward(0);
  EXPECT_TRUE(tape.needsArgument(0));
  tape.dropArgument(0);
  const auto isDropped =
      failsWith("layer 'layer0': this call reads argument 'x', which was dropped");
  EXPECT_THAT([&] { stack.backward(0, tape); }, isDropped);
  EXPECT_THAT([&] { stack.layers[0].rebuild(tape, {stack.value(1)}); }, isDropped);
  EXPECT_THAT([&] { tape.dropArgument(1); }, failsWith("there is none at position 1"));
  TensorView shorter = stack.value(0);
  shorter.shape[0] = 8;
  EXPECT_THAT([&] { tape.supplyArgument(0, shorter); },
              failsWith("to have shape [9, 24], but got [8, 24]"));
  tape.supplyArgument(0, stack.value(0));
  EXPECT_THAT([&] { stack.layers[0].rebuild(tape, {shorter}); },
              failsWith("result 'y' to have shape"));
  stack.backward(0, tape);
  stack.context.endStep();
  EXPECT_TRUE(sameBits(stack.outcome(), plain.step(1)));
  EXPECT_THAT([&] { tape.needsArgument(0); }, failsWith("already been used"));
  EXPECT_THAT([&] { stack.layers[0].rebuild(tape, {stack.value(1)}); },
              failsWith("already been used"));
}

} // namespace
} // namespace f8c::test
