#include "test/fake-cuda/tests/Fixture.h"

#include <thread>

namespace f8c::test {
namespace {

using Driver = Fixture;
using testing::ElementsAre;

TEST_F(Driver, ALookUpGivesTheSignatureOfItsVersion) {
  auto find = [](const char *name, int version) {
    void *function = &version;
    EXPECT_CUDA(cuGetProcAddress(name, &function, version, 0, nullptr));
    return function;
  };
  EXPECT_NE(find("cuMemAlloc", 3020), nullptr);
  EXPECT_NE(find("cuMemAlloc", 2000), find("cuMemAlloc", 3020));
  EXPECT_EQ(find("cuMemAlloc", 12000), find("cuMemAlloc", 3020));
  EXPECT_EQ(find("cuGraphLaunch", 9000), nullptr);
  EXPECT_EQ(find("cuNoSuchFunction", 12000), nullptr);
  void *function = nullptr;
  EXPECT_EQ(cuGetProcAddress("cuInit", &function, 99000, 0, nullptr), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Driver, RetainingAContextDoesNotMakeItCurrent) {
  std::thread([&] {
    CUcontext retained = nullptr;
    CUdeviceptr pointer = 0;
    EXPECT_CUDA(cuDevicePrimaryCtxRetain(&retained, 0));
    EXPECT_EQ(retained, primary);
    EXPECT_EQ(cuMemAlloc(&pointer, 4), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_CUDA(cuCtxPushCurrent(retained));
    EXPECT_CUDA(cuCtxSynchronize());
    EXPECT_CUDA(cuCtxPopCurrent(&retained));
    EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_CUDA(cuDevicePrimaryCtxRelease(0));
  }).join();
}

TEST_F(Driver, ARefusedAllocationHarmsNothing) {
  CUdeviceptr pointer = 0;
  EXPECT_EQ(cuMemAlloc(&pointer, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemAlloc(&pointer, std::size_t{1} << 42), CUDA_ERROR_OUT_OF_MEMORY);
  pointer = upload({1, 2});
  EXPECT_EQ(pointer % 256, 0);
  EXPECT_EQ(cuMemFree(pointer + 4), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemsetD32Async(pointer + 1, 0, 1, nullptr), CUDA_ERROR_INVALID_VALUE);
  EXPECT_THAT(download(pointer, 2), ElementsAre(1, 2));
}

TEST_F(Driver, LaunchesHaveLimits) {
  CUfunction kernel = build("");
  auto run = [&](std::array<unsigned, 3> grid, std::array<unsigned, 3> block, unsigned shared = 0) {
    CUdeviceptr p = 0;
    void *argument = &p;
    return cuLaunchKernel(kernel, grid[0], grid[1], grid[2], block[0], block[1], block[2], shared,
                          nullptr, &argument, nullptr);
  };
  EXPECT_CUDA(run({1, 65535, 1}, {1, 1, 1}));
  EXPECT_CUDA(run({1, 1, 1}, {16, 1, 64}, 48 << 10));
  for (const CUresult result :
       {run({0, 1, 1}, {1, 1, 1}), run({1U << 31, 1, 1}, {1, 1, 1}), run({1, 65536, 1}, {1, 1, 1}),
        run({1, 1, 65536}, {1, 1, 1}), run({1, 1, 1}, {33, 32, 1}), run({1, 1, 1}, {1, 1, 65}),
        run({1, 1, 1}, {1, 1, 1}, 49 << 10)})
    EXPECT_EQ(result, CUDA_ERROR_INVALID_VALUE);

  const int most = (capability() == 90 || capability() / 10 == 10 ? 227 : 99) << 10;
  const auto attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  EXPECT_EQ(cuFuncSetAttribute(kernel, attribute, most + 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_CUDA(cuFuncSetAttribute(kernel, attribute, most));
  EXPECT_CUDA(run({1, 1, 1}, {1, 1, 1}, most));
}

TEST_F(Driver, ACubinOfAnotherMajorVersionDoesNotLoad) {
  const std::string cubin = cuda::compileToCubin(sourceOf(""), "sm_75");
  CUmodule module = nullptr;
  EXPECT_EQ(cuModuleLoadData(&module, cubin.data()), CUDA_ERROR_NO_BINARY_FOR_GPU);
}

TEST_F(Driver, EventsAndTheDefaultStreamOrderWork) {
  CUfunction twice = build("*p *= 2;"), next = build("*p += 1;");
  const CUdeviceptr p = upload({1});
  const Handle<CUstream> free = newStream(), blocking = newStream(CU_STREAM_DEFAULT);
  EXPECT_CUDA(launch(twice, p, 1, 1, free.get()));
  order(free.get(), blocking.get());
  EXPECT_CUDA(launch(next, p, 1, 1, blocking.get()));
  EXPECT_CUDA(launch(twice, p, 1, 1));
  EXPECT_CUDA(launch(next, p, 1, 1, blocking.get()));
  EXPECT_THAT(download(p), ElementsAre(7));
}

TEST_F(Driver, AStreamMayHaveAPriority) {
  for (const char *name : {"cuCtxGetStreamPriorityRange", "cuStreamCreateWithPriority"}) {
    void *function = nullptr;
    EXPECT_CUDA(cuGetProcAddress(name, &function, 12000, 0, nullptr));
    EXPECT_NE(function, nullptr) << name;
  }
  int least = 0, greatest = 0;
  CUstream stream = nullptr;
  EXPECT_CUDA(cuCtxGetStreamPriorityRange(&least, &greatest));
  EXPECT_LT(greatest, least);
  EXPECT_CUDA(cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, greatest));
  EXPECT_CUDA(cuStreamDestroy(stream));
}

TEST_F(Driver, AFaultSurfacesLaterAndStays) {
  auto fault = [&](const char *body, CUresult expected) {
    CUdeviceptr p = allocate(64);
    EXPECT_CUDA(launch(build(body), p, 1, 1));
    EXPECT_EQ(cuCtxSynchronize(), expected);
    EXPECT_EQ(cuMemAlloc(&p, 4), expected);
    std::_Exit(HasFailure() ? 1 : 0);
  };
  const testing::ExitedWithCode passes(0);
  EXPECT_EXIT(fault("p[1ll << 40] = 0;", CUDA_ERROR_ILLEGAL_ADDRESS), passes, "");
  EXPECT_EXIT(fault("*(uint4 *)(p + 1) = uint4{1, 2, 3, 4};", CUDA_ERROR_MISALIGNED_ADDRESS),
              passes, "");
  EXPECT_EXIT(fault("__trap();", CUDA_ERROR_LAUNCH_FAILED), passes, "");
}

} // namespace
} // namespace f8c::test
