/// What a GPU and the CPU must agree on to the byte.

#include "compiler/Compile.h"
#include "lib/Config.h"
#include "test/support/Model.h"

#include <cmath>

namespace f8c::test {
namespace {

class TwoDevices : public testing::Test {
protected:
  void SetUp() override {
    if (!F8C_CPU || !testsAGpu())
      GTEST_SKIP() << "it needs both a GPU and the CPU device";
  }
};

/// The bytes of the cast and of its scale, step after step.
std::vector<std::vector<std::byte>> castOn(const Device &device, const std::string &text,
                                           const std::vector<Array> &steps) {
  const Module module = compile(ModelText{text}, {device.target()});
  Context context(device);
  Layer layer(context, "cast", module, {});
  std::vector<std::vector<std::byte>> outputs;
  for (const Array &x : steps) {
    const Tensor q(device, module.results()[0].dtype, x.shape), scale(device, DType::F32, {});
    (void)layer.forward({toDevice(device, module.arguments()[0].dtype, x)}, {q, scale});
    context.endStep();
    outputs.insert(outputs.end(), {q.readBytes(), scale.readBytes()});
  }
  return outputs;
}

TEST_F(TwoDevices, CastToTheSameBytesAndScales) {
  for (const DType from : {DType::BF16, DType::F16, DType::F32}) {
    const std::vector<Array> steps = {
        randomArray({130, 203}, 1, 3, from), randomArray({5, 203}, 2, 500, from),
        asMatrix(allValuesOf(from == DType::F32 ? DType::BF16 : from), 203),
        filledArray({1, 203}, -0.0F), randomArray({260, 203}, 3, 1e-3F, from)};
    for (const auto &[to, keys] : {std::pair{DType::F8E4M3FN, "margin = 0, power_of_two = false"},
                                   {DType::F8E5M2, "margin = 2, power_of_two = true"},
                                   {DType::F8E4M3FN, "scaling = delayed, history = 2"}}) {
      const std::string text = quantizeText(203, from, to, keys);
      EXPECT_TRUE(castOn(watchedDevice(), text, steps) == castOn(Device::cpu(), text, steps))
          << text;
    }
  }
}

TEST_F(TwoDevices, KeepTheSameScalingStateAndShareIt) {
  const std::string text = linearText(17, 10, "delayed");
  Model gpu(text), cpu(compile(ModelText{text}, {"cpu"}), Device::cpu());
  const std::filesystem::path path = scratchFolder() / "state";
  cpu.step(linearInputs(20, 17, 10, 0));
  cpu.context.saveState(path);
  gpu.infer(linearInputs(20, 17, 10, 0));
  gpu.context.loadState(path);
  for (unsigned seed = 1; seed < 4; ++seed) {
    gpu.step(linearInputs(20, 17, 10, seed));
    cpu.step(linearInputs(20, 17, 10, seed));
    EXPECT_TRUE(sameBits(gpu.state(), cpu.state()));
  }
}

} // namespace
} // namespace f8c::test
