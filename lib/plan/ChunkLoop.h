#pragma once

#include "lib/plan/Buffer.h"

#include <algorithm>

namespace f8c {

struct Plan;
struct Step;

/// Consecutive forward steps that run once for each chunk of some rows, so that what they compute
/// on the way exists for one chunk at a time. A step is in the loop if one of its buffers has the
/// dimension `dim`.
///
/// Whole matrices enter and leave a loop through buffers that are chunks of them; see
/// `Buffer::whole`. A GEMM in a loop whose result lacks the dimension sums it over the chunks. A
/// loop over no rows runs once.
struct ChunkLoop {
  /// Returns the rows of the chunk that starts at row `first`.
  std::int64_t rowsAt(const Dims &dims, std::int64_t first = 0) const {
    return std::min(rows.at(dims) - first, chunk);
  }

  /// The dimension that has the rows of the current chunk. A call's sizes give it those of the
  /// first chunk, which is the largest.
  std::uint32_t dim;
  Extent rows;
  std::int64_t chunk;

  /// `linkLoops` finds these: the chunks, the GEMMs' sums, and the amaxes that each chunk starts at
  /// zero.
  std::vector<BufferId> chunks = {}, sums = {}, amaxes = {};
};

/// Returns the position of the loop whose dimension a buffer or a step has.
std::optional<std::uint32_t> findLoop(const Plan &plan, const Buffer &buffer);
std::optional<std::uint32_t> findLoop(const Plan &plan, const Step &step);
/// Fills in `Step::loop` and the lists of each loop.
void linkLoops(Plan &plan);

/// Some runs of a step that all have the same dimensions.
struct Runs {
  Dims dims;
  std::int64_t count;
};

/// Returns the runs of a step in one pass: one, or those of the full chunks and that of the last.
std::vector<Runs> runsOf(const Plan &plan, const Step &step, const Dims &dims);

} // namespace f8c
