#include "lib/io/SafetensorsSet.h"

#include "lib/support/Fail.h"
#include "lib/support/Limits.h"
#include "lib/support/Nesting.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <regex>

namespace f8c {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

/// Whether a file starts like a JSON object. A safetensors file may begin with a brace too, but has
/// zeros among the 8 bytes of its header's length.
bool isJsonObject(std::string_view bytes) {
  const std::size_t first = bytes.find_first_not_of("\xEF\xBB\xBF \t\r\n");
  return first != std::string_view::npos && bytes[first] == '{' &&
         bytes.substr(0, 8).find('\0') == std::string_view::npos;
}

/// Throws unless `shard` is in or below the index's folder, since a downloaded index is untrusted.
/// The file may still be a symbolic link, as in Hugging Face's cache.
void checkShardName(const std::string &tensor, const std::string &shard) {
  const fs::path path = shard;
  if (shard.empty() || shard.find('\0') != std::string::npos || path.is_absolute() ||
      std::ranges::count(path, fs::path("..")) > 0)
    fail("expected the shard of '{}' to be a path inside the index's folder, but got {}", tensor,
         Json(shard).dump());
}

/// Parses an index, and returns the map from each tensor's name to its shard.
std::map<std::string, std::string> parseWeightMap(std::string_view text) {
  if (text.size() > maxHeaderBytes)
    fail("it has {} bytes, and the limit is {}", text.size(), maxHeaderBytes);
  if (!isJsonObject(text))
    fail("expected a JSON object in UTF-8");
  if (findTooDeep(blankStringsAndComments(text)))
    fail("it is nested deeper than the limit of {}", maxNesting);

  // A parsed object would keep only the last of two equal keys, so take the entries as they come.
  std::map<std::string, std::string> shardOf;
  std::string tensor;
  bool isInMap = false;
  const Json rest = Json::parse(text, [&](int depth, Json::parse_event_t event, Json &parsed) {
    const bool isKey = event == Json::parse_event_t::key;
    if (depth == 1 && isKey)
      return isInMap = parsed == "weight_map";
    if (depth != 2 || !isInMap)
      return true;
    if (isKey) {
      tensor = parsed.get<std::string>();
      return true;
    }
    if (!parsed.is_string())
      fail("expected the shard of '{}' to be the name of a file", tensor);
    const auto shard = parsed.get<std::string>();
    checkShardName(tensor, shard);
    if (const std::string &first = shardOf.emplace(tensor, shard).first->second; first != shard)
      fail("it lists '{}' twice, in '{}' and in '{}'", tensor, first, shard);
    return true;
  });
  if (!rest.contains("weight_map") || !rest["weight_map"].is_object())
    fail("it has no 'weight_map' object. Give the checkpoint's folder, its "
         "*.safetensors.index.json, or its *.safetensors files");
  return shardOf;
}

/// Lists a folder's files with this ending, sorted. Hidden files are skipped, such as the `._*`
/// that macOS adds to a copy.
std::vector<fs::path> filesEndingIn(const fs::path &folder, std::string_view ending) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; file != end; file.increment(error))
    if (const std::string name = file->path().filename();
        name.ends_with(ending) && !name.starts_with('.'))
      files.push_back(file->path());
  if (error)
    fail("cannot read '{}': {}", folder.string(), error.message());
  std::ranges::sort(files);
  return files;
}

/// For a file such as `model-00002-of-00004.safetensors`, throws unless `files` also has the first
/// shard and the next one. Checking every file this way finds any gap.
void checkNeighbours(const fs::path &file, const std::vector<fs::path> &files) {
  const std::string stem = file.stem();
  static const std::regex numbered(R"((.*)-(\d{5})-of-(\d{5}))");
  std::smatch parts;
  if (!std::regex_match(stem, parts, numbered))
    return;
  const unsigned number = std::stoul(parts[2]), count = std::stoul(parts[3]);
  auto pathOf = [&](unsigned other) {
    return file.parent_path() /
           fmt::format("{}-{:05}-of-{:05}.safetensors", parts.str(1), other, count);
  };
  // Some checkpoints count from 0, and so end one earlier.
  const unsigned first = std::ranges::binary_search(files, pathOf(0)) ? 0 : 1;
  for (const unsigned other : {first, number + 1})
    if (other < first + count && !std::ranges::binary_search(files, pathOf(other)))
      fail("the shard '{}' is missing", pathOf(other).string());
}

} // namespace

