#pragma once

#include "f8c/TensorView.h"

#include <string>
#include <vector>

namespace f8c {

/// One cast in one layout, over all the calls that were reported.
struct CastReport {
  /// `<layer>/<weight>.<use>` after its first use, such as "mlp/fc1.weight.grad_output".
  std::string name;
  DType dtype = DType::F8E4M3FN;
  std::int64_t elements = 0;
  /// The largest magnitude of its input, or NaN.
  float amax = 0;
  /// They differ if it has several blocks, or ran several times. Blocks of zeros and NaN scales
  /// count only if there is nothing else.
  float smallestScale = 0, largestScale = 0;
  /// The shares of the elements that saturated, and that became zero without having been.
  double clippedShare = 0, flushedShare = 0;
  /// In dB: the input's power over that of the cast's error. It is infinite if there is no error.
  double sqnr = 0;
};

struct GemmReport {
  /// `<layer>/<weight>.<gemm>`, such as "mlp/fc1.weight.gemm_output".
  std::string name;
  /// In dB, against an f32 GEMM of the values before they were cast. Neither has the bias.
  double sqnr = 0;
};

/// The training calls of a cast that guesses its scale, since its layer was made. A delayed cast
/// guesses from its history, and a dynamic power of two from the last step. A hit takes one pass
/// over the tensor. After a miss the tensor is cast again, with the amax that the first pass found.
struct GuessReport {
  /// As in `CastReport`.
  std::string name;
  std::int64_t guesses = 0, hits = 0;
};

/// What float8 did to the calls between `Context::startReport` and `Context::finishReport`.
struct Report {
  /// As tables.
  std::string toString() const;

  /// In the order in which they first ran.
  std::vector<CastReport> casts;
  std::vector<GemmReport> gemms;
  /// As `Context::guessCounts` gives them.
  std::vector<GuessReport> guesses;
  /// The first tensor in which each was seen, for people to read; empty if there was none. A cast
  /// turns an infinity into NaN, and the search for both ends at the first NaN.
  std::string firstNan, firstInfinity;
};

} // namespace f8c
