/// What every device must agree on with the CPU, to the byte.
///
/// The CPU's bytes are files in data/cpu, so that a build without the CPU device can run these
/// tests too. The run on the CPU shows that the files are current, and with F8C_TEST_RECORD=1
/// writes them.

#include "lib/support/Files.h"
#include "test/support/Model.h"

#include <xxhash.h>

#include <sstream>

namespace f8c::test {
namespace {

bool isRecording() { return std::getenv("F8C_TEST_RECORD") && !testsAGpu(); }

void expectTheCpusText(const std::filesystem::path &path, const std::string &text) {
  if (isRecording())
    writeFile(path, {text});
  EXPECT_EQ(text, readFile(path, SIZE_MAX));
}

/// A line for each step, with a hash of the cast's bytes, and its scale.
std::string describeCasts(const std::string &model, const std::vector<Array> &steps) {
  const Device device = watchedDevice();
  const Module module = compileForDevice(model);
  Context context(device);
  Layer layer(context, "cast", module, {});
  std::string text;
  for (const Array &x : steps) {
    const Tensor q(device, module.results()[0].dtype, x.shape), scale(device, DType::F32, {});
    (void)layer.forward({toDevice(device, module.arguments()[0].dtype, x)}, {q, scale});
    context.endStep();
    const std::vector<std::byte> bytes = q.readBytes();
    text += fmt::format("  {:016x} {:08x}\n", XXH3_64bits(bytes.data(), bytes.size()),
                        std::bit_cast<std::uint32_t>(scale.read().front()));
  }
  return text;
}

TEST(TwoDevices, CastToTheSameBytesAndScales) {
  std::string text;
  for (const DType from : {DType::BF16, DType::F16, DType::F32}) {
    const std::vector<Array> steps = {
        randomArray({130, 203}, 1, 3, from), randomArray({5, 203}, 2, 500, from),
        asMatrix(allValuesOf(from == DType::F32 ? DType::BF16 : from), 203),
        filledArray({1, 203}, -0.0F), randomArray({260, 203}, 3, 1e-3F, from)};
    for (const auto &[to, keys] :
         {std::pair{DType::F8E4M3FN, "margin = 0, power_of_two = false"},
          {DType::F8E5M2, "margin = 2, power_of_two = true"},
          {DType::F8E4M3FN, "scaling = delayed, history = 2"},
          {DType::F8E4M3FN, "scaling = delayed, history = 2, recast = false"}})
      text += fmt::format("{} to {}, {}\n{}", nameOf(from), nameOf(to), keys,
                          describeCasts(quantizeText(203, from, to, keys), steps));
  }
  expectTheCpusText("data/cpu/casts.txt", text);
}

TEST(TwoDevices, KeepTheSameScalingStateAndShareIt) {
  const std::filesystem::path firstState = "data/cpu/state.safetensors";
  Model model(linearText(17, 10, "delayed"));
  if (isRecording()) {
    model.step(linearInputs(20, 17, 10, 0));
    model.context.saveState(firstState);
  }
  model.infer(linearInputs(20, 17, 10, 0));
  model.context.loadState(firstState);
  std::ostringstream text;
  for (unsigned seed = 1; seed < 4; ++seed) {
    model.step(linearInputs(20, 17, 10, seed));
    for (const auto &[name, array] : model.state()) {
      // fmt's versions differ in how they write zero as a hexadecimal float.
      text << "step " << seed << ", " << name << ":" << std::hexfloat;
      for (const float value : array.values)
        text << " " << value;
      text << "\n";
    }
  }
  expectTheCpusText("data/cpu/states.txt", text.str());
}

} // namespace
} // namespace f8c::test
