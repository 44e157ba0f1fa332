#pragma once

#include "f8c/TensorView.h"

#include <memory>
#include <string>
#include <vector>

namespace f8c {
namespace runtime {
class Backend;
} // namespace runtime

/// A `CUstream` or `cudaStream_t`. Null is CUDA's default stream; the CPU ignores it, and has
/// finished a call's work when the call returns.
using Stream = void *;

/// A handle to a processor and its memory. Copies are cheap and share the device.
class Device {
public:
  /// Each throws an error that names what is missing if the device cannot be used.
  static Device cpu();
  static Device cuda(int index = 0);
  /// Returns the first GPU that can be used, and otherwise the CPU.
  static Device best();

  /// Moving a device copies it, so that no handle is ever empty.
  Device(const Device &) = default;
  Device &operator=(const Device &) = default;

  DeviceId id() const;
  /// The compile target that suits this device best, such as "sm_90" or "cpu-avx2".
  std::string target() const;
  /// Returns one line for a log. If `best` fell back to the CPU, the line says why. On a GPU, this
  /// first tries the GEMMs of each preset recipe, and the line ends with the `fallbacks`.
  std::string description() const;
  /// Returns each cause for which GEMMs have taken a slower route than the GPU's best, such as
  /// "outer_vec is refused". Their results are still correct.
  std::vector<std::string> fallbacks() const;
  /// Counts the failures behind `fallbacks`, so it is zero while that list is empty and grows
  /// whenever the list changes. It is cheap enough to ask after every call.
  std::size_t fallbackCount() const;
  /// Allocates device memory, aligned to 256 bytes, as a context does by default. Freeing it waits
  /// for the work that uses it.
  std::shared_ptr<void> allocate(std::size_t bytes) const;
  /// Waits until all work on `stream` has finished.
  void synchronize(Stream stream = nullptr) const;

private:
  friend struct Internal;
  explicit Device(std::shared_ptr<runtime::Backend> backend) : impl(std::move(backend)) {}

  std::shared_ptr<runtime::Backend> impl;
};

} // namespace f8c
