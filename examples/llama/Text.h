#pragma once

#include "examples/llama/Config.h"

#include <filesystem>
#include <fstream>
#include <iterator>
#include <random>
#include <span>
#include <vector>

/// One micro-batch: the sequences end to end, and the next token for each position.
struct Batch {
  std::vector<std::uint8_t> tokens, targets;
};

/// A file to learn, whose last tenth is held out.
class Text {
public:
  Text(const std::filesystem::path &path, const Config &config) : config(config) {
    std::ifstream file(path, std::ios::binary);
    if (!file)
      throw std::runtime_error("cannot read " + path.string() + "; name a file with --text");
    bytes.assign(std::istreambuf_iterator(file), {});
    if (std::ssize(bytes) / 10 <= config.length)
      throw std::runtime_error(path.string() + " is too short: a tenth must exceed --length");
  }

  /// A batch depends on its number alone, so a checkpoint needs no state for the data loader.
  Batch training(std::int64_t number) const {
    return draw(std::span(bytes).first(bytes.size() - (bytes.size() / 10)), number);
  }
  Batch validation(std::int64_t number) const {
    return draw(std::span(bytes).last(bytes.size() / 10), number);
  }

private:
  Batch draw(std::span<const std::uint8_t> part, std::int64_t number) const {
    std::mt19937_64 random(number);
    Batch batch;
    for (std::int64_t sequence = 0; sequence < config.sequences; ++sequence) {
      const std::uint8_t *first = &part[random() % (part.size() - config.length)];
      batch.tokens.insert(batch.tokens.end(), first, first + config.length);
      batch.targets.insert(batch.targets.end(), first + 1, first + 1 + config.length);
    }
    return batch;
  }

  Config config;
  std::vector<std::uint8_t> bytes;
};