SafetensorsSet::SafetensorsSet(const std::vector<fs::path> &paths) {
  for (const fs::path &path : paths)
    if (std::error_code ignored; fs::is_directory(path, ignored))
      addFolder(path);
    else if (path.extension() == ".json" || isJsonObject(MappedFile(path).bytes()))
      addIndex(path);
    else
      open(addShard(path));
}

void SafetensorsSet::addFolder(const fs::path &folder) {
  const std::vector<fs::path> indexes = filesEndingIn(folder, ".safetensors.index.json");
  if (indexes.size() > 1)
    fail("'{}' has several indexes, such as '{}' and '{}', so name the one to read",
         folder.string(), indexes[0].string(), indexes[1].string());
  if (!indexes.empty())
    return addIndex(indexes.front());
  const std::vector<fs::path> files = filesEndingIn(folder, ".safetensors");
  if (files.empty())
    fail("the folder '{}' has no *.safetensors file or index. Convert a checkpoint of another "
         "format with safetensors.torch.save_file",
         folder.string());
  for (const fs::path &file : files) {
    checkNeighbours(file, files);
    open(addShard(file));
  }
}

void SafetensorsSet::addIndex(const fs::path &index) {
  const MappedFile file(index);
  std::map<std::string, std::string> shardOf;
  try {
    shardOf = parseWeightMap(file.bytes());
  } catch (const std::exception &error) {
    fail("'{}' is not a valid safetensors index: {}", index.string(), error.what());
  }
  allPaths.push_back(index);
  std::map<std::string, Shard *> byName;
  for (const auto &[tensor, name] : shardOf) {
    Shard *&shard = byName[name];
    if (!shard)
      shard = &addShard(index.parent_path() / name, index);
    holders[tensor].push_back(shard);
  }
}

SafetensorsSet::Shard &SafetensorsSet::addShard(const fs::path &path, const fs::path &index) {
  allPaths.push_back(path);
  return shards.emplace_back(Shard{path, index, nullptr});
}

// All of a shard's tensors join the set, even those that its index omits, because a quantizer that
// copies the old index adds scales only to the shards.
const SafetensorsFile &SafetensorsSet::open(Shard &shard) {
  if (shard.file)
    return *shard.file;
  shard.file = std::make_unique<SafetensorsFile>(shard.path);
  for (const auto &[name, tensor] : shard.file->tensors)
    if (std::vector<Shard *> &known = holders[name]; std::ranges::count(known, &shard) == 0)
      known.push_back(&shard);
  return *shard.file;
}

std::vector<std::string> SafetensorsSet::names(const std::string &prefix) const {
  std::vector<std::string> found;
  for (auto entry = holders.lower_bound(prefix);
       entry != holders.end() && entry->first.starts_with(prefix); ++entry)
    found.push_back(entry->first);
  return found;
}

SafetensorsSet::Entry SafetensorsSet::at(const std::string &name) {
  if (!contains(name))
    fail("no file holds a tensor '{}'", name);
  const std::vector<Shard *> &candidates = holders.at(name);
  for (Shard *shard : candidates) {
    if (std::error_code ignored; !shard->file && !fs::exists(shard->path, ignored))
      fail("the shard '{}' is missing, and '{}' says that it holds '{}'", shard->path.string(),
           shard->index.string(), name);
    if (!open(*shard).tensors.contains(name))
      fail("'{}' says that '{}' holds '{}', but it does not", shard->index.string(),
           shard->path.string(), name);
  }
  const Shard &first = *candidates.front();
  const StoredTensor &tensor = first.file->tensors.at(name);
  for (const Shard *other : candidates)
    if (other != &first && other->file->tensors.at(name) != tensor)
      fail("'{}' and '{}' hold different tensors called '{}'", first.path.string(),
           other->path.string(), name);
  return {tensor, *first.file, first.path};
}

} // namespace f8c
