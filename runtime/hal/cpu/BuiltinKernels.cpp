#include "runtime/hal/cpu/BuiltinKernels.h"

#include "lib/numerics/Formats.h"
#include "lib/support/Shape.h"
#include "runtime/hal/cpu/Norm.h"
#include "runtime/hal/cpu/Routing.h"
#include "runtime/hal/cpu/Threads.h"

#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

namespace f8c::runtime::cpu {
namespace {

/// Loops work on runs of this many elements, which stay in the L1 cache.
constexpr std::int64_t runLength = 2048;
using Run = std::array<float, runLength>;

F8C_VECTORIZED void raiseEach(int *amaxes, const float *values, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i)
    amaxes[i] = std::max(amaxes[i], std::bit_cast<int>(values[i]) & INT32_MAX);
}

void raise(int &amax, int to) {
  const std::atomic_ref<int> shared(amax);
  int seen = shared.load();
  while (seen < to && !shared.compare_exchange_weak(seen, to)) {
  }
}

/// Computes the amax of each column in a strip, and then reduces the columns of each block.
void measureStrip(const MeasureJob &job, std::int64_t firstRow, std::int64_t endRow,
                  std::int64_t column) {
  const auto bytes = static_cast<std::int64_t>(sizeOf(job.type));
  const std::int64_t count = std::min<std::int64_t>(runLength, job.columns - column);
  std::array<int, runLength> amaxes{};
  Run values;
  for (std::int64_t row = firstRow; row < endRow; ++row) {
    const auto *first = static_cast<const std::byte *>(job.from) +
                        (((row * job.rowStride) + (column * job.columnStride)) * bytes);
    if (job.columnStride == 1)
      widen(job.type, first, values.data(), count);
    else
      for (std::int64_t i = 0; i < count; ++i)
        widen(job.type, first + (i * job.columnStride * bytes), &values[i], 1);
    raiseEach(amaxes.data(), values.data(), count);
  }
  const std::int64_t block = job.blockColumns == 0 ? job.columns : job.blockColumns;
  for (std::int64_t i = 0; i < count; i += block)
    raise(job.to[(column + i) / block],
          std::ranges::max(std::span(amaxes).subspan(i, std::min(block, count - i))));
}

F8C_VECTORIZED void divideAndAdd(float *values, std::int64_t count, float divisor,
                                 const float *addends) {
  if (divisor != 1)
    for (std::int64_t i = 0; i < count; ++i)
      values[i] /= divisor;
  if (addends)
    for (std::int64_t i = 0; i < count; ++i)
      values[i] += addends[i];
}

void convertRun(const ConvertJob &job, std::int64_t first, std::int64_t count) {
  const DType toType = job.toType, fromType = job.fromType;
  auto source = [&](std::int64_t index) {
    return static_cast<const std::byte *>(job.from) + (index * sizeOf(fromType));
  };
  std::byte *to = static_cast<std::byte *>(job.to) + (first * sizeOf(toType));
  Run values, addends;
  if (job.repeat == 1)
    widen(fromType, source(first), values.data(), count);
  else
    for (std::int64_t i = 0; i < count; ++i)
      widen(fromType, source((first + i) / job.repeat), &values[i], 1);
  if (job.accumulate)
    widen(toType, to, addends.data(), count);
  divideAndAdd(values.data(), count, job.divisor, job.accumulate ? addends.data() : nullptr);
  narrow(toType, values.data(), to, count);
}

constexpr std::int64_t side = 16;

/// Four rounds of interleaving row i with row i + 8 transpose a square.
void transposeSquare(std::uint8_t *to, std::int64_t toStride, const std::uint8_t *from,
                     std::int64_t fromStride) {
  using Row __attribute__((vector_size(side))) = std::uint8_t;
  Row rows[side], next[side];
  for (int i = 0; i < side; ++i)
    std::memcpy(&rows[i], from + (i * fromStride), side);
  for (int round = 0; round < 4; ++round) {
    for (int i = 0; i < side / 2; ++i) {
      const Row a = rows[i], b = rows[i + (side / 2)];
      next[2 * i] =
          __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
      next[(2 * i) + 1] = __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13,
                                                  29, 14, 30, 15, 31);
    }
    std::memcpy(rows, next, sizeof rows);
  }
  for (int i = 0; i < side; ++i)
    std::memcpy(to + (i * toStride), &rows[i], side);
}

/// Tiles are staged in a buffer on the stack, so that loads and stores both use whole cache lines
/// whatever the strides.
constexpr std::int64_t tileSide = 128;

