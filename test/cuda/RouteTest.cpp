/// The trials of GEMM routes. Suites.cmake also runs other suites on stand-ins with faults.

#include "test/support/CudaCaller.h"
#include "test/support/Model.h"

namespace f8c::test {
namespace {

using Routes = CudaCaller;

/// A library that is too old for a mode is a cause of fallbacks too, but no fault.
auto namesNoFault() { return testing::Not(testing::ContainsRegex("is (refused|wrong)")); }

/// Points the cache at an empty folder while it lives.
class EmptyCache {
public:
  EmptyCache() { setenv(variable, scratchFolder().c_str(), 1); }
  EmptyCache(const EmptyCache &) = delete;
  ~EmptyCache() { setenv(variable, usual.c_str(), 1); }

private:
  static constexpr const char *variable = "F8C_CACHE_DIR";
  const char *found = std::getenv(variable);
  const std::string usual = found ? found : "";
};

// A fallback gives right results, so only this test shows that a fast route is broken.
TEST_F(Routes, NoneFallsBackOnASoundGpu) {
  const Device device = Device::cuda();
  for (const char *recipe : {"none", "tensorwise", "rowwise", "blockwise", "mxfp8",
                             "rowwise, weight = <granularity = tensor>"}) {
    Model model(compileForDevice(linearText(131, 530, recipe)), device);
    for (const int tokens : {17, 32})
      model.step(linearInputs(tokens, 131, 530));
  }
  EXPECT_THAT(device.description(), namesNoFault());
}

// Suites.cmake also runs this on a library that refuses the fast route.
TEST_F(Routes, TheCountOfFallbacksFollowsTheirList) {
  const Device device = Device::cuda();
  EXPECT_EQ(device.fallbackCount(), 0);
  Model(compileForDevice(linearText(160, 160, "blockwise")), device)
      .step(linearInputs(32, 160, 160));
  EXPECT_EQ(device.fallbackCount() == 0, device.fallbacks().empty());
}

TEST_F(Routes, AreTriedWhenALayerIsMadeAndThenFoundInTheCache) {
  SKIP_UNLESS_STAND_IN();
  const Module module = compileForDevice(linearText(160, 160, "blockwise"));
  const Device first = Device::cuda(), second = Device::cuda();
  const EmptyCache cache;
  auto gemmsOf = [](const std::function<void()> &work) {
    const int before = callCounter()("cublasLtMatmul");
    work();
    return callCounter()("cublasLtMatmul") - before;
  };
  auto stepOn = [&](const Device &device, int tokens) {
    return gemmsOf([&] { Model(module, device).step(linearInputs(tokens, 160, 160)); });
  };

  Context context(first);
  const Tensor w(first, DType::BF16, {160, 160}), b(first, DType::BF16, {160});
  EXPECT_GT(gemmsOf([&] { Layer(context, "layer", module, {{"w", w}, {"b", b}}); }), 3);
  // On sm_90 these token counts take different routes.
  EXPECT_EQ(stepOn(first, 17), 3);
  EXPECT_EQ(stepOn(first, 128), 3);
  EXPECT_EQ(stepOn(second, 17), 3);
}

TEST_F(Routes, ATrialSpoilsNoCapture) {
  const Device device = Device::cuda();
  const EmptyCache cache;
  const Handle<CUstream> stream = newStream();
  capture(stream.get(), [&] { EXPECT_THAT(device.description(), namesNoFault()); });
  EXPECT_FALSE(std::filesystem::is_empty(std::getenv("F8C_CACHE_DIR"))) << "no trial ran";
}

} // namespace
} // namespace f8c::test
