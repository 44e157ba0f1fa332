#pragma once

#include "runtime/report/DryRun.h"
#include "test/support/Model.h"

namespace f8c::test {

inline constexpr std::array policies = {Checkpoint::None, Checkpoint::Selective, Checkpoint::Amax,
                                        Checkpoint::Full};

/// For the module's first target, with `rows` in each dynamic dimension of its arguments.
runtime::DryRun dryRunOf(const Module &module, std::int64_t rows,
                         Checkpoint policy = Checkpoint::None);

/// The smallest budget that the error of `work` names. It fails the test if there is no such error.
std::size_t smallestBudgetOf(const std::function<void()> &work);

/// Layers of one module in a row, from `x` to `y`. The watched device sees only the context's
/// memory.
class Stack {
public:
  Stack(const Module &module, int depth, std::int64_t rows, const MemoryOptions &options = {});

  /// The forward calls of all micro-batches come before any backward call. Returns every activation
  /// and gradient, and the scaling state.
  Arrays step(unsigned seed, int microBatches = 1);

  /// The parts of that. There is room for two micro-batches.
  void load(unsigned seed);
  void run(int microBatches = 1, Stream stream = nullptr);
  Tape forward(int layer, int batch = 0, Stream stream = nullptr);
  void backward(int layer, Tape &tape, int batch = 0, Stream stream = nullptr);
  Arrays outcome() const;

  /// The input of a layer, or after the last the output; and its gradient.
  TensorView value(int layer, int batch = 0) const { return view("x", layer, batch); }
  TensorView gradient(int layer, int batch = 0) const { return view("x.grad", layer, batch); }

  const std::shared_ptr<Counts> counts = std::make_shared<Counts>();
  /// How many of the rows a call uses.
  std::int64_t tokens;
  Context context;
  std::vector<Layer> layers;

private:
  TensorView view(std::string_view name, int layer, int batch) const;

  std::map<std::string, Tensor> tensors;
};

} // namespace f8c::test
