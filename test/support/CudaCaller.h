#pragma once

/// The driver API, as a program that uses it directly sees it.

#include "lib/support/Handle.h"

#include <cuda.h>
#include <dlfcn.h>
#include <gtest/gtest.h>

#define EXPECT_CUDA(call) EXPECT_EQ(call, CUDA_SUCCESS)

/// For what a real GPU does not show, or not every time.
#define SKIP_UNLESS_STAND_IN()                                                                     \
  if (!f8c::test::callCounter())                                                                   \
  GTEST_SKIP() << "it needs the stand-ins"

namespace f8c::test {

/// The stand-ins' count of the calls of each function; null under the real driver.
inline auto callCounter() {
  return reinterpret_cast<int (*)(const char *)>(dlsym(RTLD_DEFAULT, "fakeCudaCalls"));
}

/// Makes the primary context of GPU 0 current.
class CudaCaller : public testing::Test {
protected:
  CudaCaller() {
    EXPECT_CUDA(cuInit(0));
    EXPECT_CUDA(cuDevicePrimaryCtxRetain(&primary, 0));
    EXPECT_CUDA(cuCtxSetCurrent(primary));
    // A child that is only forked cannot use CUDA.
    GTEST_FLAG_SET(death_test_style, "threadsafe");
  }
  ~CudaCaller() override {
    cuCtxSynchronize();
    cuCtxSetCurrent(nullptr);
    cuDevicePrimaryCtxRelease(0);
  }

  static Handle<CUstream> newStream(unsigned flags = CU_STREAM_NON_BLOCKING) {
    CUstream stream = nullptr;
    EXPECT_CUDA(cuStreamCreate(&stream, flags));
    return {stream, cuStreamDestroy};
  }

  static Handle<CUevent> newEvent() {
    CUevent event = nullptr;
    EXPECT_CUDA(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    return {event, cuEventDestroy};
  }

  /// Makes later work on `second` wait for what is on `first` now.
  static void order(CUstream first, CUstream second) {
    const Handle<CUevent> event = newEvent();
    EXPECT_CUDA(cuEventRecord(event.get(), first));
    EXPECT_CUDA(cuStreamWaitEvent(second, event.get(), 0));
  }

  /// In the strictest mode, which is also PyTorch's.
  static Handle<CUgraphExec> capture(CUstream stream, const std::function<void()> &work) {
    EXPECT_CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    EXPECT_NO_THROW(work());
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    EXPECT_CUDA(cuStreamEndCapture(stream, &graph));
    EXPECT_CUDA(cuGraphInstantiate(&executable, graph, 0));
    EXPECT_CUDA(cuGraphDestroy(graph));
    return {executable, cuGraphExecDestroy};
  }

  CUcontext primary = nullptr;
};

} // namespace f8c::test
