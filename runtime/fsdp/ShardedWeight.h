#pragma once

/// Decides in which form each parameter travels between ranks: as its casts, or as it is.

#include "lib/plan/Plan.h"

namespace f8c::runtime {

/// A weight cast, of which each rank makes its own rows.
struct ShardedCast : WeightCast {
  /// Whether each scale spans all rows. Every rank then computes all of them, and none travels.
  bool hasCommonScales() const { return blockRows == 0; }

  /// The position of the cast that this one is the transpose of, which travels in its place.
  std::optional<std::size_t> twin = {};
  /// Every rank casts this many rows, from the start of the block that its shard starts in.
  std::int64_t castRows = 0;
  /// The rows of blocks that a boundary between shards cuts. The ranks all-reduce the amaxes of
  /// these blocks, which start at the amax slot `cutSlot`.
  std::vector<std::int64_t> cutBlocks = {};
  std::size_t cutSlot = 0;
};

/// A parameter, as a matrix whose rows are its leading dimension.
struct ShardedWeight {
  /// These three return the bytes that each rank sends to each other one: of a cast's matrix, of
  /// its scales, and of the parameter itself.
  std::size_t matrixBytes(const Plan &plan, const ShardedCast &cast) const;
  std::size_t scaleBytes(const ShardedCast &cast) const;
  std::size_t wideBytes() const { return shardRows * columns * sizeOf(type); }
  /// Returns the number of amaxes in one row of blocks.
  std::int64_t blocksAcross(const ShardedCast &cast) const;

  BufferId parameter;
  std::string name;
  DType type;
  std::int64_t rows, columns;
  /// `shardRows` is `ceil(rows / ranks)`. This rank owns `ownRows` rows from `firstRow` on.
  std::int64_t shardRows, firstRow, ownRows;
  /// If there are no casts, the parameter is gathered as it is, and then cast whole.
  std::vector<ShardedCast> casts = {};
  /// Why there are no casts, if the model casts the parameter to float8.
  std::string whyWide = {};
  /// `castBuffers` comes from `findCastBuffers`. `amaxes` has those of its buffers that are amaxes
  /// over all rows, which the ranks must all-reduce.
  std::vector<BufferId> castBuffers = {}, amaxes = {};
};

/// Returns a weight for each parameter, in order. It travels as its casts if the plan reads nothing
/// else of it, and they take fewer bytes in a training step than it does. With `keepWeights`,
/// nothing is gathered twice in a step.
std::vector<ShardedWeight> shardWeights(const Plan &plan, int rank, int rankCount,
                                        bool keepWeights);

} // namespace f8c::runtime
