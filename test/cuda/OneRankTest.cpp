/// Sharding in a world of one, which is all that a single GPU can run of NCCL.

#include "runtime/hal/nccl/Nccl.h"
#include "test/support/CudaCaller.h"
#include "test/support/Model.h"

namespace f8c::test {
namespace {

class OneRank : public CudaCaller {
protected:
  void SetUp() override {
    try {
      runtime::cuda::Nccl::get();
    } catch (const Error &error) {
      GTEST_SKIP() << "it needs NCCL: " << error.what();
    }
  }

  static Group joinAlone() {
    const runtime::cuda::Nccl &nccl = runtime::cuda::Nccl::get();
    ncclUniqueId id{};
    nccl.check(nccl.ncclGetUniqueId(&id), "start");
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclComm_t own = nullptr;
    nccl.check(nccl.ncclCommInitRankConfig(&own, 1, id, 0, &config), "start");
    const Handle<ncclComm_t> destroy(own, nccl.ncclCommDestroy);
    return groupOf(own);
  }
};

TEST_F(OneRank, GivesTheBitsOfNoSharding) {
  const Group group = joinAlone();
  for (const char *recipe : {"delayed", "rowwise", "blockwise"}) {
    // In f32 the weight's gradient takes the same GEMM either way.
    Model plain(linearText(136, 272, recipe, DType::F32));
    Model sharded(plain.module, Context(watchedDevice(), group));
    for (const unsigned seed : {0, 1}) {
      const Arrays inputs = linearInputs(20, 136, 272, seed, DType::F32);
      EXPECT_TRUE(sameBits(sharded.step(inputs), plain.step(inputs))) << recipe;
    }
    EXPECT_TRUE(sameBits(sharded.state(), plain.state()));
    EXPECT_THAT(sharded.wideGathers(), testing::IsEmpty());
  }
}

TEST_F(OneRank, RefusesTheCallersCapture) {
  Context context(testDevice(), joinAlone());
  const Handle<CUstream> stream = newStream();
  capture(stream.get(), [&] {
    EXPECT_THAT([&] { context.endStep({stream.get()}); }, failsWith("cannot be captured"));
  });
}

} // namespace
} // namespace f8c::test
