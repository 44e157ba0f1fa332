#include "runtime/hal/cpu/Finish.h"

#include "lib/numerics/Formats.h"
#include "runtime/hal/cpu/Prefetch.h"
#include "runtime/hal/cpu/Threads.h"

#include <array>

namespace f8c::runtime::cpu {
namespace {

/// Each loop works on a run of this many elements, which stays in the L1 cache. Runs are short so
/// that the prefetches of later ones are always in flight.
constexpr std::int64_t runLength = 256;
using Run = std::array<float, runLength>;

void prefetchLater(const void *run, std::int64_t elementBytes) {
  for (std::int64_t at = 0; at < runLength * elementBytes; at += 64)
    prefetch(run, prefetchBytes + at);
}

/// Computes `to[i] = from[i] * factor * more[i]`, where a null `more` stands for ones. The factor
/// is a double because the product of two inverse scales may not fit an f32.
F8C_VECTORIZED void multiply(const float *from, float *to, std::int64_t count, double factor,
                             const float *more) {
  if (more)
    for (std::int64_t i = 0; i < count; ++i)
      to[i] = static_cast<float>(from[i] * (factor * more[i]));
  else
    for (std::int64_t i = 0; i < count; ++i)
      to[i] = static_cast<float>(from[i] * factor);
}

F8C_VECTORIZED void add(float *values, std::int64_t count, const void *addends, DType type) {
  Run wide;
  widen(type, addends, wide.data(), count);
  for (std::int64_t i = 0; i < count; ++i)
    values[i] += wide[i];
}

} // namespace

// A product that is not the result is never modified, so its cache lines need no write-back.
void finishGemm(const GemmShape &shape, const GemmOperands &operands, const float *product) {
  const bool isScaled = operands.lhsInverse && !shape.lhsScales.hasBlocks();
  const auto bytes = static_cast<std::int64_t>(sizeOf(shape.result));
  if ((product == operands.result && !isScaled && !shape.bias) ||
      !operands.enters(GemmStage::Finish, shape.m * shape.n * (4 + bytes)))
    return;
  const bool scalesColumns = shape.rhsScales.rows != 0;
  forEachRun(
      shape.m, shape.n, runLength, [&](std::int64_t row, std::int64_t column, std::int64_t count) {
        const std::int64_t first = (row * shape.n) + column;
        const float *sums = product + first;
        std::byte *result = static_cast<std::byte *>(operands.result) + (first * bytes);
        prefetchLater(sums, 4);
        prefetchLater(result, bytes);
        if (!isScaled && !shape.bias && !shape.accumulate)
          return narrow(shape.result, sums, result, count);
        alignas(64) Run values;
        if (isScaled)
          multiply(sums, values.data(), count,
                   double{operands.lhsInverse[row * shape.lhsScales.rows]} *
                       (scalesColumns ? 1 : *operands.rhsInverse),
                   scalesColumns ? operands.rhsInverse + column : nullptr);
        else
          std::copy_n(sums, count, values.data());
        if (shape.bias)
          add(values.data(), count,
              static_cast<const std::byte *>(operands.bias) + (column * bytes), shape.result);
        if (shape.accumulate)
          add(values.data(), count, result, shape.result);
        narrow(shape.result, values.data(), result, count);
      });
}

} // namespace f8c::runtime::cpu
