#pragma once

#include "f8c/Device.h"

#include <span>
#include <vector>

namespace f8c {

/// A packed tensor that owns device memory, for programs with no tensor library of their own.
/// Copies share the memory.
class Tensor {
public:
  /// The contents start out undefined.
  Tensor(const Device &device, DType dtype, const Shape &shape);

  /// Moving a tensor copies the handle, so that none is ever empty.
  Tensor(const Tensor &) = default;
  Tensor &operator=(const Tensor &) = default;

  const TensorView &view() const { return contents; }
  DType dtype() const { return contents.dtype; }
  const Shape &shape() const { return contents.shape; }
  operator const TensorView &() const { return contents; }

  /// Sets every element from host memory, rounded to nearest even. Not for float8 tensors, which
  /// only a cast makes. An integer tensor takes only whole numbers that it can hold.
  void write(std::span<const float> values, Stream stream = nullptr) const;
  void write(std::initializer_list<float> values, Stream stream = nullptr) const {
    write(std::span(values), stream);
  }
  /// Waits for `stream` and returns every element. That is exact, except for integers past 2^24.
  std::vector<float> read(Stream stream = nullptr) const;

  /// Write and read the elements in their stored format.
  void writeBytes(std::span<const std::byte> bytes, Stream stream = nullptr) const;
  std::vector<std::byte> readBytes(Stream stream = nullptr) const;

private:
  Device device;
  std::shared_ptr<void> memory;
  TensorView contents;
};

} // namespace f8c
