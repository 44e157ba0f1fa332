#pragma once

#include "examples/Job.h"

#include <map>

/// One parameter and AdamW's moments, all f32. With several ranks, each tensor is this rank's
/// shard.
struct Weight {
  f8c::Shape whole;
  f8c::Tensor value, gradient, mean, variance;
};

/// The model's parameters, under Hugging Face's names. f8c borrows each value and gradient.
class Weights {
public:
  explicit Weights(const Job &job) : job(job) {}

  /// Returns the parameter of this name, and makes it if it is new. So layers that use one name are
  /// tied.
  const Weight &get(const std::string &name, const f8c::Shape &whole);
  /// Returns the parameters for a layer of `module`, whose names here begin with `prefix`.
  std::vector<f8c::Parameter> bind(const f8c::Module &module, const std::string &prefix = "");
  /// Gives every parameter a first value, which does not depend on the number of ranks.
  void randomize(unsigned seed) const;

  const Job &job;
  std::map<std::string, Weight> byName;
};
