#pragma once

/// Causal grouped-query attention. As in FlashAttention, the scores never reach memory: forward
/// keeps each query's log-sum-exp, and backward recomputes the probabilities from it.

#include "examples/llama/kernels/HeadVector.h"

/// Sequences of `length` tokens lie end to end. `q` and `out` are `[tokens, heads, width]`, and `k`
/// and `v` are `[tokens, keyHeads, width]`.
struct Attention {
  /// Returns the row of `k` and `v` that is `back` tokens before a query's row.
  PORTABLE Index keyOf(Index query, int back) const {
    return (query / (heads / keyHeads)) - (Index(back) * keyHeads);
  }
  PORTABLE int positionOf(Index row, int rowsPerToken) const { return row / rowsPerToken % length; }
  PORTABLE Index cost() const { return Index(length) * slices * Slice::size; }

  const Slice *q, *k, *v;
  Slice *out;
  /// One for each row of `q`.
  float *logSumExp;
  int length, heads, keyHeads, slices;
  float scale;
};

/// Writes one row of `out`, with an online softmax.
struct AttentionForward : Attention {
  static constexpr const char *name = "attentionForward";

  PORTABLE void operator()(Index item) const {
    const Team team(item, slices);
    const HeadVector query(team, q);
    HeadVector mixed(team);
    float top = 0, sum = 0;
    for (int back = 0, position = positionOf(team.row, heads); back <= position; ++back) {
      const Index key = keyOf(team.row, back);
      const float score = scale * query.dot(k, key);
      if (back == 0) {
        top = score;
      } else if (score > top) {
        const float shrink = expf(top - score);
        mixed.scale(shrink);
        sum *= shrink;
        top = score;
      }
      const float weight = expf(score - top);
      mixed.add(weight, v, key);
      sum += weight;
    }
    mixed.scale(1 / sum);
    mixed.store(out);
    if (team.first == 0)
      logSumExp[team.row] = top + logf(sum);
  }
};

struct AttentionBackward : Attention {
  const Slice *dOut;
  Slice *dq, *dk, *dv;
  /// The dot product of each row of `out` and its gradient.
  float *delta;
};

/// Writes one row of `dq`, and its `delta`.
struct QueryGradient : AttentionBackward {
  static constexpr const char *name = "queryGradient";

  PORTABLE void operator()(Index item) const {
    const Team team(item, slices);
    const HeadVector query(team, q), incoming(team, dOut);
    HeadVector gradient(team);
    const float ownDelta = incoming.dot(out, team.row);
    for (int back = 0, position = positionOf(team.row, heads); back <= position; ++back) {
      const Index key = keyOf(team.row, back);
      const float probability = expf((scale * query.dot(k, key)) - logSumExp[team.row]);
      gradient.add(scale * probability * (incoming.dot(v, key) - ownDelta), k, key);
    }
    gradient.store(dq);
    if (team.first == 0)
      delta[team.row] = ownDelta;
  }
};

/// Writes one row of `dk` and of `dv`, from every query that has read them. Needs `delta`.
struct KeyValueGradient : AttentionBackward {
  static constexpr const char *name = "keyValueGradient";

  PORTABLE void operator()(Index item) const {
    const Team team(item, slices);
    const HeadVector key(team, k), value(team, v);
    HeadVector keyGradient(team), valueGradient(team);
    const int group = heads / keyHeads, readers = length - positionOf(team.row, keyHeads);
    for (int ahead = 0; ahead < readers; ++ahead)
      for (int member = 0; member < group; ++member) {
        const Index query = (team.row * group) + member + (Index(ahead) * heads);
        const float probability = expf((scale * key.dot(q, query)) - logSumExp[query]);
        valueGradient.add(probability, dOut, query);
        keyGradient.add(scale * probability * (value.dot(dOut, query) - delta[query]), q, query);
      }
    keyGradient.store(dk);
    valueGradient.store(dv);
  }
};
