#pragma once

#include "test/support/Model.h"

namespace f8c::test {

/// One linear layer and all of its tensors, for tests of the API itself.
class LinearLayer : public testing::Test {
protected:
  static constexpr std::int64_t m = 20, k = 24, n = 16;

  Tensor upload(const Array &array) const { return toDevice(device, DType::BF16, array); }
  Tensor blank(const Shape &shape) const { return {device, DType::BF16, shape}; }
  std::vector<Parameter> parameters() const { return {{"w", w, dw.view()}, {"b", b, db.view()}}; }

  const std::shared_ptr<Counts> counts = std::make_shared<Counts>();
  const Device device = watchedDevice(counts);
  const Module module = compileForDevice(linearText(k, n, "delayed"));
  Arrays in = linearInputs(m, k, n);
  /// Of the first step.
  Arrays expected = Model(module).step(in);
  const Tensor x = upload(in["x"]), w = upload(in["w"]), b = upload(in["b"]),
               dy = upload(in["y.grad"]);
  const Tensor y = blank({m, n}), dx = blank({m, k}), dw = blank({n, k}), db = blank({n});
  Context context{device};
  Layer layer{context, "layer", module, parameters()};
};

} // namespace f8c::test
