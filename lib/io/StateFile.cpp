#include "lib/io/StateFile.h"

#include "lib/io/Safetensors.h"
#include "lib/support/Fail.h"
#include "lib/support/Limits.h"
#include "lib/support/Shape.h"

#include <algorithm>
#include <cstring>

namespace f8c {
namespace {

constexpr const char *versionKey = "f8c.scaling_state", *version = "1";
constexpr const char *pendingSuffix = ".pending";
/// The bits of the largest f32.
constexpr std::uint32_t largestFinite = 0x7f7fffff;

StoredTensor borrowAmaxes(const Shape &shape, const std::uint32_t *amaxes) {
  return StoredTensor::of(DType::F32, shape,
                          {reinterpret_cast<const char *>(amaxes), byteSize(DType::F32, shape)});
}

/// Takes a tensor of amaxes out of `file`.
std::vector<std::uint32_t> takeAmaxes(Safetensors &file, const std::string &name,
                                      const Shape &shape, std::uint32_t largest) {
  const auto node = file.tensors.extract(name);
  if (!node)
    fail("it has no history '{}', so it belongs to another model or recipe", name);
  const StoredTensor &tensor = node.mapped();
  if (tensor.dtype != "F32" || tensor.shape() != shape)
    fail("expected '{}' to be F32 {}, but got {} {}", name, toString(shape), tensor.dtype,
         toString(tensor.shape()));
  const std::vector<std::byte> bytes = tensor.convertTo(DType::F32);
  std::vector<std::uint32_t> amaxes(shape.elements());
  std::memcpy(amaxes.data(), bytes.data(), bytes.size());
  if (std::ranges::max(amaxes) > largest)
    fail("'{}' holds a negative or non-finite amax", name);
  return amaxes;
}

} // namespace

void checkHistoryName(const std::string &name) {
  checkTensorName(name);
  if (name == "__metadata__" || name.ends_with(pendingSuffix))
    fail("a history cannot be called '{}', since state files give that name another meaning", name);
}

std::string encodeState(const SavedHistories &histories) {
  Safetensors file{.tensors = {}, .metadata = {{versionKey, version}}};
  for (const auto &[name, contents] : histories) {
    file.tensors[name] =
        borrowAmaxes({std::ssize(contents.newestFirst)}, contents.newestFirst.data());
    if (contents.record)
      file.tensors[name + pendingSuffix] = borrowAmaxes({}, &*contents.record);
  }
  return file.toBytes();
}

std::map<std::string, std::uint32_t> lengthsIn(std::string_view bytes) {
  std::map<std::string, std::uint32_t> lengths;
  for (const auto &[name, tensor] : Safetensors::fromBytes(bytes).tensors)
    if (!name.ends_with(pendingSuffix))
      lengths[name] = std::clamp<std::int64_t>(tensor.shape().elements(), 1, maxHistory);
  return lengths;
}

SavedHistories decodeState(std::string_view bytes,
                           const std::map<std::string, std::uint32_t> &lengths) {
  Safetensors file = Safetensors::fromBytes(bytes);
  SavedHistories loaded;
  // Tools that edit safetensors tend to drop the metadata; such a file is of the first version.
  if (const auto stored = file.metadata.find(versionKey);
      stored != file.metadata.end() && stored->second != version)
    fail("it has format version {}, but this f8c reads up to version {}", stored->second, version);
  for (const auto &[name, length] : lengths) {
    loaded[name] = {takeAmaxes(file, name, {length}, largestFinite)};
    if (file.tensors.contains(name + pendingSuffix))
      loaded[name].record = takeAmaxes(file, name + pendingSuffix, {}, INT32_MAX).front();
  }
  if (!file.tensors.empty())
    fail("no cast here is called '{}', so it belongs to another model or recipe, or its "
         "layer has not been created yet",
         file.tensors.begin()->first);
  return loaded;
}

} // namespace f8c
