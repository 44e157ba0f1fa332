#include "examples/llama/Config.h"

#include "examples/llama/kernels/HeadVector.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>
#include <fstream>
#include <numbers>

namespace {

using Json = nlohmann::json;

bool isSet(const Json &config, const char *key) {
  return config.contains(key) && !config[key].is_null();
}

[[noreturn]] void refuse(const Json &config, const char *key, std::string_view expected) {
  throw std::runtime_error(fmt::format("expected '{}' to be {}, but got {}", key, expected,
                                       isSet(config, key) ? config[key].dump() : "none"));
}

/// Refuses a key that is set to anything but one of `allowed`.
void allowOnly(const Json &config, const char *key, const Json &allowed) {
  if (isSet(config, key) && std::find(allowed.begin(), allowed.end(), config[key]) == allowed.end())
    refuse(config, key, allowed.size() == 1 ? allowed[0].dump() : "one of " + allowed.dump());
}

/// Returns a positive number of type `T`. A key with no `fallback` must be set.
template <typename T = std::int64_t>
T positive(const Json &config, const char *key, T fallback = 0) {
  constexpr bool isCount = std::is_integral_v<T>;
  const Json value = isSet(config, key) ? config[key] : Json(fallback);
  if (!value.is_number() || value <= 0 ||
      (isCount && (!value.is_number_integer() || value > INT32_MAX)))
    refuse(config, key, isCount ? "a whole number from 1 to 2^31 - 1" : "a positive number");
  return value.get<T>();
}

/// Transformers 5 keeps RoPE's settings in `rope_parameters`, and version 4 in two other keys.
std::vector<float> frequenciesOf(const Json &config, std::int64_t headWidth) {
  Json rope = Json::object();
  for (const char *key : {"rope_parameters", "rope_scaling"})
    if (isSet(config, key))
      rope.update(config[key]);
  for (const char *key : {"rope_type", "type"})
    allowOnly(rope, key, {"default", "llama3"});
  allowOnly(rope, "partial_rotary_factor", {1});
  const double theta = positive(rope, "rope_theta", positive(config, "rope_theta", 10000.0));

  std::vector<float> frequencies;
  for (std::int64_t feature = 0; feature < headWidth; feature += 2) {
    double frequency = std::pow(theta, -static_cast<double>(feature) / headWidth);
    if (rope.value("rope_type", rope.value("type", "")) == "llama3") {
      // Llama 3.1 slows down the features that turn only a few times in its original context.
      const double turns = positive<double>(rope, "original_max_position_embeddings") * frequency /
                           (2 * std::numbers::pi),
                   low = positive<double>(rope, "low_freq_factor"),
                   high = positive<double>(rope, "high_freq_factor");
      frequency = std::lerp(frequency / positive<double>(rope, "factor"), frequency,
                            std::clamp((turns - low) / (high - low), 0.0, 1.0));
    }
    frequencies.push_back(static_cast<float>(frequency));
  }
  return frequencies;
}

Architecture parse(Json config) {
  if (!isSet(config, "model_type"))
    refuse(config, "model_type", R"("llama" or "qwen3")");
  allowOnly(config, "model_type", {"llama", "qwen3"});
  allowOnly(config, "hidden_act", {"silu"});
  allowOnly(config, "attention_dropout", {0});
  allowOnly(config, "partial_rotary_factor", {1});
  allowOnly(config, "tie_word_embeddings", {false, true});
  for (const char *key : {"attention_bias", "mlp_bias", "rope_interleaved", "use_sliding_window"})
    allowOnly(config, key, {false});
  if (isSet(config, "quantization_config"))
    refuse(config, "quantization_config", "absent");

  const bool isQwen = config["model_type"] == "qwen3";
  const std::int64_t width = positive(config, "hidden_size"),
                     heads = positive(config, "num_attention_heads"),
                     keyHeads = positive(config, "num_key_value_heads", heads),
                     headWidth = positive(config, "head_dim", isQwen ? 128 : width / heads);
  if (heads % keyHeads != 0)
    refuse(config, "num_key_value_heads", fmt::format("a divisor of the {} heads", heads));
  config["head_dim"] = headWidth;
  if (!std::has_single_bit<std::uint64_t>(headWidth) || headWidth < Slice::size ||
      headWidth > Slice::size * Team::maxSlices)
    refuse(config, "head_dim", "16, 32, 64, 128 or 256");

  config["dtype"] = config["torch_dtype"] = "bfloat16";
  return {.vocabulary = positive(config, "vocab_size"),
          .positions = positive(config, "max_position_embeddings"),
          .layers = positive(config, "num_hidden_layers"),
          .width = width,
          .hiddenWidth = positive(config, "intermediate_size"),
          .heads = heads,
          .keyHeads = keyHeads,
          .headWidth = headWidth,
          .epsilon = positive(config, "rms_norm_eps", 1e-6),
          .frequencies = frequenciesOf(config, headWidth),
          .hasHeadNorms = isQwen,
          .isTied = config.value("tie_word_embeddings", Json()) == true,
          .json = config.dump(2) + "\n"};
}

} // namespace

Architecture Architecture::read(const std::filesystem::path &path) try {
  std::ifstream file(path);
  if (!file)
    throw std::runtime_error("it cannot be read");
  return parse(Json::parse(file));
} catch (const std::exception &error) {
  throw std::runtime_error(fmt::format("cannot use '{}': {}", path.string(), error.what()));
}

Architecture Architecture::small(std::int64_t layers, std::int64_t heads) {
  return parse({{"architectures", {"LlamaForCausalLM"}},
                {"model_type", "llama"},
                {"vocab_size", 256},
                {"max_position_embeddings", 1 << 16},
                {"num_hidden_layers", layers},
                {"num_attention_heads", heads},
                {"hidden_size", 16 * heads},
                {"intermediate_size", 48 * heads},
                {"rms_norm_eps", 1e-5}});
}
