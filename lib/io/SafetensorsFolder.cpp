#include "lib/io/SafetensorsFolder.h"

#include "lib/support/Fail.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <regex>

namespace f8c {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

constexpr std::string_view singleName = "model.safetensors",
                           indexName = "model.safetensors.index.json";

std::vector<Names> splitIntoShards(const std::map<std::string, std::size_t> &sizes,
                                   std::size_t shardBytes) {
  std::vector<Names> shards(1);
  std::size_t filled = 0;
  for (const auto &[name, bytes] : sizes) {
    if (!shards.back().empty() && filled + bytes > shardBytes) {
      shards.emplace_back();
      filled = 0;
    }
    shards.back().push_back(name);
    filled += bytes;
  }
  return shards;
}

/// Lists the files whose names a checkpoint's shards may have.
Names listShards(const fs::path &folder) {
  static const std::regex shard(R"(model(\.\d+)?-\d{5,}-of-\d{5,}\.safetensors)");
  Names found;
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; file != end; file.increment(error))
    if (std::string name = file->path().filename(); std::regex_match(name, shard))
      found.push_back(std::move(name));
  if (error)
    fail("cannot read '{}': {}", folder.string(), error.message());
  return found;
}

/// Returns "model", or else the first of "model.1", "model.2" and so on that no shard begins with.
std::string unusedStem(const Names &taken) {
  std::string stem = "model";
  for (int number = 1; std::ranges::any_of(
           taken, [&](const std::string &name) { return name.starts_with(stem + "-"); });
       ++number)
    stem = fmt::format("model.{}", number);
  return stem;
}

void writeIndex(const fs::path &folder, const std::map<std::string, std::string> &weightMap,
                std::size_t totalBytes) {
  const nlohmann::json index = {{"metadata", {{"total_size", totalBytes}}},
                                {"weight_map", weightMap}};
  writeFile(folder / indexName, {index.dump(2), "\n"});
}

void removeFile(const fs::path &path) {
  std::error_code error;
  fs::remove(path, error);
  if (error)
    fail("cannot remove '{}', of the earlier checkpoint: {}", path.string(), error.message());
}

void writeShards(const fs::path &folder, const std::string &stem, const std::vector<Names> &shards,
                 std::size_t totalBytes, const ShardWriter &writeShard) {
  std::map<std::string, std::string> weightMap;
  Names files;
  try {
    for (const Names &shard : shards) {
      files.push_back(
          fmt::format("{}-{:05}-of-{:05}.safetensors", stem, files.size() + 1, shards.size()));
      writeShard(folder / files.back(), shard);
      for (const std::string &name : shard)
        weightMap[name] = files.back();
    }
  } catch (...) {
    for (std::error_code ignored; const std::string &file : files)
      fs::remove(folder / file, ignored);
    throw;
  }
  writeIndex(folder, weightMap, totalBytes);
}

} // namespace

void writeSafetensorsFolder(const fs::path &folder, const std::map<std::string, std::size_t> &sizes,
                            std::size_t shardBytes, const ShardWriter &writeShard) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error)
    fail("cannot make the folder '{}': {}", folder.string(), error.message());
  const Names earlier = listShards(folder);
  const std::vector<Names> shards = splitIntoShards(sizes, shardBytes);

  if (shards.size() == 1) {
    writeShard(folder / singleName, shards.front());
    removeFile(folder / indexName);
  } else {
    std::size_t totalBytes = 0;
    for (const auto &[name, bytes] : sizes)
      totalBytes += bytes;
    writeShards(folder, unusedStem(earlier), shards, totalBytes, writeShard);
    removeFile(folder / singleName);
  }
  for (const std::string &file : earlier)
    removeFile(folder / file);
}

} // namespace f8c
