#include "runtime/hal/JobKernels.h"
#include "lib/support/Shape.h"
#include "runtime/hal/cuda/Gpu.h"
#include "runtime/hal/cuda/KernelArguments.h"

#include <algorithm>

namespace f8c::runtime::cuda {
namespace {

/// Each of a block's threads gets a few.
constexpr std::int64_t jobItemsPerBlock = 2048;

/// They are compiled through the cache, and only for a context that comes to need them.
class CudaJobKernels : public JobKernels {
public:
  explicit CudaJobKernels(int index) : gpu(index) {}

  void measure(std::span<const MeasureJob> jobs, Stream stream) const override {
    for (MeasureJobs batch{}; !jobs.empty();) {
      const std::span<const MeasureJob> next =
          jobs.first(std::min(jobs.size(), std::size(batch.at)));
      std::ranges::copy(next, batch.at);
      std::int64_t workers = 1;
      for (const MeasureJob &job : next)
        workers = std::max(workers, ceilDiv(job.rows, 32) * ceilDiv(job.columns, jobItemsPerBlock));
      workers = std::min<std::int64_t>(workers, 4 * gpu.multiprocessors);
      gpu.launchWith(measureKernel, workers * std::ssize(next), stream, batch, workers);
      jobs = jobs.subspan(next.size());
    }
  }

  void convert(const ConvertJob &job, Stream stream) const override {
    gpu.launchWith(convertKernel, ceilDiv(job.count, jobItemsPerBlock), stream, job);
  }

  void placeScales(const ScalesJob &job, Stream stream) const override {
    gpu.launchWith(scalesKernel, ceilDiv(job.cells(), jobItemsPerBlock), stream, job);
  }

  void transpose(void *to, const void *from, std::int64_t rows, std::int64_t columns,
                 Stream stream) const override {
    gpu.launchWith(transposeKernel, ceilDiv(rows, 128) * ceilDiv(columns, 128), stream, to, from,
                   rows, columns);
  }

  void moveRecords(History *const *histories, unsigned *records, std::size_t count, bool back,
                   Stream stream) const override {
    gpu.launchWith(recordsKernel, ceilDiv(static_cast<std::int64_t>(count), jobItemsPerBlock),
                   stream, histories, records, count, static_cast<int>(back));
  }

  // One block, since only the device knows how many there will be when a graph is replayed.
  void spoilRecords(const HistoryTable *table, const float *flag, Stream stream) const override {
    gpu.launchWith(spoilKernel, 1, stream, table, flag);
  }

  void convertFlag(int *bits, bool toAmax, Stream stream) const override {
    gpu.launchWith(flagKernel, 1, stream, bits, static_cast<int>(toAmax));
  }

private:
  const Gpu gpu;
  const Handle<CUmodule> module = gpu.compile({
#include "runtime/hal/cuda/JobKernels.inc"
  });
  CUfunction measureKernel = gpu.find(module.get(), "f8c_measure"),
             convertKernel = gpu.find(module.get(), "f8c_convert"),
             scalesKernel = gpu.find(module.get(), "f8c_place_scales"),
             transposeKernel = gpu.find(module.get(), "f8c_transpose"),
             recordsKernel = gpu.find(module.get(), "f8c_move_records"),
             spoilKernel = gpu.find(module.get(), "f8c_spoil_records"),
             flagKernel = gpu.find(module.get(), "f8c_convert_flag");
};

} // namespace
} // namespace f8c::runtime::cuda

std::unique_ptr<f8c::runtime::JobKernels> f8c::runtime::createCudaJobKernels(int gpu) {
  return std::make_unique<cuda::CudaJobKernels>(gpu);
}
