#pragma once

#include "f8c/TensorView.h"

#include <string>
#include <vector>

namespace f8c {

/// One cast in one layout, over all the calls that were reported.
struct CastReport {
  /// The cast's name, `<layer>/<weight>.<use>`, such as "mlp/fc1.weight.grad_output". A cast with
  /// several uses is named after the first.
  std::string name;
  DType dtype = DType::F8E4M3FN;
  std::int64_t elements = 0;
  /// The largest magnitude of the cast's input, or NaN.
  float amax = 0;
  /// The range of the cast's scales, over all blocks and calls. The scales of all-zero blocks, and
  /// NaN scales, count only if there are no others.
  float smallestScale = 0, largestScale = 0;
  /// The fractions of the elements that saturated, and that were nonzero but flushed to zero.
  double clippedShare = 0, flushedShare = 0;
  /// The signal-to-quantization-noise ratio in dB. Infinite if the cast is exact.
  double sqnr = 0;
};

struct GemmReport {
  /// `<layer>/<weight>.<gemm>`, such as "mlp/fc1.weight.gemm_output".
  std::string name;
  /// The signal-to-quantization-noise ratio in dB, against an f32 GEMM of the values before they
  /// were cast. Neither side includes the bias.
  double sqnr = 0;
};

/// Counts the training calls of a cast that guesses its scale, since its layer was made. A delayed
/// cast guesses from its history, and a dynamic power-of-two cast from the last step. A hit takes
/// one pass over the tensor. After a miss the tensor is cast again, with the amax that the first
/// pass found.
struct GuessReport {
  /// The cast's name, as in `CastReport`.
  std::string name;
  std::int64_t guesses = 0, hits = 0;
};

/// The float8 numerics of the calls between `Context::startReport` and `Context::finishReport`.
struct Report {
  /// Formats the report as tables.
  std::string toString() const;

  /// The casts and the GEMMs are in the order in which they first ran.
  std::vector<CastReport> casts;
  std::vector<GemmReport> gemms;
  /// The result of `Context::guessCounts`.
  std::vector<GuessReport> guesses;
  /// Descriptions of the first tensor that held a NaN, and the first that held an infinity; empty
  /// if there was none. A cast turns an infinity into NaN, and the search for both ends at the
  /// first NaN.
  std::string firstNan, firstInfinity;
};

} // namespace f8c
