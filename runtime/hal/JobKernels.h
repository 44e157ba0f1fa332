#pragma once

#include "f8c/Device.h"
#include "runtime/hal/History.h"
#include "runtime/hal/Jobs.h"

#include <span>

namespace f8c::runtime {

/// The work on shards, gradients and records that no model shapes. A model's own kernels do the
/// casts.
class JobKernels {
public:
  virtual ~JobKernels() = default;

  /// No job is empty.
  virtual void measure(std::span<const MeasureJob> jobs, Stream stream) const = 0;
  virtual void convert(const ConvertJob &job, Stream stream) const = 0;
  virtual void placeScales(const ScalesJob &job, Stream stream) const = 0;
  /// Of a packed matrix of bytes, which is padded as the device's GEMM needs.
  virtual void transpose(void *to, const void *from, std::int64_t rows, std::int64_t columns,
                         Stream stream) const = 0;
  /// Copies the record of each history into `records`, or `back` from there.
  virtual void moveRecords(History *const *histories, unsigned *records, std::size_t count,
                           bool back, Stream stream) const = 0;
  /// Makes every record infinite, so that none is appended: if `flag` is null, or is not zero.
  virtual void spoilRecords(const HistoryTable *table, const float *flag, Stream stream) const = 0;
  /// Turns the bits of an amax into an f32 that is 0 if it is finite and otherwise 1, or back.
  virtual void convertFlag(int *bits, bool toAmax, Stream stream) const = 0;
};

std::unique_ptr<JobKernels> createCpuJobKernels();
std::unique_ptr<JobKernels> createCudaJobKernels(int gpu);

/// Those of either kind of device.
std::unique_ptr<const JobKernels> createJobKernels(DeviceId device);

} // namespace f8c::runtime
