#pragma once

#include "examples/llama/kernels/Portable.h"

/// Writes one element of `x`, whose rows are those of `table` that the tokens name.
struct Embed {
  static constexpr const char *name = "embed";

  PORTABLE void operator()(Index item) const {
    x[item] = table[(tokens[item / width] * width) + (item % width)];
  }

  const int *tokens;
  const float *table;
  float *x;
  Index width;
};

/// Adds the rows of `dx` to the table's gradient. An item owns one column of the tokens whose ids
/// are equal modulo `buckets`, so a repeated token needs no atomics.
struct EmbedGradient {
  static constexpr const char *name = "embedGradient";
  static constexpr int buckets = 32;

  PORTABLE void operator()(Index item) const {
    const Index bucket = item / width, column = item % width;
    for (Index row = 0; row < count; ++row)
      if (tokens[row] % buckets == bucket)
        dTable[(tokens[row] * width) + column] += dx[(row * width) + column];
  }
  PORTABLE Index cost() const { return count; }

  const int *tokens;
  const float *dx;
  float *dTable;
  Index count, width;
};

struct Zero {
  static constexpr const char *name = "zero";

  PORTABLE void operator()(Index item) const { values[item] = 0; }

  float *values;
};
