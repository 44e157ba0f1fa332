#pragma once

#include "runtime/hal/cuda/Copy.h"
#include "runtime/hal/cuda/GemmPasses.h"

#include <mutex>

namespace f8c::runtime::cuda {

/// The builtin kernels of one GPU, in two modules that are compiled through the cache. The core
/// module has the kernels that any training step may need. The other is compiled on first use,
/// since only sharding, routing and loss scaling need it.
class CudaBuiltinKernels : public BuiltinKernels {
  const Gpu &gpu;
  Handle<CUmodule> core;

public:
  static f8c::cuda::Source coreSource();

  explicit CudaBuiltinKernels(const Gpu &gpu) : gpu(gpu), core(gpu.compile(coreSource())) {}

  void load(Stream stream) const override { loaded(stream); }
  void appendAmaxes(const HistoryTable *table, std::size_t count, Stream stream) const override;
  void measure(std::span<const MeasureJob> jobs, Stream stream) const override;
  void convert(const ConvertJob &job, Stream stream) const override;
  void placeScales(const ScalesJob &job, Stream stream) const override;
  void transpose(void *to, const void *from, std::int64_t rows, std::int64_t columns,
                 Stream stream) const override;
  void moveRecords(History *const *histories, unsigned *records, std::size_t count, bool back,
                   Stream stream) const override;
  void spoilRecords(const HistoryTable *table, const float *flag, Stream stream) const override;
  void convertFlag(int *bits, bool toAmax, Stream stream) const override;
  void sumSquares(std::span<const SquaresJob> jobs, double *slots, const float *flag, NormPart *to,
                  Stream stream) const override;
  void finishNorm(const FinishNormJob &job, Stream stream) const override;
  void checkEnds(const CheckEndsJob &job, Stream stream) const override;
  void route(const RouteJob &job, Stream stream) const override;
  void storeEnds(int *to, std::span<const std::int32_t> ends, Stream stream) const override;

  const CopyKernels copies{gpu, core.get()};
  const CudaGemmPasses gemmPasses{gpu, core.get()};

private:
  struct OnDemand {
    Handle<CUmodule> module;
    CUfunction measure, convert, placeScales, transpose, moveRecords, spoilRecords, convertFlag;
    CUfunction sumSquares, sumSlots, finishNorm, checkEnds, route, storeEnds;
  };
  const OnDemand &loaded(Stream stream) const;

  CUfunction appendKernel = gpu.find(core.get(), "f8c_append_amaxes");
  mutable std::mutex mutex;
  mutable OnDemand onDemand = {};
};

} // namespace f8c::runtime::cuda
