#include "runtime/hal/cuda/BuiltinKernels.h"

#include "lib/plan/Step.h"
#include "lib/support/Fail.h"
#include "lib/support/Shape.h"
#include "runtime/hal/cuda/Capture.h"
#include "runtime/hal/cuda/KernelArguments.h"

#include <algorithm>
#include <bit>

namespace f8c::runtime::cuda {
namespace {

/// The elements that one block processes, which is a few for each thread.
constexpr std::int64_t elementsPerBlock = 2048;

static_assert(std::extent_v<decltype(MeasureJobs::at)> == builtin::Measure::maxItems);

} // namespace

f8c::cuda::Source CudaBuiltinKernels::coreSource() {
  return {
#include "runtime/hal/cuda/CoreKernels.inc"
  };
}

const CudaBuiltinKernels::OnDemand &CudaBuiltinKernels::loaded(Stream stream) const {
  const std::scoped_lock lock(mutex);
  if (onDemand.module)
    return onDemand;
  if (stream && inspect(gpu, stream).capture)
    fail("a captured call cannot load kernels; call findOverflow once before the capture, or "
         "discard a step");
  Handle<CUmodule> module = gpu.compile({
#include "runtime/hal/cuda/BuiltinKernels.inc"
  });
  auto find = [this, in = module.get()](const char *symbol) { return gpu.find(in, symbol); };
  return onDemand = {.module = std::move(module),
                     .measure = find("f8c_measure"),
                     .convert = find("f8c_convert"),
                     .placeScales = find("f8c_place_scales"),
                     .transpose = find("f8c_transpose"),
                     .moveRecords = find("f8c_move_records"),
                     .spoilRecords = find("f8c_spoil_records"),
                     .convertFlag = find("f8c_convert_flag"),
                     .sumSquares = find("f8c_sum_squares"),
                     .sumSlots = find("f8c_sum_slots"),
                     .finishNorm = find("f8c_finish_norm"),
                     .checkEnds = find("f8c_check_ends"),
                     .route = find("f8c_route"),
                     .storeEnds = find("f8c_store_ends")};
}

void CudaBuiltinKernels::appendAmaxes(const HistoryTable *table, std::size_t count,
                                      Stream stream) const {
  gpu.launchWith(appendKernel, static_cast<std::int64_t>(count), stream, table);
}

void CudaBuiltinKernels::measure(std::span<const MeasureJob> jobs, Stream stream) const {
  for (MeasureJobs batch{}; !jobs.empty();) {
    const std::span<const MeasureJob> next = jobs.first(std::min(jobs.size(), std::size(batch.at)));
    std::ranges::copy(next, batch.at);
    std::int64_t workers = 1;
    for (const MeasureJob &job : next)
      workers = std::max(workers, ceilDiv(job.rows, 32) * ceilDiv(job.columns, elementsPerBlock));
    workers = std::min<std::int64_t>(workers, 4 * gpu.multiprocessors);
    gpu.launchWith(loaded(stream).measure, workers * std::ssize(next), stream, batch, workers);
    jobs = jobs.subspan(next.size());
  }
}

void CudaBuiltinKernels::convert(const ConvertJob &job, Stream stream) const {
  gpu.launchWith(loaded(stream).convert, ceilDiv(job.count, elementsPerBlock), stream, job);
}

void CudaBuiltinKernels::placeScales(const ScalesJob &job, Stream stream) const {
  gpu.launchWith(loaded(stream).placeScales, ceilDiv(job.cells(), elementsPerBlock), stream, job);
}

void CudaBuiltinKernels::transpose(void *to, const void *from, std::int64_t rows,
                                   std::int64_t columns, Stream stream) const {
  gpu.launchWith(loaded(stream).transpose, ceilDiv(rows, 128) * ceilDiv(columns, 128), stream, to,
                 from, rows, columns);
}

void CudaBuiltinKernels::moveRecords(History *const *histories, unsigned *records,
                                     std::size_t count, bool back, Stream stream) const {
  gpu.launchWith(loaded(stream).moveRecords,
                 ceilDiv(static_cast<std::int64_t>(count), elementsPerBlock), stream, histories,
                 records, count, static_cast<int>(back));
}

// Launches one block, since in a graph's replay only the device knows the number of histories.
void CudaBuiltinKernels::spoilRecords(const HistoryTable *table, const float *flag,
                                      Stream stream) const {
  gpu.launchWith(loaded(stream).spoilRecords, 1, stream, table, flag);
}

void CudaBuiltinKernels::convertFlag(int *bits, bool toAmax, Stream stream) const {
  gpu.launchWith(loaded(stream).convertFlag, 1, stream, bits, static_cast<int>(toAmax));
}

void CudaBuiltinKernels::sumSquares(std::span<const SquaresJob> jobs, double *slots,
                                    const float *flag, NormPart *to, Stream stream) const {
  const OnDemand &kernels = loaded(stream);
  gpu.call("clear memory", gpu.driver.fill, std::bit_cast<CUdeviceptr>(slots), 0,
           SquaresJob::slots * sizeof(double), static_cast<CUstream>(stream));
  for (SquaresJobs batch{}; !jobs.empty(); jobs = jobs.subspan(batch.count)) {
    batch.count = static_cast<int>(std::min(jobs.size(), std::size(batch.at)));
    std::int64_t tiles = 0;
    for (int index = 0; index < batch.count; ++index)
      tiles += (batch.at[index] = jobs[index]).tiles();
    gpu.launchWith(kernels.sumSquares, std::min<std::int64_t>(tiles, SquaresJob::slots), stream,
                   batch, slots);
  }
  gpu.launchWith(kernels.sumSlots, 1, stream, to, slots, flag);
}

void CudaBuiltinKernels::finishNorm(const FinishNormJob &job, Stream stream) const {
  gpu.launchWith(loaded(stream).finishNorm, 1, stream, job);
}

void CudaBuiltinKernels::checkEnds(const CheckEndsJob &job, Stream stream) const {
  gpu.launchWith(loaded(stream).checkEnds, 1, stream, job);
}

// Every block reads all of the choices, so they are at most one for each multiprocessor.
void CudaBuiltinKernels::route(const RouteJob &job, Stream stream) const {
  const std::int64_t blocks = ceilDiv(job.choices.count, 2 * blockThreads);
  gpu.launchWith(loaded(stream).route, std::clamp<std::int64_t>(blocks, 1, gpu.multiprocessors),
                 stream, job);
}

// The driver copies a launch's arguments at once, whereas a copy from pageable memory may wait.
void CudaBuiltinKernels::storeEnds(int *to, std::span<const std::int32_t> ends,
                                   Stream stream) const {
  EndsChunk chunk{};
  for (std::size_t first = 0; first < ends.size(); first += std::size(chunk.at)) {
    const std::size_t count = std::min(ends.size() - first, std::size(chunk.at));
    std::ranges::copy(ends.subspan(first, count), std::begin(chunk.at));
    gpu.launchWith(loaded(stream).storeEnds, 1, stream, to + first, chunk, static_cast<int>(count));
  }
}

} // namespace f8c::runtime::cuda
