#pragma once

#include "f8c/f8c.h"
#include "test/support/Reference.h"
#include "test/support/WatchedDevice.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <optional>
#include <set>

namespace f8c::test {

Module compileForDevice(const std::string &text, const CompileOptions &options = {});

/// `y = x w^T + b` over dynamic rows, with the tensors x, w, b and y all of `type`.
std::string linearText(std::int64_t k, std::int64_t n, const std::string &recipe = "tensorwise",
                       DType type = DType::BF16);
/// The same model with each weight stored as `[in, out]`.
std::string withTransposedWeights(const std::string &text);
/// Random x, w, b and y.grad for it.
Arrays linearInputs(std::int64_t m, std::int64_t k, std::int64_t n, unsigned seed = 0,
                    DType type = DType::BF16);
/// `q, scale = f8.quantize x`, with the given keys after the dtype.
std::string quantizeText(std::int64_t columns, DType from, DType to, const std::string &keys = "");

Tensor toDevice(const Device &device, DType type, const Array &array);

/// The tensors of the state file.
Arrays stateOf(const Context &context, Stream stream = nullptr);

/// A layer called "layer", in a context of its own, that takes and gives tensors by name.
class Model {
public:
  explicit Model(const Module &module, const Device &device = watchedDevice())
      : module(module), context(device) {}
  Model(const Module &module, Context context) : module(module), context(std::move(context)) {}
  explicit Model(const std::string &text, const CompileOptions &options = {})
      : Model(compileForDevice(text, options)) {}

  Arrays infer(const Arrays &inputs) { return flip(run(flip(inputs), false)); }
  /// Forward and backward. The outputs include each `<name>.grad`.
  Arrays microBatch(const Arrays &inputs) { return flip(run(flip(inputs), true)); }
  Arrays step(const Arrays &inputs);
  Arrays state() const { return stateOf(context); }

  /// After the first call.
  std::vector<WideGather> wideGathers() const {
    return layer ? layer->wideGathers() : throw Error("no call has made the layer");
  }

  /// Tensors whose gradients are not asked for.
  std::set<std::string> unwanted;
  /// Matrices that the module has transposed, and that go in and come out as if it had not.
  std::set<std::string> transposed;
  /// If set, it is called between forward and backward, with the tensors of the arguments.
  std::function<void(Layer &, Tape &, const std::vector<Tensor> &)> betweenCalls;
  const Module module;
  Context context;
  /// Where the inputs and outputs are allocated.
  Device tensorDevice = context.device();
  /// The first call makes it.
  std::optional<Layer> layer;

private:
  Arrays flip(Arrays arrays) const;
  Arrays run(const Arrays &inputs, bool isTraining);
};

/// A new, empty folder for the current test.
std::filesystem::path scratchFolder();

/// Bit for bit, with all NaNs as one value.
testing::AssertionResult sameBits(const Values &got, const Values &want);
testing::AssertionResult sameBits(const Arrays &got, const Arrays &want);

/// Matches a function that throws an `Error` whose message holds `text`.
inline auto failsWith(const std::string &text) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(text));
}

} // namespace f8c::test
