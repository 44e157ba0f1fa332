#pragma once

#include "f8c/DType.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace f8c {

/// The size of one element, in bytes.
std::size_t sizeOf(DType type);
/// The type as a model spells it, such as "bf16".
std::string_view nameOf(DType type);

/// The sizes or strides of a tensor, outermost first. A shape never allocates.
class Shape {
public:
  static constexpr std::size_t maxRank = 8;
  /// A size that each call chooses; only a module's signature has these.
  static constexpr std::int64_t dynamic = -1;

  Shape() = default;
  Shape(std::initializer_list<std::int64_t> sizes);

  /// Adds an innermost dimension. Throws past `maxRank`.
  void append(std::int64_t size);
  std::size_t rank() const { return count; }
  /// The product of the sizes. Throws if one is negative, or if the product passes 2^40.
  std::int64_t elements() const;

  std::int64_t operator[](std::size_t axis) const { return sizes[axis]; }
  std::int64_t &operator[](std::size_t axis) { return sizes[axis]; }
  const std::int64_t *begin() const { return sizes.data(); }
  const std::int64_t *end() const { return sizes.data() + count; }
  bool operator==(const Shape &) const = default;

private:
  std::array<std::int64_t, maxRank> sizes{};
  std::size_t count = 0;
};

enum class DeviceKind : std::uint8_t { Cpu, Cuda };

/// The device on which memory resides.
struct DeviceId {
  DeviceKind kind = DeviceKind::Cpu;
  int index = 0;
  bool operator==(const DeviceId &) const = default;
};

/// A tensor in memory that the caller owns. A default view stands for an absent tensor.
///
/// Results are bit-identical for any strides and alignment. A view that is packed and aligned to 16
/// bytes is used in place; any other costs a copy.
struct TensorView {
  void *data = nullptr;
  DType dtype = DType::F32;
  Shape shape = {};
  DeviceId device = {};
  /// In elements, one for each dimension; empty means packed and row-major.
  Shape strides = {};

  bool isAbsent() const { return data == nullptr && shape.rank() == 0; }
  bool operator==(const TensorView &) const = default;
};

/// Returns a view of `count` entries along `axis`, from `first` on, in the same memory.
TensorView slice(const TensorView &view, std::size_t axis, std::int64_t first, std::int64_t count);

} // namespace f8c
