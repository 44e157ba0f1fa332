/// What `f8c explain` lists is what reaches the GPU. Suites.cmake also runs this on other
/// architectures and on libraries with faults, and test/ranks has the same test with sharding.

#include "test/support/CudaCaller.h"
#include "test/support/DeviceWork.h"
#include "test/support/Model.h"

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

} // namespace
} // namespace f8c::test
