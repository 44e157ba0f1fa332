#pragma once

/// Reads and allocates PyTorch's tensors through its Python API. The extension does not link
/// libtorch, so one build serves every version of PyTorch. Everything here needs the GIL.

#include "python/Native.h"

namespace f8c::python {

using Sizes = std::vector<std::int64_t>;

/// A `torch.dtype`, and f8c's name for it.
struct ElementType {
  /// Throws unless `dtype` is float32, float16, bfloat16, float8_e4m3fn, float8_e5m2, int32 or
  /// int64.
  explicit ElementType(nb::object dtype);

  nb::object torch;
  DType own;
};

/// A tensor's name in error messages, such as "argument 2".
struct Role {
  std::string spell() const;

  const char *kind;
  std::optional<std::size_t> index = {};
};

/// A tensor's memory, with a reference that keeps it alive.
struct Borrowed {
  nb::object tensor;
  TensorView view;
};

/// The tensors of one `torch.device`. Each method that takes a tensor throws `Error` unless it is a
/// tensor on that device with the expected type and shape.
class TorchDevice {
public:
  explicit TorchDevice(nb::object device);

  DeviceId id() const { return own; }

  /// Returns all of a tensor's sizes but the last.
  Sizes leadingSizesOf(nb::handle tensor, Role role) const;
  /// Views a tensor of shape `(*leading, width)` as a matrix. Copies it only if no strides can
  /// express that, or if its elements are misaligned.
  Borrowed matrix(nb::handle tensor, const Sizes &leading, std::int64_t width,
                  const ElementType &type, Role role) const;
  /// Views a tensor with its own rank. Copies it only if its elements are misaligned.
  Borrowed whole(nb::handle tensor, const Shape &shape, const ElementType &type, Role role) const;
  /// The memory of a packed vector of uint8.
  std::span<std::byte> bytesOf(nb::handle tensor, Role role) const;

  /// Allocates a packed tensor whose sizes are the tuple `sizes`. The view has `shape`, which must
  /// have as many elements.
  Borrowed allocate(nb::handle sizes, const Shape &shape, const ElementType &type) const;
  std::pair<nb::object, std::span<std::byte>> allocateBytes(std::size_t count) const;

private:
  /// Checks the class, device and element type, and returns the tuple of sizes.
  nb::object checkedSizesOf(nb::handle tensor, nb::handle dtype, Role role) const;
  void checkClass(nb::handle tensor, Role role) const;
  nb::object empty(nb::handle sizes, nb::handle dtype) const;
  Borrowed packedCopy(nb::handle tensor, const Shape &shape, DType dtype) const;

  nb::object device;
  DeviceId own;
  nb::module_ torch = nb::module_::import_("torch");
  nb::object tensorClass = torch.attr("Tensor"), emptyFunction = torch.attr("empty"),
             uint8 = torch.attr("uint8");
};

/// The tuple `(*leading, last)`.
nb::object tupleOf(std::span<const std::int64_t> leading, std::optional<std::int64_t> last = {});
std::int64_t productOf(const Sizes &sizes);

} // namespace f8c::python
