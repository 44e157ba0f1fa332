#include "test/fake-cuda/tests/Fixture.h"

#include <thread>

namespace f8c::test {
namespace {

using testing::ElementsAre;

class CaptureRules : public Fixture {
protected:
  void begin(CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL) {
    EXPECT_CUDA(cuStreamBeginCapture(stream, mode));
    EXPECT_CUDA(cuMemsetD32Async(p, 1, 1, stream));
  }

  CUresult end() {
    CUgraph graph = nullptr;
    const CUresult result = cuStreamEndCapture(stream, &graph);
    EXPECT_EQ(graph != nullptr, result == CUDA_SUCCESS);
    return graph ? cuGraphDestroy(graph) : result;
  }

  void expectSpoils(const std::function<CUresult()> &call, CUresult expected) {
    begin();
    EXPECT_EQ(call(), expected);
    EXPECT_EQ(cuMemsetD32Async(p, 1, 1, stream), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    EXPECT_EQ(end(), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  }

  static CUresult allocateAndFree() {
    CUdeviceptr pointer = 0;
    const CUresult result = cuMemAlloc(&pointer, 4);
    return result == CUDA_SUCCESS ? cuMemFree(pointer) : result;
  }

  const CUdeviceptr p = upload({0, 0});
  const Handle<CUstream> owner = newStream(CU_STREAM_DEFAULT), other = newStream();
  CUstream stream = owner.get();
  const Handle<CUevent> event = newEvent();
};

TEST_F(CaptureRules, EachCaptureHasANumberOfItsOwnWhichItsForksShare) {
  auto numberOn = [](CUstream which) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
    EXPECT_CUDA(cuStreamGetCaptureInfo(which, &status, &id, nullptr, nullptr, nullptr, nullptr));
    EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
    return id;
  };
  begin();
  const cuuint64_t first = numberOn(stream);
  order(stream, other.get());
  EXPECT_EQ(numberOn(other.get()), first);
  order(other.get(), stream);
  EXPECT_CUDA(end());
  begin();
  EXPECT_NE(numberOn(stream), first);
  EXPECT_CUDA(end());
}

TEST_F(CaptureRules, AGraphRunsNothingUntilLaunchedAndKeepsItsArguments) {
  CUfunction next = build("*p += 1;");
  const Handle<CUgraphExec> graph = capture(stream, [&] {
    order(stream, other.get());
    EXPECT_CUDA(launch(next, p, 1, 1, stream));
    EXPECT_CUDA(launch(next, p + 4, 1, 1, other.get()));
    order(other.get(), stream);
    EXPECT_CUDA(launch(next, p + 4, 1, 1, stream));
  });
  EXPECT_THAT(download(p, 2), ElementsAre(0, 0));
  for (int i = 0; i < 3; ++i)
    EXPECT_CUDA(cuGraphLaunch(graph.get(), stream));
  EXPECT_THAT(download(p, 2), ElementsAre(3, 6));
}

TEST_F(CaptureRules, AllocatingOrWaitingSpoilsIt) {
  const CUresult unsupported = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  EXPECT_EQ(cuStreamBeginCapture(CU_STREAM_LEGACY, CU_STREAM_CAPTURE_MODE_GLOBAL), unsupported);
  expectSpoils(allocateAndFree, unsupported);
  expectSpoils(cuCtxSynchronize, unsupported);
  expectSpoils([&] { return cuStreamSynchronize(stream); }, unsupported);
  expectSpoils([&] { return cuStreamQuery(stream); }, unsupported);
  expectSpoils([&] { return cuEventRecord(event.get(), stream), cuEventSynchronize(event.get()); },
               CUDA_ERROR_CAPTURED_EVENT);
}

TEST_F(CaptureRules, SoDoesDependingOnOtherWork) {
  expectSpoils([&] { return cuMemsetD32Async(p, 1, 1, nullptr); },
               CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  EXPECT_CUDA(cuMemsetD32Async(p, 1, 1, other.get()));
  EXPECT_CUDA(cuEventRecord(event.get(), other.get()));
  expectSpoils([&] { return cuStreamWaitEvent(stream, event.get(), 0); },
               CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
}

TEST_F(CaptureRules, AForkMustJoin) {
  begin();
  order(stream, other.get());
  EXPECT_CUDA(cuMemsetD32Async(p, 1, 1, other.get()));
  EXPECT_EQ(end(), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
}

TEST_F(CaptureRules, TheModeSaysWhoMayAllocate) {
  auto onAnotherThread = [&] {
    CUresult result = CUDA_SUCCESS;
    std::thread([&] { cuCtxSetCurrent(primary), result = allocateAndFree(); }).join();
    return result;
  };
  expectSpoils(onAnotherThread, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  begin(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  EXPECT_CUDA(onAnotherThread());
  EXPECT_CUDA(end());

  begin();
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  EXPECT_CUDA(cuThreadExchangeStreamCaptureMode(&mode));
  allocate(4);
  EXPECT_CUDA(cuThreadExchangeStreamCaptureMode(&mode));
  EXPECT_CUDA(end());
}

} // namespace
} // namespace f8c::test
