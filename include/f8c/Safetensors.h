#pragma once

/// Checkpoints in the safetensors format: single files, and Hugging Face's sharded folders.

#include "f8c/Tensor.h"

#include <filesystem>
#include <map>
#include <optional>

namespace f8c {

/// A tensor as a file describes it.
struct StoredInfo {
  /// The element type as the file spells it, such as "BF16". It may be one that f8c lacks.
  std::string dtype;
  Shape shape;
  /// The metadata of the file that holds the tensor.
  std::map<std::string, std::string> metadata;
};

struct ReadOptions {
  Stream stream = nullptr;
  /// If set, the stored tensor must have this shape, and only a shard of it is read: as many
  /// entries of the leading dimension as the destination has, from `first` on.
  std::optional<Shape> whole = {};
  std::int64_t first = 0;
};

/// Reads tensors by name. Files are memory-mapped, and a shard is opened when one of its tensors is
/// first needed. The error for a missing, misshapen or cut-off tensor names that tensor. A reader
/// serves one thread at a time.
class SafetensorsReader {
public:
  /// `path` is a safetensors file, an index such as `model.safetensors.index.json`, or a folder. A
  /// folder stands for its index or, if it has none, for all of its `*.safetensors` files.
  explicit SafetensorsReader(const std::filesystem::path &path);
  SafetensorsReader(SafetensorsReader &&) noexcept;
  SafetensorsReader &operator=(SafetensorsReader &&) noexcept;
  ~SafetensorsReader();

  bool contains(const std::string &name) const;
  /// Returns the names that begin with `prefix`, sorted.
  std::vector<std::string> names(const std::string &prefix = "") const;
  StoredInfo infoOf(const std::string &name) const;

  /// Fills `to` from the stored tensor, which must have its shape. Floats convert to f32, f16 or
  /// bf16, rounded once to nearest even, and integers to any integer type that holds them. Float8
  /// converts to and from no other type, since its scales are other tensors.
  void read(const std::string &name, const Tensor &to, const ReadOptions &options = {}) const;
  /// Reads into host memory in the same way, and returns packed elements.
  std::vector<std::byte> read(const std::string &name, DType dtype, const Shape &shape,
                              const ReadOptions &options = {}) const;
  /// Returns a tensor's bytes as they are stored. They are valid for as long as the reader lives.
  std::string_view bytesOf(const std::string &name) const;

private:
  class Impl;
  std::unique_ptr<Impl> impl;
};

struct StoreOptions {
  /// The type to store, converted as by `SafetensorsReader::read`; by default the tensor's own.
  std::optional<DType> dtype = {};
};

struct SaveOptions {
  /// The stream whose work the tensors are read after.
  Stream stream = nullptr;
  /// For `saveFolder`: the most bytes of tensors in one file. A larger tensor has a file to itself.
  std::size_t shardBytes = 5'000'000'000;
};

/// Collects tensors under unique names, and writes them. A failure or a crash leaves the earlier
/// checkpoint or the new one, whole. Equal contents give identical files.
class SafetensorsWriter {
public:
  SafetensorsWriter();
  SafetensorsWriter(SafetensorsWriter &&) noexcept;
  SafetensorsWriter &operator=(SafetensorsWriter &&) noexcept;
  ~SafetensorsWriter();

  /// Shares the tensor's memory, which is read at each save. The host holds one file at a time.
  void add(const std::string &name, const Tensor &tensor, const StoreOptions &options = {});
  /// Adds packed elements from host memory.
  void add(const std::string &name, DType dtype, const Shape &shape, std::vector<std::byte> bytes,
           const StoreOptions &options = {});
  /// Adds a vector of type U8, such as the result of `Context::saveStateToBytes`.
  void addBytes(const std::string &name, std::string_view bytes);
  /// Sets an entry of each file's metadata. At first there is only the `"format": "pt"` that
  /// transformers expects.
  void setMetadata(const std::string &key, const std::string &value);

  /// Writes one file.
  void save(const std::filesystem::path &path, const SaveOptions &options = {}) const;
  /// Writes `model.safetensors` or, if that would pass `shardBytes`, shards and their
  /// `model.safetensors.index.json`. Makes the folder if need be, and afterwards removes the files
  /// of the checkpoint that this one replaces.
  void saveFolder(const std::filesystem::path &folder, const SaveOptions &options = {}) const;

private:
  class Impl;
  std::unique_ptr<Impl> impl;
};

} // namespace f8c
