#include "f8c/Safetensors.h"
#include "lib/io/SafetensorsSet.h"
#include "lib/support/Fail.h"
#include "lib/support/Internal.h"
#include "lib/support/Shape.h"

namespace f8c {
namespace {

/// Returns the part of `stored` that has `shape`, and starts at entry `first` of the leading
/// dimension. As in `Group::shardOf`, a scalar counts as a vector of one.
StoredTensor storedShardOf(const StoredTensor &stored, const Shape &shape, std::int64_t first) {
  std::vector<std::int64_t> sizes = stored.sizes;
  sizes.resize(std::max<std::size_t>(sizes.size(), 1), 1);
  const std::int64_t entries = sizes[0];
  if (shape.rank() != sizes.size() ||
      !std::equal(shape.begin() + 1, shape.end(), sizes.begin() + 1) || first < 0 || shape[0] < 0 ||
      shape[0] > entries - first)
    fail("{} has no shard {} that starts at entry {}", toString(stored.shape()), toString(shape),
         first);
  stored.checkSize();
  sizes[0] = shape[0];
  const std::size_t bytesPerEntry = entries == 0 ? 0 : stored.bytes.size() / entries;
  return {stored.dtype, sizes,
          stored.bytes.substr(first * bytesPerEntry, shape[0] * bytesPerEntry)};
}

} // namespace

class SafetensorsReader::Impl {
public:
  explicit Impl(const std::filesystem::path &path) : path(path), set({path}) {}

  /// Returns `use(entry)`, and names the tensor in any error.
  template <typename Use>
  auto with(const std::string &name, const Use &use) {
    if (!set.contains(name))
      fail("'{}' has no tensor '{}'", path.string(), name);
    try {
      return use(set.at(name));
    } catch (const Error &error) {
      fail("cannot read the tensor '{}' of '{}': {}", name, path.string(), error.what());
    }
  }

  const std::filesystem::path path;
  SafetensorsSet set;
};

SafetensorsReader::SafetensorsReader(const std::filesystem::path &path)
    : impl(std::make_unique<Impl>(path)) {}
SafetensorsReader::SafetensorsReader(SafetensorsReader &&) noexcept = default;
SafetensorsReader &SafetensorsReader::operator=(SafetensorsReader &&) noexcept = default;
SafetensorsReader::~SafetensorsReader() = default;

bool SafetensorsReader::contains(const std::string &name) const {
  return alive(impl).set.contains(name);
}

std::vector<std::string> SafetensorsReader::names(const std::string &prefix) const {
  return alive(impl).set.names(prefix);
}

StoredInfo SafetensorsReader::infoOf(const std::string &name) const {
  return alive(impl).with(name, [](const SafetensorsSet::Entry &entry) {
    return StoredInfo{entry.tensor.dtype, entry.tensor.shape(), entry.file.metadata};
  });
}

void SafetensorsReader::read(const std::string &name, const Tensor &to,
                             const ReadOptions &options) const {
  to.writeBytes(read(name, to.dtype(), to.shape(), options), options.stream);
}

std::vector<std::byte> SafetensorsReader::read(const std::string &name, DType dtype,
                                               const Shape &shape,
                                               const ReadOptions &options) const {
  return alive(impl).with(name, [&](const SafetensorsSet::Entry &entry) {
    const StoredTensor &stored = entry.tensor;
    if (const Shape expected = options.whole.value_or(shape); stored.shape() != expected)
      fail("expected the shape {}, but got {}", toString(expected), toString(stored.shape()));
    stored.checkNeedsNoScale(dtype);
    if (!options.whole && options.first != 0)
      fail("expected ReadOptions::whole for a shard that starts at entry {}", options.first);
    const bool isWhole = shape == stored.shape() && options.first == 0;
    return (isWhole ? stored : storedShardOf(stored, shape, options.first)).convertTo(dtype);
  });
}

std::string_view SafetensorsReader::bytesOf(const std::string &name) const {
  return alive(impl).with(name,
                          [](const SafetensorsSet::Entry &entry) { return entry.tensor.bytes; });
}

} // namespace f8c
