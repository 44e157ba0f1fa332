#pragma once

#include "f8c/TensorView.h"

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace f8c {
struct Artifact;

/// An argument, parameter or result of a module.
struct TensorInfo {
  std::string name;
  DType dtype = DType::F32;
  /// Leading sizes may be `Shape::dynamic`.
  Shape shape;
  /// The type of the tensor's gradient; none if it is frozen or comes from `f8.quantize`.
  std::optional<DType> gradient;
  /// Whether backward reads this argument or parameter, which must then stay unchanged from
  /// forward to backward. With checkpointing or a memory budget, it may read any.
  bool saved = false;
};

/// A compiled model: a plan and code for each target. It is immutable, copies are cheap, and one
/// module serves any number of layers.
class Module {
public:
  /// Reads a `.f8c` file. It holds executable code, so load only files that you trust.
  static Module load(const std::filesystem::path &path);
  /// Writes a `.f8c` file. A failure leaves an existing file at `path` intact.
  void save(const std::filesystem::path &path) const;
  /// Load and save the file's contents in memory, to embed a module or send it to other ranks.
  static Module fromBytes(std::string_view bytes);
  std::string toBytes() const;

  /// Moving a module copies it, so that no handle is ever empty.
  Module(const Module &) = default;
  Module &operator=(const Module &) = default;

  /// The name of the function that was compiled.
  const std::string &name() const;
  const std::vector<TensorInfo> &arguments() const;
  const std::vector<TensorInfo> &parameters() const;
  const std::vector<TensorInfo> &results() const;
  /// The shape of each result, given that of each argument. Throws if they do not fit the model.
  std::vector<Shape> resultShapes(const std::vector<Shape> &argumentShapes) const;

private:
  friend struct Internal;
  Module() = default;

  struct Signature;
  std::shared_ptr<const Artifact> artifact;
  std::shared_ptr<const Signature> signature;
};

} // namespace f8c
