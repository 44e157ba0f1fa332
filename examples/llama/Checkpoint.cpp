#include "examples/llama/Checkpoint.h"

#include <fmt/format.h>

#include <fstream>

namespace {

namespace fs = std::filesystem;

constexpr const char *versionKey = "train_llama.state";

/// The tensors of a weight that a training state holds, and the prefix of each one's name.
constexpr std::pair<const char *, f8c::Tensor Weight::*> savedParts[] = {
    {"value/", &Weight::value}, {"mean/", &Weight::mean}, {"variance/", &Weight::variance}};

/// Reads this rank's shard of each weight. Throws if the file has more weights than the model.
void readWeights(const f8c::SafetensorsReader &reader, const fs::path &path,
                 const std::string &prefix, const Weights &weights, f8c::Tensor Weight::*part) {
  for (const auto &[name, weight] : weights.byName)
    reader.read(prefix + name, weight.*part,
                {.whole = weight.whole, .first = weights.job.shardOf(weight.whole).first});
  // Some checkpoints also store a tied head, or RoPE's frequencies.
  for (const std::string &name : reader.names(prefix))
    if (!weights.byName.contains(name.substr(prefix.size())) && name != headName &&
        !name.ends_with(".inv_freq"))
      throw std::runtime_error(
          fmt::format("'{}' has a tensor '{}', which the model lacks", path.string(), name));
}

void addWeights(f8c::SafetensorsWriter &writer, const std::string &prefix, const Weights &weights,
                f8c::Tensor Weight::*part, const f8c::StoreOptions &options = {}) {
  for (const auto &[name, weight] : weights.byName) {
    std::vector<std::byte> whole = weights.job.gather(weight.*part);
    if (weights.job.isFirst())
      writer.add(prefix + name, f8c::DType::F32, weight.whole, std::move(whole), options);
  }
}

/// Replaces a small file atomically.
void replaceFile(const fs::path &path, const auto &contents) {
  const fs::path partial = path.string() + ".partial";
  if (std::ofstream file(partial, std::ios::binary); !(file << contents).flush())
    throw std::runtime_error(fmt::format("cannot write '{}'", partial.string()));
  fs::rename(partial, path);
}

} // namespace

void loadModel(const fs::path &folder, const Weights &weights) {
  const f8c::SafetensorsReader reader(folder);
  readWeights(reader, folder, "", weights, &Weight::value);
  if (reader.contains(headName) && !weights.byName.contains(headName) &&
      reader.bytesOf(headName) != reader.bytesOf(embeddingName))
    throw std::runtime_error(
        fmt::format("'{}' sets tie_word_embeddings, but its '{}' is not its '{}'", folder.string(),
                    headName, embeddingName));
}

void saveModel(const fs::path &folder, const fs::path &source, const Architecture &shape,
               const Weights &weights) {
  f8c::SafetensorsWriter writer;
  addWeights(writer, "", weights, &Weight::value, {.dtype = f8c::DType::BF16});
  if (!weights.job.isFirst())
    return;
  writer.saveFolder(folder);
  replaceFile(folder / "config.json", shape.json);
  for (const char *name : {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
                           "chat_template.jinja", "generation_config.json"})
    if (!source.empty() && fs::exists(source / name))
      replaceFile(folder / name, std::ifstream(source / name, std::ios::binary).rdbuf());
}

void TrainingState::save(const fs::path &path) const {
  f8c::SafetensorsWriter writer;
  writer.setMetadata(versionKey, "2");
  for (const auto &[prefix, part] : savedParts)
    addWeights(writer, prefix, weights, part);
  if (!weights.job.isFirst())
    return;
  const std::span<const std::byte> count = std::as_bytes(std::span(&step, 1));
  writer.add("step", f8c::DType::I64, {}, {count.begin(), count.end()});
  writer.add("optimizer", optimizer.scalars);
  writer.addBytes("scaling_state", context.saveStateToBytes());
  writer.save(path);
}

void TrainingState::load(const fs::path &path) {
  if (isV1(path)) {
    loadV1(path);
    return;
  }
  const f8c::SafetensorsReader reader(path);
  if (!reader.contains("step") || reader.infoOf("step").metadata[versionKey] != "2")
    throw std::runtime_error(
        fmt::format("'{}' is not a training state of version 1 or 2", path.string()));
  for (const auto &[prefix, part] : savedParts)
    readWeights(reader, path, prefix, weights, part);
  std::memcpy(&step, reader.read("step", f8c::DType::I64, {}).data(), sizeof step);
  reader.read("optimizer", optimizer.scalars);
  context.loadStateFromBytes(reader.bytesOf("scaling_state"));
}
