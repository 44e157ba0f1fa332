/// What `f8c explain` lists is what reaches the GPU. Suites.cmake also runs this on other
/// architectures and on libraries with faults, and test/ranks has the same test with sharding.

#include "test/support/CudaCaller.h"
#include "test/support/DeviceWork.h"
#include "test/support/Model.h"
#include "test/support/RandomGraph.h"

namespace f8c::test {
namespace {

using ExplainedWork = CudaCaller;

TEST_F(ExplainedWork, IsWhatReachesTheDevice) {
  SKIP_UNLESS_STAND_IN();
  const Device device = Device::cuda();
  for (const char *recipe : {"none", "tensorwise", "rowwise", "blockwise", "mxfp8", "delayed",
                             "rowwise, weight = <granularity = tensor>"}) {
    Model model(compileForDevice(linearText(131, 530, recipe)), device);
    for (const auto &[tokens, policy] : {std::pair(17, Checkpoint::None), {32, Checkpoint::Full}}) {
      const Arrays inputs = linearInputs(tokens, 131, 530);
      model.context.setMemoryOptions({.checkpoint = policy});
      model.step(inputs);
      const DeviceWork reached = workReachingStandIns([&] { model.step(inputs); });
      EXPECT_EQ(reached,
                workExplained(model.module, device, {tokens}, {.memory = {.checkpoint = policy}}))
          << recipe << " with " << tokens << " tokens";
    }
  }
}

TEST_F(ExplainedWork, CountsEachChunkOfALoss) {
  SKIP_UNLESS_STAND_IN();
  const Device device = Device::cuda();
  Model model(compileForDevice(R"(
    !x = tensor<?x32xbf16>
    !w = tensor<80x32xbf16>
    func.func @f(%x: !x, %labels: tensor<?xi32>) -> tensor<f32> {
      %w = f8.param "w" : !w
      %loss = f8.linear_cross_entropy %x, %w, %labels {chunk = 32}
          : (!x, !w, tensor<?xi32>) -> tensor<f32>
      return %loss : tensor<f32>
    })"),
              device);
  const Arrays inputs = randomInputs(model.module, 80, 1);
  model.step(inputs);
  DeviceWork reached = workReachingStandIns([&] { model.step(inputs); });
  EXPECT_EQ(reached, workExplained(model.module, device, {80, 32}, {}));
  EXPECT_EQ(reached["gemm"], 3 * 3);

  // Only group ends may be in the host's memory.
  const Tensor x(device, DType::BF16, {80, 32}), loss(device, DType::F32, {});
  std::array<std::int32_t, 80> onHost = {};
  const TensorView labels{onHost.data(), DType::I32, {80}};
  EXPECT_THAT([&] { model.layer.value().infer({x, labels}, {loss}); },
              failsWith("expected argument 'arg1' to be on cuda"));
}

} // namespace
} // namespace f8c::test
