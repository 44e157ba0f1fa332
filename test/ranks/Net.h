#pragma once

#include "test/ranks/Team.h"

namespace f8c::test {

/// `y = relu(x w^T + b)`, with two dynamic leading dimensions and all tensors of `type`.
std::string reluText(std::int64_t width, const std::string &recipe, DType type = DType::BF16);

/// Layers of one module in a row, from `x` to `y` of the same size, with parameters as PyTorch
/// starts them. On a GPU it works on a stream that waits for no other. The watched device sees only
/// the context's memory.
class Net {
public:
  struct Options {
    int depth = 2;
    unsigned seed = 0;
    ShardingOptions sharding = {};
    MemoryOptions memory = {};
    bool keepCasts = false;
  };

  /// On one device if `team` is null.
  Net(const Team *team, const Module &module, const Options &options);
  Net(const Team *team, const Module &module) : Net(team, module, Options()) {}

  /// They take and give this rank's rows.
  Values infer(const Array &x);
  Values forward(const Array &x);
  Values backward(const Array &dy, BackwardOptions options = {});
  /// Plain SGD, between `finishGradients` and `endStep`.
  void endStep(float rate = 0);
  /// All of that, on this rank's share of the leading dimension. Returns the whole output.
  Values step(const Array &x, const Array &dy, float rate = 0);

  /// Whole, by "<layer>/<name>".
  Arrays parameters() const { return collect(&Weight::value); }
  Arrays gradients() const { return collect(&Weight::gradient); }
  /// What this rank holds of them.
  std::size_t ownBytes() const;

private:
  struct Weight {
    Tensor value, gradient;
  };
  /// They outlive the layers.
  std::map<std::string, Weight> weights;

public:
  const std::shared_ptr<Counts> counts = std::make_shared<Counts>();
  Stream stream = streamOfTests();
  Context context;
  std::vector<Layer> layers;

private:
  static Stream streamOfTests();
  Tensor upload(const Array &array) const;
  Values run(const Array &x, bool isTraining);
  Arrays collect(Tensor Weight::*which) const;

  const Team *team;
  const DType type;
  std::vector<Tensor> values;
  std::vector<Tape> tapes;
};

} // namespace f8c::test
