#include "runtime/hal/cpu/Norm.h"

#include "lib/numerics/Formats.h"
#include "lib/support/Shape.h"
#include "runtime/hal/cpu/Threads.h"

#include <array>
#include <numeric>

namespace f8c::runtime::cpu {
namespace {

/// Element i is added to lane `i % lanes`, so every vector width gives the same bits.
constexpr std::int64_t lanes = 16;
/// A tile is widened in runs that stay in the L1 cache.
constexpr std::int64_t runLength = 2048;

/// `count` is a multiple of `lanes`.
F8C_VECTORIZED double sumOfSquares(const float *values, std::int64_t count) {
  std::array<double, lanes> sums{};
  for (std::int64_t first = 0; first < count; first += lanes)
    for (std::int64_t lane = 0; lane < lanes; ++lane) {
      const double value = values[first + lane];
      sums[lane] += value * value;
    }
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

double sumOfTile(const SquaresJob &job, std::int64_t tile) {
  const auto bytes = static_cast<std::int64_t>(sizeOf(job.type));
  const auto *from = static_cast<const std::byte *>(job.from);
  const std::int64_t end = std::min<std::int64_t>((tile + 1) * SquaresJob::tileElements, job.count);
  std::array<float, runLength> values;
  double sum = 0;
  for (std::int64_t first = tile * SquaresJob::tileElements; first < end; first += runLength) {
    const std::int64_t count = std::min(runLength, end - first), padded = roundUp(count, lanes);
    if (job.isPacked)
      widen(job.type, from + (first * bytes), values.data(), count);
    else
      for (std::int64_t i = 0; i < count; ++i)
        widen(job.type, from + (job.offsetOf(first + i) * bytes), &values[i], 1);
    std::fill(values.begin() + count, values.begin() + padded, 0.0F);
    sum += sumOfSquares(values.data(), padded);
  }
  return sum;
}

} // namespace

void sumSquares(std::span<const SquaresJob> jobs, double *slots, const float *flag, NormPart *to) {
  std::int64_t tiles = 0, elements = 0;
  for (const SquaresJob &job : jobs) {
    tiles += job.tiles();
    elements += job.count;
  }
  const std::int64_t used = std::min<std::int64_t>(tiles, SquaresJob::slots);
  inParallel(used, elements, [&](std::int64_t worker, std::int64_t workers) {
    for (std::int64_t slot = used * worker / workers; slot < used * (worker + 1) / workers;
         ++slot) {
      double sum = 0;
      for (const SquaresJob &job : jobs)
        for (std::int64_t tile = job.firstTileOf(static_cast<int>(slot)); tile < job.tiles();
             tile += SquaresJob::slots)
          sum += sumOfTile(job, tile);
      slots[slot] = sum;
    }
  });
  *to = {std::accumulate(slots, slots + used, 0.0), flag ? *flag : 0, 0};
}

} // namespace f8c::runtime::cpu
