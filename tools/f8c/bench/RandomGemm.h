#pragma once

#include "f8c/Tensor.h"
#include "runtime/hal/Backend.h"

namespace f8c::cli {

/// A GEMM on random operands, whose scales are already made.
class RandomGemm {
public:
  /// What it would allocate.
  static double bytesFor(const Device &device, const GemmShape &shape);

  /// Runs it once.
  RandomGemm(const Device &device, const GemmShape &shape);

  /// As in a step.
  void run() const { run(shape.algorithm); }
  void run(const GemmAlgorithm &algorithm) const;
  /// The library's call alone. Any operands that the device widens for it are still there.
  void runBare() const;
  /// Of the last run.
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
