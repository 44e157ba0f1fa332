#include "examples/llama/Corpus.h"

#include <fmt/format.h>

#include <cmath>
#include <fstream>
#include <numbers>

Corpus::Corpus(const std::filesystem::path &path, bool isTokenized, std::int64_t vocabulary,
               const Compute &compute)
    : compute(compute) {
  const auto refuse = [&](const std::string &why) {
    throw std::runtime_error(fmt::format("cannot learn '{}': {}", path.string(), why));
  };
  std::ifstream file(path, std::ios::binary);
  if (!file || std::filesystem::is_directory(path))
    refuse("it cannot be read. Name a file with --text, or one from prepare.py with --tokens");
  const std::vector<unsigned char> bytes(std::istreambuf_iterator<char>(file), {});
  if (isTokenized && bytes.size() % sizeof(int) != 0)
    refuse(fmt::format("its {} bytes are not a whole number of i32 tokens", bytes.size()));
  if (isTokenized) {
    const auto *first = reinterpret_cast<const int *>(bytes.data());
    tokens.assign(first, first + (bytes.size() / sizeof(int)));
  } else {
    tokens.assign(bytes.begin(), bytes.end());
  }

  for (std::size_t index = 0; index < tokens.size(); ++index)
    if (tokens[index] < 0 || tokens[index] >= vocabulary)
      refuse(fmt::format("token {} is {}, which is outside the vocabulary of {}", index,
                         tokens[index], vocabulary));
  if (std::ssize(tokens) / 10 <= compute.length)
    refuse(fmt::format("a tenth of its {} tokens must exceed --length", tokens.size()));
}

void Corpus::draw(Part part, std::int64_t number, std::int64_t stride, std::vector<int> &to) const {
  const std::size_t heldOut = tokens.size() / 10;
  const std::span<const int> source = part == Part::HeldOut
                                          ? std::span(tokens).last(heldOut)
                                          : std::span(tokens).first(tokens.size() - heldOut);
  for (const int shift : {0, 1}) {
    for (std::int64_t index = 0; index < compute.sequences; ++index) {
      // Multiples of the golden ratio spread any number of sequences evenly over the text.
      const double place = std::fmod(((number * compute.sequences) + index) * std::numbers::phi, 1);
      const auto first = static_cast<std::size_t>(place * (source.size() - compute.length));
      const std::span<const int> sequence = source.subspan(first + shift, compute.length);
      to.insert(to.end(), sequence.begin(), sequence.end());
    }
    to.resize(to.size() + stride - compute.tokens());
  }
}
