#pragma once

/// What the compiler and the runtime both know about a kind of device.
///
/// This folder holds facts as plain data, and the choices that follow from them, such as a GEMM's
/// route. Nothing in it opens a device. `TargetInfo::parse` is the only reader of a target's name.

#include "f8c/TensorView.h"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace f8c {

/// The throughput of a device, as the work that it does in the time it takes to move one byte. The
/// figures are rough, and only rank schedules.
struct MachineModel {
  double kernelFlops, wideGemmFlops, float8GemmFlops, launches;
};

struct TargetInfo {
  /// The first GPU with float8 conversions and tensor cores.
  static constexpr int oldestCapability = 89;

  /// Reads a name such as "sm_90" or "cpu-avx2". "cpu" stands for the CPU of this machine.
  static std::optional<TargetInfo> parse(std::string_view name);
  /// The widest CPU target that this machine runs. Throws if it lacks AVX2.
  static TargetInfo hostCpu();
  static TargetInfo cpu(int vectorBits) { return {DeviceKind::Cpu, 0, vectorBits}; }
  static TargetInfo gpu(int capability) { return {DeviceKind::Cuda, capability}; }

  /// As an artifact records it.
  std::string name() const;
  bool isGpu() const { return kind == DeviceKind::Cuda; }
  bool hasClusters() const { return capability >= 90; }
  /// Whether cuBLASLt applies row scales and blocks of 128 itself, and whether it applies MX
  /// scales.
  bool hasHopperScaleModes() const { return capability == 90; }
  bool hasMxScaleMode() const { return capability >= 100; }
  MachineModel machineModel() const;
  bool operator==(const TargetInfo &) const = default;

  DeviceKind kind = DeviceKind::Cpu;
  /// A GPU's compute capability, such as 90. It is 0 for a CPU.
  int capability = 0;
  /// A CPU's vector width: 256 for x86-64-v3 (AVX2), or 512 for x86-64-v4. It is 0 for a GPU.
  int vectorBits = 0;
};

} // namespace f8c
