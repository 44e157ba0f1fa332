#include "f8c/Safetensors.h"
#include "lib/io/SafetensorsFolder.h"
#include "lib/support/Fail.h"
#include "lib/support/Internal.h"
#include "lib/support/Shape.h"

#include <deque>

namespace f8c {
namespace {

std::string_view textOfBytes(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char *>(bytes.data()), bytes.size()};
}

std::vector<std::byte> convertToStore(const std::string &name, DType from, const Shape &shape,
                                      std::vector<std::byte> bytes, DType to) try {
  const StoredTensor tensor = StoredTensor::of(from, shape, textOfBytes(bytes));
  tensor.checkSize();
  tensor.checkNeedsNoScale(to);
  if (from != to)
    return tensor.convertTo(to);
  return bytes;
} catch (const Error &error) {
  fail("cannot store the tensor '{}': {}", name, error.what());
}

} // namespace

class SafetensorsWriter::Impl {
public:
  struct Entry {
    /// The type to store. It is absent for U8.
    std::optional<DType> dtype;
    Shape shape;
    /// The contents are in `tensor` if it is set, and otherwise in `bytes`.
    std::optional<Tensor> tensor = {};
    std::vector<std::byte> bytes = {};
  };

  void add(const std::string &name, Entry entry) {
    checkTensorName(name);
    if (name == metadataKey)
      fail("a tensor cannot be called '{}', which safetensors reserves", name);
    if (!entries.emplace(name, std::move(entry)).second)
      fail("the tensor '{}' has been added already", name);
  }

  void write(const std::filesystem::path &path, const std::vector<std::string> &names,
             Stream stream) const {
    Safetensors file{.tensors = {}, .metadata = metadata};
    std::deque<std::vector<std::byte>> downloads;
    for (const std::string &name : names) {
      const auto &[dtype, shape, tensor, bytes] = entries.at(name);
      if (tensor && dtype)
        downloads.push_back(
            convertToStore(name, tensor->dtype(), shape, tensor->readBytes(stream), *dtype));
      const std::string_view contents = textOfBytes(tensor ? downloads.back() : bytes);
      file.tensors[name] =
          dtype ? StoredTensor::of(*dtype, shape, contents) : StoredTensor::ofBytes(contents);
    }
    file.save(path);
  }

  std::map<std::string, std::string> metadata = {{"format", "pt"}};
  std::map<std::string, Entry> entries;
};

SafetensorsWriter::SafetensorsWriter() : impl(std::make_unique<Impl>()) {}
SafetensorsWriter::SafetensorsWriter(SafetensorsWriter &&) noexcept = default;
SafetensorsWriter &SafetensorsWriter::operator=(SafetensorsWriter &&) noexcept = default;
SafetensorsWriter::~SafetensorsWriter() = default;

void SafetensorsWriter::add(const std::string &name, const Tensor &tensor,
                            const StoreOptions &options) {
  const DType stored = options.dtype.value_or(tensor.dtype());
  // An empty tensor shows now whether the types convert.
  convertToStore(name, tensor.dtype(), {0}, {}, stored);
  alive(impl).add(name, {.dtype = stored, .shape = tensor.shape(), .tensor = tensor});
}

void SafetensorsWriter::add(const std::string &name, DType dtype, const Shape &shape,
                            std::vector<std::byte> bytes, const StoreOptions &options) {
  const DType stored = options.dtype.value_or(dtype);
  alive(impl).add(name, {.dtype = stored,
                         .shape = shape,
                         .bytes = convertToStore(name, dtype, shape, std::move(bytes), stored)});
}

void SafetensorsWriter::addBytes(const std::string &name, std::string_view bytes) {
  const std::span<const std::byte> raw = std::as_bytes(std::span(bytes));
  alive(impl).add(name,
                  {.dtype = {}, .shape = {std::ssize(raw)}, .bytes = {raw.begin(), raw.end()}});
}

void SafetensorsWriter::setMetadata(const std::string &key, const std::string &value) {
  checkTensorName(key);
  checkTensorName(value);
  alive(impl).metadata[key] = value;
}

void SafetensorsWriter::save(const std::filesystem::path &path, const SaveOptions &options) const {
  std::vector<std::string> names;
  for (const auto &[name, entry] : alive(impl).entries)
    names.push_back(name);
  impl->write(path, names, options.stream);
}

void SafetensorsWriter::saveFolder(const std::filesystem::path &folder,
                                   const SaveOptions &options) const {
  std::map<std::string, std::size_t> sizes;
  for (const auto &[name, entry] : alive(impl).entries)
    sizes[name] = entry.dtype ? byteSize(*entry.dtype, entry.shape) : entry.bytes.size();
  writeSafetensorsFolder(
      folder, sizes, options.shardBytes,
      [&](const std::filesystem::path &file, const std::vector<std::string> &names) {
        impl->write(file, names, options.stream);
      });
}

} // namespace f8c
