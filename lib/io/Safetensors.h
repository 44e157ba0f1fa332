#pragma once

#include "f8c/TensorView.h"
#include "lib/support/Files.h"

#include <map>

namespace f8c {

/// One tensor of a safetensors file, with borrowed bytes.
struct StoredTensor {
  /// The element type as the file spells it, such as "BF16". It may be one that f8c does not know.
  std::string dtype;
  std::vector<std::int64_t> sizes;
  std::string_view bytes;

  static StoredTensor of(DType dtype, const Shape &shape, std::string_view bytes);
  /// Returns a vector of type U8.
  static StoredTensor ofBytes(std::string_view bytes);
  bool operator==(const StoredTensor &) const = default;
  Shape shape() const;
  /// Whether the tensor has one of the two float8 types that f8c reads.
  bool isFloat8() const;
  /// Throws if the tensor has a type that `convertTo` reads, and more or fewer bytes than its shape
  /// needs.
  void checkSize() const;
  /// Throws if a conversion to `type` would go from float8 to another type, or the other way.
  void checkNeedsNoScale(DType type) const;
  /// Returns the elements as `type`, rounded once to nearest even. Integers convert only to an
  /// integer type that holds them, and floats only to a float type.
  std::vector<std::byte> convertTo(DType type) const;
};

/// The size limit of a safetensors header, which the format sets. It also applies to a checkpoint's
/// index.
constexpr std::uint64_t maxHeaderBytes = 100'000'000;

/// The header's key for the metadata, which no tensor may have.
constexpr std::string_view metadataKey = "__metadata__";

/// Throws unless `name` is valid UTF-8, as a safetensors header requires.
void checkTensorName(const std::string &name);

struct Safetensors {
  std::map<std::string, StoredTensor> tensors;
  std::map<std::string, std::string> metadata;

  /// Writes the file atomically. Equal contents always give identical bytes.
  void save(const std::filesystem::path &path) const;
  std::string toBytes() const;
  /// Parses a file's contents. The result's tensors borrow `bytes`. Throws an error that says what
  /// is malformed.
  static Safetensors fromBytes(std::string_view bytes);
};

/// A memory-mapped safetensors file, whose tensors are read from disk only when they are used.
class SafetensorsFile : public Safetensors {
public:
  /// Throws an error that names the file and what is wrong with it.
  explicit SafetensorsFile(const std::filesystem::path &path);

private:
  MappedFile file;
};

} // namespace f8c
