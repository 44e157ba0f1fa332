#pragma once

/// What the C++ fragments in the docs take for granted. They are compiled, and never linked.

#include "f8c/f8c.h"

#include <iostream>

struct Batch {
  f8c::Tensor x, labels;
};

struct Optimizer {
  void step();
};

extern f8c::Device device;
extern f8c::Context context;
extern f8c::Module module;
extern f8c::Layer layer, before, after;
extern f8c::Group group;
extern f8c::Stream stream;
extern std::vector<f8c::Parameter> parameters, shards;
extern f8c::TensorView x, y, dx, dy, q, k, v, mixed, dMixed, logits, dLogits, labels, flag;
extern f8c::TensorView w, dw, dEmbedding, norm;
extern std::vector<Batch> data;
extern Optimizer optimizer;

// The trainer's own work.
void attention(const auto &...) {}
void copyInto(const auto &...) {}
void crossEntropy(const auto &...) {}
void launchCrossEntropy(const auto &...) {}
void launchOptimizer(const auto &...) {}
void runStep();
std::byte *allocateOnStream(std::size_t bytes);
