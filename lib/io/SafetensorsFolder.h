#pragma once

#include "lib/io/Safetensors.h"

namespace f8c {

/// Writes the named tensors to one safetensors file, atomically.
using ShardWriter =
    std::function<void(const std::filesystem::path &, const std::vector<std::string> &)>;

/// Writes a checkpoint in Hugging Face's layout: `model.safetensors`, or shards of at most
/// `shardBytes` with an index. `sizes` maps each tensor's name to its bytes.
///
/// New shards take names that no file has, the index is written last, and the earlier checkpoint's
/// files are removed after that. So at every moment the folder holds one of the two, whole.
void writeSafetensorsFolder(const std::filesystem::path &folder,
                            const std::map<std::string, std::size_t> &sizes, std::size_t shardBytes,
                            const ShardWriter &writeShard);

} // namespace f8c
