#include "f8c/Tensor.h"

#include "lib/numerics/Formats.h"
#include "lib/support/Fail.h"
#include "lib/support/Shape.h"
#include "runtime/hal/Backend.h"

namespace f8c {

Tensor::Tensor(const Device &device, DType dtype, const Shape &shape)
    : device(device), memory(device.allocate(byteSize(dtype, shape))),
      contents{memory.get(), dtype, shape, device.id()} {}

void Tensor::write(std::span<const float> values, Stream stream) const {
  if (contents.dtype == DType::F32)
    return writeBytes(std::as_bytes(values), stream);
  std::vector<std::byte> bytes(values.size() * sizeOf(contents.dtype));
  narrow(contents.dtype, values.data(), bytes.data(), values.size());
  writeBytes(bytes, stream);
}

std::vector<float> Tensor::read(Stream stream) const {
  std::vector<float> values(contents.shape.elements());
  if (contents.dtype == DType::F32)
    backendOf(device).download(values.data(), contents.data, values.size() * sizeof(float), stream);
  else
    widen(contents.dtype, readBytes(stream).data(), values.data(), values.size());
  return values;
}

void Tensor::writeBytes(std::span<const std::byte> bytes, Stream stream) const {
  if (bytes.size() != byteSize(contents.dtype, contents.shape))
    fail("expected {} elements for a tensor of shape {}, but got {}", contents.shape.elements(),
         toString(contents.shape), bytes.size() / sizeOf(contents.dtype));
  backendOf(device).upload(contents.data, bytes.data(), bytes.size(), stream);
}

std::vector<std::byte> Tensor::readBytes(Stream stream) const {
  std::vector<std::byte> bytes(byteSize(contents.dtype, contents.shape));
  backendOf(device).download(bytes.data(), contents.data, bytes.size(), stream);
  return bytes;
}

} // namespace f8c
