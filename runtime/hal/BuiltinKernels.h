#pragma once

#include "f8c/Device.h"
#include "runtime/hal/History.h"
#include "runtime/hal/Jobs.h"
#include "runtime/hal/NormJobs.h"
#include "runtime/hal/RoutingJobs.h"

#include <span>

namespace f8c::runtime {

/// The kernels for work on shards, gradients, routing and scaling state, which no model shapes.
/// They are a part of the runtime and not of any artifact, so the runtime is free to change them.
class BuiltinKernels {
public:
  virtual ~BuiltinKernels() = default;

  /// Compiles the kernels that a GPU otherwise compiles at their first use: all but `appendAmaxes`.
  /// That cannot happen during a stream capture.
  virtual void load(Stream) const {}

  /// Appends the record of each history that the table holds when the work runs. `count`, which is
  /// at least 1, is about how many that will be.
  virtual void appendAmaxes(const HistoryTable *table, std::size_t count, Stream stream) const = 0;
  /// No job may be empty.
  virtual void measure(std::span<const MeasureJob> jobs, Stream stream) const = 0;
  virtual void convert(const ConvertJob &job, Stream stream) const = 0;
  virtual void placeScales(const ScalesJob &job, Stream stream) const = 0;
  /// Transposes a packed matrix of bytes, which is padded as the device's GEMM needs.
  virtual void transpose(void *to, const void *from, std::int64_t rows, std::int64_t columns,
                         Stream stream) const = 0;
  /// Copies the record of each history into `records`, or `back` from there.
  virtual void moveRecords(History *const *histories, unsigned *records, std::size_t count,
                           bool back, Stream stream) const = 0;
  /// Makes every record infinite, so that none is appended, if `flag` is null or is not zero.
  virtual void spoilRecords(const HistoryTable *table, const float *flag, Stream stream) const = 0;
  /// Turns the bits of an amax into an f32 that is 0 if it is finite and otherwise 1, or back.
  virtual void convertFlag(int *bits, bool toAmax, Stream stream) const = 0;
  /// Writes this rank's part of a norm, with the value of `flag` if that is not null. `slots` is
  /// scratch memory for `SquaresJob::slots` sums. No job may be empty.
  virtual void sumSquares(std::span<const SquaresJob> jobs, double *slots, const float *flag,
                          NormPart *to, Stream stream) const = 0;
  virtual void finishNorm(const FinishNormJob &job, Stream stream) const = 0;

  virtual void checkEnds(const CheckEndsJob &job, Stream stream) const = 0;
  virtual void route(const RouteJob &job, Stream stream) const = 0;
  /// Fills a table from the host's memory. Unlike an upload, it does not wait for the stream.
  virtual void storeEnds(int *to, std::span<const std::int32_t> ends, Stream stream) const = 0;
};

} // namespace f8c::runtime
