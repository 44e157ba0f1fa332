#pragma once

#include "test/support/Model.h"

namespace f8c::test {

/// Two linear layers in a row with delayed scaling, and tensors that never move, for two
/// micro-batches. Tests run the same steps on two of them, plainly and in some other way.
class Trainer {
public:
  static constexpr std::int64_t rows = 40, width = 24;

  struct Weights {
    Tensor w, b, dw, db;
  };
  /// Of one micro-batch: the input of each layer and then the output, and their gradients.
  struct Activations {
    std::vector<Tensor> values, gradients;
  };

  explicit Trainer(const ContextOptions &options);
  Trainer() : Trainer(ContextOptions()) {}

  /// Writes the data and weights of step `number`. Their sizes jump about, so that a stale scale
  /// shows.
  void load(unsigned number);

  Tape forward(int layer, int batch, Stream stream);
  /// The second micro-batch adds to the gradients.
  void backward(int layer, int batch, Tape tape, Stream stream);
  /// Both through both layers.
  void microBatches(Stream stream = nullptr);
  /// That and `endStep`.
  void step(Stream stream = nullptr);

  /// Every activation and gradient, and the scaling state. It waits for all streams.
  Arrays outcome() const;

  std::vector<Parameter> parametersOf(int layer) const;

  const std::shared_ptr<Counts> counts = std::make_shared<Counts>();
  const Device device = watchedDevice(counts);
  const Module module = compileForDevice(linearText(width, width, "delayed"));
  /// How many of the rows a call uses.
  std::int64_t tokens = rows;
  std::vector<Weights> weights;
  std::vector<Activations> batches;
  Context context;
  std::vector<Layer> layers;
};

} // namespace f8c::test
