#include "lib/support/Shape.h"

#include "lib/support/Fail.h"

#include <algorithm>

namespace f8c {

Shape::Shape(std::initializer_list<std::int64_t> sizes) {
  for (std::int64_t size : sizes)
    append(size);
}

void Shape::append(std::int64_t size) {
  if (count == maxRank)
    fail("a tensor has more than the limit of {} dimensions", maxRank);
  sizes[count++] = size;
}

std::int64_t Shape::elements() const {
  // Zero sizes are left out of the product, so that they cannot hide other sizes that are too
  // large.
  std::int64_t product = 1;
  for (std::int64_t size : *this) {
    if (size < 0)
      fail("shape {} has a negative size", toString(*this));
    if (size > maxElements / product)
      fail("shape {} is past the limit of 2^40 elements", toString(*this));
    product *= std::max<std::int64_t>(size, 1);
  }
  return std::find(begin(), end(), 0) == end() ? product : 0;
}

std::size_t byteSize(DType type, const Shape &shape) { return sizeOf(type) * shape.elements(); }

Shape packedStrides(const Shape &shape) {
  Shape strides = shape;
  std::int64_t stride = 1;
  for (std::size_t axis = shape.rank(); axis-- > 0; stride *= shape[axis])
    strides[axis] = stride;
  return strides;
}

TensorView withStrides(TensorView view) {
  if (view.strides.rank() == 0)
    view.strides = packedStrides(view.shape);
  return view;
}

bool isUsableInPlace(const TensorView &view) {
  const Shape packed = packedStrides(view.shape);
  bool usable = reinterpret_cast<std::uintptr_t>(view.data) % 16 == 0;
  for (std::size_t axis = 0; axis < view.strides.rank(); ++axis)
    usable &= view.shape[axis] == 1 || view.strides[axis] == packed[axis];
  return usable || view.shape.elements() == 0;
}

TensorView slice(const TensorView &view, std::size_t axis, std::int64_t first, std::int64_t count) {
  if (axis >= view.shape.rank() || first < 0 || count < 0 || count > view.shape[axis] - first)
    fail("a view of shape {} has no {} entries from {} on along axis {}", toString(view.shape),
         count, first, axis);
  TensorView part = withStrides(view);
  part.shape[axis] = count;
  if (part.strides.rank() != view.shape.rank())
    fail("expected {} strides, but got {}", view.shape.rank(), part.strides.rank());
  if (view.data && part.shape.elements() > 0)
    part.data = static_cast<std::byte *>(view.data) +
                (first * part.strides[axis] * static_cast<std::int64_t>(sizeOf(view.dtype)));
  return part;
}

std::string toString(const Shape &shape) {
  std::string text;
  for (std::int64_t size : shape)
    text += (text.empty() ? "" : ", ") + (size == Shape::dynamic ? "?" : std::to_string(size));
  return "[" + text + "]";
}

std::string spellBytes(std::size_t bytes) {
  for (const auto &[shift, unit] : {std::pair{30, "GiB"}, {20, "MiB"}, {10, "KiB"}})
    if (bytes >> shift != 0)
      return fmt::format("{:.1f} {}", static_cast<double>(bytes) / (1 << shift), unit);
  return fmt::format("{} bytes", bytes);
}

std::string toString(DeviceId device) {
  return device.kind == DeviceKind::Cpu ? "cpu" : fmt::format("cuda:{}", device.index);
}

} // namespace f8c