void transposeTile(std::uint8_t *to, std::int64_t toStride, const std::uint8_t *from,
                   std::int64_t fromStride, std::int64_t rows, std::int64_t columns) {
  alignas(64) std::array<std::uint8_t, tileSide * tileSide> in, out;
  for (std::int64_t row = 0; row < rows; ++row)
    std::memcpy(&in[row * tileSide], from + (row * fromStride), columns);
  for (std::int64_t row = 0; row < rows; row += side)
    for (std::int64_t column = 0; column < columns; column += side)
      transposeSquare(&out[(column * tileSide) + row], tileSide, &in[(row * tileSide) + column],
                      tileSide);
  for (std::int64_t column = 0; column < columns; ++column)
    std::memcpy(to + (column * toStride), &out[column * tileSide], rows);
}

class CpuBuiltinKernels : public BuiltinKernels {
public:
  void appendAmaxes(const HistoryTable *table, std::size_t, Stream) const override {
    for (History *history : std::span(table->histories, table->count)) {
      if (!history)
        continue;
      const unsigned amax = std::exchange(history->record, History::nothing);
      if (amax >= History::infinity)
        continue;
      const std::span ring(reinterpret_cast<unsigned *>(history + 1), history->length);
      history->newest = (history->newest + history->length - 1) % history->length;
      ring[history->newest] = amax;
      history->past = history->mostRecent ? amax : std::ranges::max(ring);
    }
  }

  void measure(std::span<const MeasureJob> jobs, Stream) const override {
    for (const MeasureJob &job : jobs)
      inParallel(job.rows, job.rows * job.columns, [&](std::int64_t worker, std::int64_t workers) {
        for (std::int64_t column = 0; column < job.columns; column += runLength)
          measureStrip(job, job.rows * worker / workers, job.rows * (worker + 1) / workers, column);
      });
  }

  void convert(const ConvertJob &job, Stream) const override {
    forEachRun(1, job.count, runLength, [&](std::int64_t, std::int64_t first, std::int64_t count) {
      convertRun(job, first, count);
    });
  }

  void placeScales(const ScalesJob &job, Stream) const override {
    forEachRun(1, job.cells(), runLength,
               [&](std::int64_t, std::int64_t first, std::int64_t count) {
                 for (std::int64_t cell = first; cell < first + count; ++cell)
                   job.place(cell);
               });
  }

  void transpose(void *to, const void *from, std::int64_t rows, std::int64_t columns,
                 Stream) const override {
    const std::int64_t across = ceilDiv(columns, tileSide),
                       tiles = ceilDiv(rows, tileSide) * across;
    inParallel(tiles, rows * columns, [&](std::int64_t worker, std::int64_t workers) {
      for (std::int64_t tile = tiles * worker / workers; tile < tiles * (worker + 1) / workers;
           ++tile) {
        const std::int64_t row = tile / across * tileSide, column = tile % across * tileSide;
        transposeTile(static_cast<std::uint8_t *>(to) + (column * rows) + row, rows,
                      static_cast<const std::uint8_t *>(from) + (row * columns) + column, columns,
                      std::min(tileSide, rows - row), std::min(tileSide, columns - column));
      }
    });
  }

  void moveRecords(History *const *histories, unsigned *records, std::size_t count, bool back,
                   Stream) const override {
    for (std::size_t i = 0; i < count; ++i)
      if (back)
        histories[i]->record = records[i];
      else
        records[i] = histories[i]->record;
  }

  void spoilRecords(const HistoryTable *table, const float *flag, Stream) const override {
    for (History *history : std::span(table->histories, table->count))
      if (history && (!flag || *flag != 0))
        history->record = History::infinity;
  }

  void convertFlag(int *bits, bool toAmax, Stream) const override {
    const unsigned leastSet = toAmax ? 1 : History::infinity;
    const bool isSet = static_cast<unsigned>(*bits & INT32_MAX) >= leastSet;
    *bits = isSet ? std::bit_cast<int>(toAmax ? INFINITY : 1.0F) : 0;
  }

  void sumSquares(std::span<const SquaresJob> jobs, double *slots, const float *flag, NormPart *to,
                  Stream) const override {
    cpu::sumSquares(jobs, slots, flag, to);
  }
  void finishNorm(const FinishNormJob &job, Stream) const override {
    job.run([](double value) { return std::sqrt(value); });
  }

  void checkEnds(const CheckEndsJob &job, Stream) const override { cpu::checkEnds(job); }
  void route(const RouteJob &job, Stream) const override { cpu::route(job); }
  void storeEnds(int *to, std::span<const std::int32_t> ends, Stream) const override {
    std::ranges::copy(ends, to);
  }
};

} // namespace

std::unique_ptr<BuiltinKernels> createBuiltinKernels() {
  return std::make_unique<CpuBuiltinKernels>();
}

} // namespace f8c::runtime::cpu
