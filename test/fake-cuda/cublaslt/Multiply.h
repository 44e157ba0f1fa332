#pragma once

#include "test/fake-cuda/cublaslt/Problem.h"

namespace f8c::fake {

/// One call of cublasLtMatmul, which has been accepted.
struct Multiplication {
  /// Does it on the GPU `device`. Memory that is not there is an illegal address.
  void run(int device) const;

  Problem problem;
  const void *a, *b, *c;
  void *d;
  /// Copies of the host's, unless the problem has them on the device.
  float alpha, beta;
  const float *alphaOnDevice, *betaOnDevice;
  std::span<char> workspace;
  /// How much of k is summed; less than all in a defective algorithm.
  std::int64_t depth;
};

} // namespace f8c::fake
