#pragma once

#include "f8c/Device.h"

#include <functional>
#include <optional>

namespace f8c {
struct GemmShape;
namespace runtime {
struct GemmOperands;
} // namespace runtime
} // namespace f8c

namespace f8c::test {

struct Counts {
  int allocations = 0, loads = 0, gemms = 0;
  /// Allocated now, and the most at one time.
  std::size_t bytes = 0, peakBytes = 0;
  /// If set, it is called before each call of the GEMM library.
  std::function<void(const GemmShape &, const runtime::GemmOperands &, Stream)> onGemm;
  /// If set, the device's clocks show this, in seconds.
  std::optional<double> time;
  /// If set, the device claims this many ways to run each GEMM.
  std::optional<unsigned> algorithms;
};

/// The device that `$F8C_TEST_DEVICE` names: `cpu`, `cuda`, or by default the best one.
Device testDevice();
inline bool testsAGpu() { return testDevice().id().kind == DeviceKind::Cuda; }

/// The same, with new memory full of 0xFF bytes, which are NaN in every format.
Device watchedDevice(const std::shared_ptr<Counts> &counts = std::make_shared<Counts>());

} // namespace f8c::test
