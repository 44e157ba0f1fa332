#pragma once

#include "lib/io/Safetensors.h"

#include <deque>

namespace f8c {

/// The tensors of several safetensors files and sharded checkpoints, under one set of names.
///
/// A sharded checkpoint is an index, such as Hugging Face's `model.safetensors.index.json`, whose
/// `weight_map` names the file of each tensor. A shard is opened when one of its tensors is first
/// asked for, so the others need not exist.
class SafetensorsSet {
public:
  /// A tensor and the file that holds it. The references live as long as the set.
  struct Entry {
    const StoredTensor &tensor;
    const Safetensors &file;
    const std::filesystem::path &path;
  };

  /// Each path is a safetensors file, an index, or a folder. A folder stands for its index or, if
  /// it has none, for all of its `*.safetensors` files.
  explicit SafetensorsSet(const std::vector<std::filesystem::path> &paths);

  bool contains(const std::string &name) const { return holders.contains(name); }
  /// Returns the tensor names that begin with `prefix`, sorted.
  std::vector<std::string> names(const std::string &prefix = "") const;
  /// Throws if the tensor or its shard is missing, or if two files hold it with different contents.
  Entry at(const std::string &name);

  /// Every index and file of the set, whether or not it has been opened.
  const std::vector<std::filesystem::path> &paths() const { return allPaths; }

private:
  struct Shard {
    std::filesystem::path path;
    /// The index that lists this file, if one does.
    std::filesystem::path index;
    std::unique_ptr<SafetensorsFile> file;
  };

  void addFolder(const std::filesystem::path &folder);
  void addIndex(const std::filesystem::path &index);
  Shard &addShard(const std::filesystem::path &path, const std::filesystem::path &index = {});
  const SafetensorsFile &open(Shard &shard);

  std::deque<Shard> shards;
  std::vector<std::filesystem::path> allPaths;
  /// Maps a tensor's name to the files that hold it, or that an index says hold it.
  std::map<std::string, std::vector<Shard *>> holders;
};

} // namespace f8c
