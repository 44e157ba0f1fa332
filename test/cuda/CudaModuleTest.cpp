/// A trainer's own kernels.

#include "test/support/Model.h"

namespace f8c::test {
namespace {

const CudaSource addSource = {.text = R"(#include "amount.h"
extern "C" __global__ void add(float *to, int count, float times) {
  if (const int i = blockIdx.x * blockDim.x + threadIdx.x; i < count)
    to[i] += times * amount;
})",
                              .headers = {{"amount.h", "constexpr float amount = 3;"}}};

TEST(CudaModule, RunsOnAStreamAndInAGraph) {
  const CudaModule module(testDevice(), addSource);
  const Tensor sums = toDevice(testDevice(), DType::F32, filledArray({300}, 0));
  Context context(testDevice());
  Graph graph(context, [&](Stream stream) {
    for (const int blocks : {0, 2})
      module.launch("add", blocks, stream, sums.view().data, 300, 2.0F);
  });
  for (int run = 0; run < 5; ++run)
    graph.run();
  EXPECT_THAT(sums.read(), testing::Each(30));
}

TEST(CudaModule, NamesWhatIsWrong) {
  EXPECT_THAT(
      [] { CudaModule(testDevice(), {"int i = misspelt;"}); },
      testing::ThrowsMessage<Error>(testing::AllOf(testing::StartsWith("NVRTC refused the source"),
                                                   testing::HasSubstr("misspelt"))));
  const CudaModule module(testDevice(), addSource);
  EXPECT_THAT([&] { module.launch("subtract", 1, nullptr); }, failsWith("find subtract"));
  EXPECT_THAT([&] { module.launch("add", -1, nullptr); }, failsWith("blocks for the kernel 'add'"));
}

} // namespace
} // namespace f8c::test
