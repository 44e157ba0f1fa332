#include "examples/llama/Attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace {

constexpr std::int64_t headWidth = Config::headWidth, pairs = headWidth / 2;
const float scoreScale = 1 / std::sqrt(static_cast<float>(headWidth));

float dot(const float *a, const float *b) {
  return std::transform_reduce(a, a + headWidth, b, 0.0F);
}

void addScaled(float *sum, float factor, const float *values) {
  for (std::int64_t i = 0; i < headWidth; ++i)
    sum[i] += factor * values[i];
}

void softmax(std::span<float> scores) {
  const float top = std::ranges::max(scores);
  float sum = 0;
  for (float &score : scores)
    sum += score = std::exp(score - top);
  for (float &score : scores)
    score /= sum;
}

/// One head of one token, and the offsets of its values.
struct Query {
  Query(const Config &config, std::int64_t index)
      : width(config.width()), token(index / config.heads),
        column(index % config.heads * headWidth), seen((token % config.length) + 1),
        shares(index * config.length) {}

  std::int64_t mixed() const { return (token * width) + column; }
  std::int64_t q() const { return (token * 3 * width) + column; }
  /// The offset of the key of the token at `position` in the same sequence.
  std::int64_t k(std::int64_t position) const {
    return q() + ((position + 1 - seen) * 3 * width) + width;
  }
  std::int64_t v(std::int64_t position) const { return k(position) + width; }

  std::int64_t width, token, column;
  /// The number of tokens that this one attends to, itself included.
  std::int64_t seen;
  std::int64_t shares;
};

} // namespace

Attention::Attention(const Config &config)
    : config(config), shares(config.tokens() * config.heads * config.length) {
  for (std::int64_t position = 0; position < config.length; ++position)
    for (std::int64_t pair = 0; pair < pairs; ++pair)
      turns.emplace_back(std::polar(1.0, position * std::pow(1e4, -1.0 * pair / pairs)));
}

void Attention::rotate(std::span<float> rows, bool back) const {
  for (std::int64_t token = 0; token < config.tokens(); ++token)
    for (std::int64_t pair = 0; pair < 2 * config.heads * pairs; ++pair) {
      float *values = &rows[(token * 3 * config.width()) + (2 * pair)];
      const std::complex turn = turns[(token % config.length * pairs) + (pair % pairs)];
      const std::complex turned =
          std::complex(values[0], values[1]) * (back ? std::conj(turn) : turn);
      values[0] = turned.real();
      values[1] = turned.imag();
    }
}

std::vector<float> Attention::forward(std::vector<float> input) {
  qkv = std::move(input);
  rotate(qkv, /*back=*/false);
  std::vector<float> mixed(config.tokens() * config.width());
  for (std::int64_t index = 0; index < config.tokens() * config.heads; ++index) {
    const Query at(config, index);
    const std::span share = std::span(shares).subspan(at.shares, at.seen);
    for (std::int64_t i = 0; i < at.seen; ++i)
      share[i] = scoreScale * dot(&qkv[at.q()], &qkv[at.k(i)]);
    softmax(share);
    for (std::int64_t i = 0; i < at.seen; ++i)
      addScaled(&mixed[at.mixed()], share[i], &qkv[at.v(i)]);
  }
  return mixed;
}

std::vector<float> Attention::backward(std::span<const float> dMixed) const {
  std::vector<float> dQkv(qkv.size()), dShare(config.length);
  for (std::int64_t index = 0; index < config.tokens() * config.heads; ++index) {
    const Query at(config, index);
    const std::span share = std::span(shares).subspan(at.shares, at.seen);
    float mean = 0;
    for (std::int64_t i = 0; i < at.seen; ++i) {
      addScaled(&dQkv[at.v(i)], share[i], &dMixed[at.mixed()]);
      dShare[i] = dot(&dMixed[at.mixed()], &qkv[at.v(i)]);
      mean += share[i] * dShare[i];
    }
    for (std::int64_t i = 0; i < at.seen; ++i) {
      const float dScore = scoreScale * share[i] * (dShare[i] - mean);
      addScaled(&dQkv[at.q()], dScore, &qkv[at.k(i)]);
      addScaled(&dQkv[at.k(i)], dScore, &qkv[at.q()]);
    }
  }
  rotate(dQkv, /*back=*/true);
  return dQkv;
}
