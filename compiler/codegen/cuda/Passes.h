#pragma once

#include "compiler/codegen/cuda/Schedule.h"

namespace f8c::compiler::cuda {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "compiler/codegen/cuda/Passes.h.inc"

/// The values of `tilingOf`. Each differs from the default in one choice, which only timing on a
/// GPU can judge.
enum class Tiling : uint8_t {
  Default,
  /// Each block covers more columns: a wider tile or strip, or the whole rows that a cluster would
  /// otherwise share. A kernel whose tile is wide by default gets a square one.
  Wide,
  /// The tiles are visited in the opposite order.
  Reversed,
  /// No sweep is unrolled, and one more block shares each multiprocessor.
  Lean,
  /// A kernel that transposes takes its tiles in grouped order, so that concurrent blocks write
  /// longer runs.
  Grouped,
};
constexpr int tilingCount = static_cast<int>(Tiling::Grouped) + 1;

} // namespace f8c::compiler::cuda
