#pragma once

/// What a plan makes of each parameter, and in which forms one rank of a group gathers it.

#include "lib/plan/Gemm.h"
#include "runtime/hal/Jobs.h"
#include "runtime/schedule/Flow.h"

namespace f8c::runtime {

/// A GEMM operand that is nothing but a parameter, cast or rounded.
struct Form {
  /// Whether every rank finds all of its scales, so that none travel.
  bool hasCommonScales() const { return blockRows == 0; }

  BufferId matrix;
  /// None if it is wide.
  std::optional<BufferId> inverse;
  ScaleLayout grid;
  bool transposed;
  std::uint32_t cast;
  /// The parameter's rows and columns that share a scale; 0 for all.
  std::int64_t blockRows, blockColumns;
  bool isReadInForward = false, isReadInBackward = false;
  /// The form that it is the transpose of, which travels in its place.
  std::optional<std::size_t> twin = {};

  /// Every rank casts this many rows, from the start of the block that its shard starts in.
  std::int64_t castRows = 0;
  /// The rows of blocks that several ranks have a part in. They share those blocks' amaxes, which
  /// start at `cutSlot`.
  std::vector<std::int64_t> cutBlocks = {};
  std::size_t cutSlot = 0;
};

/// A parameter, as a matrix whose rows are its leading dimension.
struct Weight {
  /// The bytes that each rank sends to each other one, of a form's matrix and of its scales.
  std::size_t matrixBytes(const format::PlanT &plan, const Form &form) const;
  std::size_t scaleBytes(const Form &form) const;
  /// The same for the parameter itself.
  std::size_t wideBytes() const { return shardRows * columns * sizeOf(type); }

  /// The layout of a form's scales if the parameter had `height` rows.
  ParameterGrid gridOf(const Form &form, std::int64_t height) const;
  /// The amaxes in one row of blocks.
  std::int64_t blocksAcross(const Form &form) const;

  BufferId parameter;
  DType type;
  std::int64_t rows, columns;
  /// Those of a full shard, and the range of this rank's.
  std::int64_t shardRows, firstRow, ownRows;
  /// If there are none, it is gathered as it is, and the plan casts it whole.
  std::vector<Form> forms = {};
  /// Why that is so, if the plan casts it to float8.
  std::string whyWide = {};
  /// The parts of launches that make its forms, and their amaxes that span ranks.
  std::vector<std::uint32_t> parts = {};
  std::vector<BufferId> amaxes = {};
};

/// One for each parameter, in order. A weight has forms if the plan reads nothing else of it, and
/// they take fewer bytes in a step than it does. If weights are `kept`, nothing is gathered twice.
std::vector<Weight> findWeights(const Flow &flow, int rank, int size, bool kept);

} // namespace f8c::runtime
