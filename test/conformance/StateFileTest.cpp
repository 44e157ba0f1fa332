#include "lib/io/Safetensors.h"
#include "test/support/Model.h"

#include <cmath>

namespace f8c::test {
namespace {

std::string delayedLinear(int history = 3) {
  return linearText(17, 10,
                    fmt::format("tensorwise, input = <scaling = delayed, history = {}>", history));
}

/// The input shrinks from step to step, so every entry of the history comes to matter.
Arrays inputsOf(unsigned step) {
  Arrays in = linearInputs(20, 17, 10, step);
  in["x"] = randomArray({20, 17}, step, 9.0F / static_cast<float>(step + 1));
  return in;
}

/// A model whose layer exists, with an empty history.
Model started(const std::string &text, bool fuse = true) {
  Model model(text, {.fuse = fuse});
  model.infer(inputsOf(0));
  return model;
}

TEST(StateFile, ResumesBitForBitUnderOtherFusion) {
  Model whole(delayedLinear()), resumed = started(delayedLinear(), /*fuse=*/false);
  for (unsigned step = 0; step < 2; ++step)
    whole.step(inputsOf(step));
  const std::filesystem::path path = scratchFolder() / "state";
  whole.context.saveState(path);
  resumed.context.loadState(path);
  for (unsigned step = 2; step < 6; ++step)
    EXPECT_TRUE(sameBits(resumed.step(inputsOf(step)), whole.step(inputsOf(step)))) << step;
  EXPECT_TRUE(sameBits(resumed.state(), whole.state()));
}

TEST(StateFile, HoldsTheAmaxOfAnUnfinishedStep) {
  Model whole(delayedLinear()), resumed = started(delayedLinear());
  whole.microBatch(inputsOf(0));
  const std::filesystem::path path = scratchFolder() / "state";
  whole.context.saveState(path);
  resumed.context.loadState(path);
  resumed.step(inputsOf(5));
  EXPECT_EQ(resumed.state()["layer/w.input"].values[0], amaxReference(inputsOf(0)["x"].values));
}

TEST(StateFile, Version1StillLoads) {
  Model model = started(delayedLinear());
  model.context.loadState("data/state-v1.safetensors");
  model.context.endStep();
  EXPECT_THAT(model.state()["layer/w.input"].values, testing::ElementsAre(7, 2, 5));
}

TEST(StateFile, ARefusedFileChangesNothing) {
  Model model(delayedLinear(2));
  model.step(inputsOf(0));
  const Arrays before = model.state();
  auto load = [&](const std::map<std::string, Values> &tensors, const std::string &version = "1") {
    return [=, &model] {
      Safetensors file{{}, {{"f8c.scaling_state", version}}};
      for (const auto &[name, values] : tensors)
        file.tensors[name] =
            StoredTensor::of(DType::F32, {std::ssize(values)},
                             {reinterpret_cast<const char *>(values.data()), values.size() * 4});
      const std::filesystem::path path = scratchFolder() / "state";
      file.save(path);
      model.context.loadState(path);
    };
  };
  const std::string name = "layer/w.input";
  EXPECT_THAT(load({}), failsWith("no history 'layer/w.input'"));
  EXPECT_THAT(load({{name, {1, 2}}, {"other", {1}}}), failsWith("no cast here is called 'other'"));
  EXPECT_THAT(load({{name, {1, 2, 3}}}), failsWith("to be F32 [2], but got F32 [3]"));
  EXPECT_THAT(load({{name, {1, -2}}}), failsWith("negative or non-finite"));
  EXPECT_THAT(load({{name, {INFINITY, 2}}}), failsWith("negative or non-finite"));
  EXPECT_THAT(load({{name, {1, 2}}}, "2"),
              failsWith("version 2, but this f8c reads up to version 1"));
  EXPECT_TRUE(sameBits(model.state(), before));
}

TEST(StateFile, ALayerHasAnyNameThatItCouldSave) {
  const Module module = compileForDevice(delayedLinear());
  Context context(watchedDevice());
  const Tensor w(context.device(), DType::BF16, {10, 17}), b(context.device(), DType::BF16, {10});
  auto make = [&](const std::string &name) {
    return Layer(context, name, module, {{"w", w.view()}, {"b", b.view()}});
  };
  EXPECT_THAT([&] { make("caf\xe9"); }, failsWith("expected a name that is UTF-8"));
  const std::string name = "=\"\\\n*/\u00e9";
  const Layer layer = make(name);
  const std::filesystem::path path = scratchFolder() / "state";
  context.saveState(path);
  context.loadState(path);
  EXPECT_TRUE(SafetensorsFile(path).tensors.contains(name + "/w.input"));
}

} // namespace
} // namespace f8c::test
