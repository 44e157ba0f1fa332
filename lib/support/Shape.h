#pragma once

#include "f8c/TensorView.h"

#include <string>

namespace f8c {

/// The most elements in one tensor, which keeps all size arithmetic far inside 64 bits.
constexpr std::int64_t maxElements = std::int64_t(1) << 40;

/// The alignment in bytes of every allocation, and of every buffer inside one.
constexpr std::int64_t alignment = 256;

constexpr std::int64_t ceilDiv(std::int64_t value, std::int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr std::int64_t roundUp(std::int64_t value, std::int64_t multiple) {
  return ceilDiv(value, multiple) * multiple;
}

constexpr std::size_t aligned(std::size_t bytes) {
  return (bytes + alignment - 1) / alignment * alignment;
}

/// The bytes of a packed tensor.
std::size_t byteSize(DType type, const Shape &shape);

/// The strides of a packed, row-major tensor, in elements.
Shape packedStrides(const Shape &shape);

/// Returns the view with explicit strides.
TensorView withStrides(TensorView view);

/// Whether a view is packed and aligned to the 16 bytes that kernels and cuBLASLt need.
bool isUsableInPlace(const TensorView &view);

/// Formats a shape, such as "[?, 96]".
std::string toString(const Shape &shape);
/// Formats a size, such as "1.5 GiB".
std::string spellBytes(std::size_t bytes);
/// Formats a device, such as "cuda:0".
std::string toString(DeviceId device);

} // namespace f8c
