#pragma once

#include "examples/llama/Config.h"
#include "f8c/Tensor.h"

/// Views of one micro-batch on the device: the sequences end to end, and each position's next
/// token.
struct MicroBatch {
  f8c::TensorView tokens, labels;
};

/// The tokens to learn, whose last tenth is held out.
class Corpus {
public:
  enum class Part : std::uint8_t { Training, HeldOut };

  /// The file has a token in each byte or, if `isTokenized`, in each little-endian i32. Throws if
  /// one is outside the vocabulary, so the embedding's kernels need no check.
  Corpus(const std::filesystem::path &path, bool isTokenized, std::int64_t vocabulary,
         const Compute &compute);

  /// Appends a micro-batch's tokens and then its labels, each padded to `stride` entries. They
  /// depend on `number` alone, so a checkpoint needs no state for the data loader.
  void draw(Part part, std::int64_t number, std::int64_t stride, std::vector<int> &to) const;

private:
  const Compute &compute;
  std::vector<int> tokens;
};

/// The device's copy of a step's micro-batches, at addresses that never change.
class Batch {
public:
  Batch(const f8c::Device &device, const Compute &compute, std::int64_t microBatches)
      : count(microBatches), tokens(compute.tokens()), stride((tokens + 3) / 4 * 4),
        memory(device, f8c::DType::I32, {2 * count * stride}) {}

  /// Uploads the micro-batches from number `first` on, in one copy.
  void load(const Corpus &corpus, Corpus::Part part, std::int64_t first) {
    staged.clear();
    for (std::int64_t index = 0; index < count; ++index)
      corpus.draw(part, first + index, stride, staged);
    memory.writeBytes(std::as_bytes(std::span(staged)));
  }

  MicroBatch operator[](std::int64_t index) const {
    return {f8c::slice(memory, 0, 2 * index * stride, tokens),
            f8c::slice(memory, 0, ((2 * index) + 1) * stride, tokens)};
  }

  const std::int64_t count;

private:
  /// `stride` keeps each view aligned to 16 bytes, so that f8c reads it in place.
  std::int64_t tokens, stride;
  f8c::Tensor memory;
  std::vector<int> staged;
};
