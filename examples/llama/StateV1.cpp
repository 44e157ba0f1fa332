/// Reads version 1 of the training state, which holds the small model. A trainer that starts from
/// this example does not need it.
///
/// The file has a title line, the counters, each parameter's values and moments, and then f8c's
/// scaling state. Its RoPE turns neighbouring features, and its embedding is `[width, vocabulary]`.

#include "examples/llama/Checkpoint.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <fstream>
#include <regex>

namespace {

constexpr std::string_view titleStart = "a checkpoint of ";

struct CountersV1 {
  std::int64_t step;
  float lossScale;
  std::int32_t calmSteps;
  std::int64_t updates;
};

std::vector<std::string> namesInFileOrder(const Weights &weights) {
  std::vector<std::string> names = {embeddingName, "model.norm.weight", headName};
  for (int layer = 0;
       weights.byName.contains(fmt::format("model.layers.{}.input_layernorm.weight", layer));
       ++layer)
    for (const char *name : {"input_layernorm", "self_attn.q_proj", "self_attn.k_proj",
                             "self_attn.v_proj", "self_attn.o_proj", "post_attention_layernorm",
                             "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"})
      names.push_back(fmt::format("model.layers.{}.{}.weight", layer, name));
  return names;
}

/// Returns where the file has the element `index` of a parameter.
std::int64_t storedIndexOf(const std::string &name, const f8c::Shape &shape, std::int64_t index) {
  constexpr std::int64_t headWidth = 16, half = headWidth / 2;
  const std::int64_t columns = shape.elements() / shape[0];
  const std::int64_t row = index / columns, column = index % columns, feature = row % headWidth;
  if (name == embeddingName)
    return (column * shape[0]) + row;
  if (name.ends_with("q_proj.weight") || name.ends_with("k_proj.weight"))
    return ((row - feature + (feature % half * 2) + (feature / half)) * columns) + column;
  return index;
}

/// Returns a scaling state with today's names. It is safetensors: a size, a JSON header, and data.
std::string renameHistories(const std::string &state) {
  const std::pair<std::regex, const char *> renames[] = {
      {std::regex("^[0-9]"), "model.layers.$&"},
      {std::regex(R"(/([qkvo])\.)"), "/self_attn.$1_proj."},
      {std::regex(R"(/(gate|up|down)\.)"), "/mlp.$1_proj."},
      {std::regex(R"(/output\.)"), "/lm_head."}};
  std::uint64_t size = 0;
  state.copy(reinterpret_cast<char *>(&size), sizeof size);
  const auto stored = nlohmann::json::parse(state.substr(sizeof size, size));
  const std::string data = state.substr(sizeof size + size);
  nlohmann::json renamed;
  for (const auto &[key, entry] : stored.items()) {
    std::string name = key;
    for (const auto &[pattern, replacement] : renames)
      name = std::regex_replace(name, pattern, replacement);
    renamed[name] = entry;
  }
  const std::string header = renamed.dump();
  size = header.size();
  return std::string(reinterpret_cast<const char *>(&size), sizeof size) + header + data;
}

} // namespace

bool TrainingState::isV1(const std::filesystem::path &path) {
  std::string start(titleStart.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == titleStart;
}

void TrainingState::loadV1(const std::filesystem::path &path) try {
  std::int64_t count = 0;
  for (const auto &[name, weight] : weights.byName)
    count += weight.whole.elements();
  std::ifstream file(path, std::ios::binary);
  const std::string expected = fmt::format("{}{} parameters", titleStart, count);
  if (std::string title; !std::getline(file, title) || title != expected)
    throw std::runtime_error(fmt::format("expected {}, but got {}", expected, title));
  const auto read = [&](auto part) {
    if (!file.read(reinterpret_cast<char *>(part.data()), part.size_bytes()))
      throw std::runtime_error("it is cut off");
  };

  CountersV1 counters{};
  read(std::span(&counters, 1));
  for (const std::string &name : namesInFileOrder(weights)) {
    const Weight &weight = weights.byName.at(name);
    const auto [first, shard] = weights.job.shardOf(weight.whole);
    const std::int64_t start = first * (weight.whole.elements() / weight.whole[0]);
    for (const f8c::Tensor *part : {&weight.value, &weight.mean, &weight.variance}) {
      std::vector<float> stored(weight.whole.elements()), own(shard.elements());
      read(std::span(stored));
      for (std::int64_t index = start; float &element : own)
        element = stored[storedIndexOf(name, weight.whole, index++)];
      part->write(own);
    }
  }
  context.loadStateFromBytes(renameHistories({std::istreambuf_iterator(file), {}}));

  step = counters.step;
  const auto updates = static_cast<float>(counters.updates);
  optimizer.write({.lossScale = counters.lossScale,
                   .updates = updates,
                   .calmSteps = static_cast<float>(counters.calmSteps),
                   .beta1Power = std::pow(AdamWOptions().beta1, updates),
                   .beta2Power = std::pow(AdamWOptions().beta2, updates)});
} catch (const std::exception &error) {
  throw std::runtime_error(fmt::format("cannot resume '{}': {}", path.string(), error.what()));
}
