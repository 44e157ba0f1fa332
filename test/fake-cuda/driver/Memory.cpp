/// Allocating, filling and copying.

#include "test/fake-cuda/driver/AddressSpace.h"
#include "test/fake-cuda/driver/Settings.h"
#include "test/fake-cuda/driver/Stream.h"

#include <bit>
#include <cstring>

using namespace f8c::fake;

namespace {

struct Range {
  Range(CUdeviceptr address) : start(std::bit_cast<char *>(address)), isOnDevice(true) {}
  Range(const void *address) : start(static_cast<char *>(const_cast<void *>(address))) {}

  char *start;
  bool isOnDevice = false;
};

/// The ranges must be valid now, and still be so when the work is done. Host memory too is touched
/// only then: the driver may get to pageable memory sooner, but does not promise to.
void enqueue(CUstream handle, std::vector<Range> ranges, size_t bytes, Work work) {
  Stream &stream = findStream(handle);
  const int device = stream.context.device;
  std::erase_if(ranges, [](const Range &range) { return !range.isOnDevice; });
  for (const Range &range : ranges)
    require(bytes == 0 || AddressSpace::get().holds(range.start, bytes, device),
            CUDA_ERROR_INVALID_VALUE, "{} bytes at {} are not within one allocation", bytes,
            fmt::ptr(range.start));
  stream.enqueue([=, work = std::move(work)] {
    if (bytes == 0)
      return;
    for (const Range &range : ranges)
      AddressSpace::get().open(range.start, bytes, device, "a copy or fill");
    work();
  });
}

CUresult copy(std::string_view name, Range to, Range from, size_t bytes, CUstream stream) {
  return call(name, [&] {
    countCopy(name, bytes);
    enqueue(stream, {to, from}, bytes, [=] { std::memmove(to.start, from.start, bytes); });
  });
}

CUresult copyAndWait(std::string_view name, Range to, Range from, size_t bytes) {
  const CUresult result = copy(name, to, from, bytes, CU_STREAM_LEGACY);
  return result != CUDA_SUCCESS ? result : cuStreamSynchronize(CU_STREAM_LEGACY);
}

template <typename T>
CUresult fill(std::string_view name, CUdeviceptr to, T value, size_t count, CUstream stream) {
  return call(name, [&] {
    require(to % sizeof(T) == 0, CUDA_ERROR_INVALID_VALUE, "the address is misaligned");
    enqueue(stream, {to}, count * sizeof(T),
            [=] { std::fill_n(std::bit_cast<T *>(to), count, value); });
  });
}

CUdeviceptr allocate(Context &context, size_t bytes) {
  require(bytes > 0, CUDA_ERROR_INVALID_VALUE, "the size is zero");
  require(std::cmp_less_equal(bytes, Settings::get().memoryBytes - context.usedBytes),
          CUDA_ERROR_OUT_OF_MEMORY, "{} bytes are not free", bytes);
  char *start = AddressSpace::get().allocate(bytes, context.device);
  context.usedBytes += static_cast<std::int64_t>(bytes);
  return std::bit_cast<CUdeviceptr>(start);
}

void release(Context &context, CUdeviceptr pointer) {
  const size_t bytes = AddressSpace::get().free(Range(pointer).start, context.device);
  require(bytes > 0 || pointer == 0, CUDA_ERROR_INVALID_VALUE, "no allocation starts there");
  context.usedBytes -= static_cast<std::int64_t>(bytes);
}

} // namespace

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  return call(__func__, [&] {
    *total = Settings::get().memoryBytes;
    *free = *total - currentContext().usedBytes;
  });
}

CUresult cuMemAlloc(CUdeviceptr *pointer, size_t bytes) {
  return call(__func__, [&] {
    Context &context = currentContext();
    checkUnsafeCall();
    *pointer = allocate(context, bytes);
  });
}

// The real one mostly waits for the GPU, but does not promise to.
CUresult cuMemFree(CUdeviceptr pointer) {
  return call(__func__, [&] {
    Context &context = currentContext();
    checkUnsafeCall();
    release(context, pointer);
  });
}

CUresult cuMemHostAlloc(void **pointer, size_t bytes, unsigned flags) {
  return call(__func__, [&] {
    const Context &context = currentContext();
    checkUnsafeCall();
    require(bytes > 0, CUDA_ERROR_INVALID_VALUE, "the size is zero");
    require(flags == CU_MEMHOSTALLOC_DEVICEMAP, CUDA_ERROR_NOT_SUPPORTED,
            "only mapped memory is modelled");
    *pointer = AddressSpace::get().allocatePinned(bytes, context.device);
  });
}

CUresult cuMemFreeHost(void *pointer) {
  return call(__func__, [&] {
    const Context &context = currentContext();
    checkUnsafeCall();
    require(AddressSpace::get().free(pointer, context.device) > 0, CUDA_ERROR_INVALID_VALUE,
            "no allocation starts there");
  });
}

CUresult cuMemAllocAsync(CUdeviceptr *pointer, size_t bytes, CUstream stream) {
  return call(__func__, [&] { *pointer = allocate(findStream(stream).context, bytes); });
}

// The memory lasts as long as the work that frees it: until that has run or, if it is captured,
// until the graph is destroyed.
CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream handle) {
  return call(__func__, [&] {
    Stream &stream = findStream(handle);
    require(AddressSpace::get().holds(Range(pointer).start, 1, stream.context.device),
            CUDA_ERROR_INVALID_VALUE, "no allocation is there");
    const std::shared_ptr<Context> owner(&stream.context,
                                         [pointer](Context *gpu) { release(*gpu, pointer); });
    stream.enqueue([owner] {});
  });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
  return copyAndWait(__func__, to, from, bytes);
}
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
  return copyAndWait(__func__, to, from, bytes);
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  return copy(__func__, to, from, bytes, stream);
}
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(__func__, to, from, bytes, stream);
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(__func__, to, from, bytes, stream);
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return fill(__func__, to, value, count, stream);
}
CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return fill(__func__, to, value, count, stream);
}
