#pragma once

#include "f8c/Tensor.h"
#include "runtime/hal/Backend.h"

namespace f8c::cli {

/// A GEMM on random operands, with precomputed scales.
class RandomGemm {
public:
  /// Returns the device memory that the constructor would allocate.
  static double bytesFor(const Device &device, const GemmShape &shape);

  /// Allocates the operands, and runs the GEMM once.
  RandomGemm(const Device &device, const GemmShape &shape);

  /// Runs the whole GEMM, as a training step does.
  void run() const { run(shape.algorithm); }
  void run(const GemmAlgorithm &algorithm) const;
  /// Runs only the library call. Operands that the device widens are reused from an earlier run.
  void runBare() const;
  /// Returns the result of the last run.
  std::vector<std::byte> readResult() const { return result.readBytes(); }

  GemmShape shape;

private:
  Device device;
  Tensor result;
  std::vector<Tensor> inputs;
  runtime::DeviceMemory workspace;
  runtime::GemmOperands operands;
};

} // namespace f8c::cli
