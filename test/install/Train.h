#pragma once

/// What the programs in this folder share. They see f8c only as a user does.

#include <f8c/f8c.h>

#include <algorithm>
#include <cstdio>
#include <random>

/// Fits examples/linear.mlir to a constant, and returns whether the loss fell to a tenth.
inline bool train(f8c::Context &context, const f8c::Module &module) {
  const f8c::Device &device = context.device();
  const auto filled = [&](const f8c::Shape &shape, float spread) {
    std::mt19937 random; // NOLINT(bugprone-random-generator-seed): tests repeat.
    std::vector<float> values(shape.elements());
    std::ranges::generate(values,
                          [&] { return spread * std::normal_distribution<float>()(random); });
    f8c::Tensor tensor(device, f8c::DType::BF16, shape);
    tensor.write(values);
    return tensor;
  };
  const f8c::Tensor x = filled({32, 96}, 1), y = filled({32, 80}, 0), dy = filled({32, 80}, 0);
  const f8c::Tensor weight = filled({80, 96}, 0), dWeight = filled({80, 96}, 0);
  const f8c::Tensor bias = filled({80}, 0);
  f8c::Layer layer(context, "fit", module,
                   {{"fc.weight", weight, dWeight.view()}, {"fc.bias", bias}});

  float loss = 0;
  for (int step = 0; step < 30; ++step) {
    f8c::Tape tape = layer.forward({x}, {y});
    std::vector<float> errors = y.read();
    loss = 0;
    for (float &error : errors) {
      error -= 1;
      loss += error * error / static_cast<float>(errors.size());
    }
    dy.write(errors);
    layer.backward(std::move(tape), {dy}, {});
    std::vector<float> values = weight.read();
    std::ranges::transform(values, dWeight.read(), values.begin(),
                           [](float value, float slope) { return value - (0.004F * slope); });
    weight.write(values);
    context.endStep();
  }
  std::printf("the loss went from 1 to %g on %s\n", loss, device.description().c_str());
  return loss < 0.1F;
}

/// Whether the call throws an error that a user's program can catch by its type.
template <typename Error = f8c::Error, typename Call>
bool refuses(Call call) {
  try {
    call();
  } catch (const Error &) {
    return true;
  }
  std::puts("expected an error");
  return false;
}
