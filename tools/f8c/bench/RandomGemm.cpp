#include "tools/f8c/bench/RandomGemm.h"

#include "lib/numerics/Formats.h"
#include "lib/support/Shape.h"
#include "runtime/hal/StepRunner.h"
#include "tools/f8c/support/TensorSource.h"

namespace f8c::cli {
namespace {

/// An upper bound on the multiple to which any device pads the rows of an operand or its scales.
constexpr std::int64_t mostPadding = 128;
/// The standard deviation of float8 operands. Their largest values fall just inside e4m3's range.
constexpr float spread = 64;

Shape paddedShape(std::int64_t rows, std::int64_t k) {
  return {roundUp(rows, mostPadding), roundUp(k, gpuBlockPadding)};
}

/// Returns inverse scales that are all 2^-6.
Tensor inverseScales(const Device &device, const ScaleLayout &grid, std::int64_t rows,
                     std::int64_t k) {
  auto blocks = [](std::int64_t size, std::int64_t block, std::int64_t padding) {
    return block == 0 ? 1 : roundUp(ceilDiv(size, block), padding);
  };
  const std::int64_t count = blocks(rows, grid.rows, mostPadding) * blocks(k, grid.depth, 4);
  Tensor scales(device, DType::F32, {count});
  if (grid.tiled)
    scales.writeBytes(std::vector(count * sizeof(float), std::byte{127 - 6}));
  else
    scales.write(std::vector(count, 1 / spread));
  return scales;
}

} // namespace

double RandomGemm::bytesFor(const Device &device, const GemmShape &shape) {
  auto bytes = [](DType type, const Shape &sizes) {
    return static_cast<double>(sizes[0]) * static_cast<double>(sizes[1] * sizeOf(type));
  };
  const double tensors = bytes(shape.lhs, paddedShape(shape.m, shape.k)) +
                         bytes(shape.rhs, paddedShape(shape.n, shape.k)) +
                         bytes(shape.result, {shape.m, shape.n});
  // Tensors that cannot fit are not planned, since the library may refuse to.
  return tensors > static_cast<double>(backendOf(device).freeBytes())
             ? tensors
             : tensors + static_cast<double>(backendOf(device).prepare(shape));
}

RandomGemm::RandomGemm(const Device &device, const GemmShape &shape)
    : shape(shape), device(device), result(device, shape.result, {shape.m, shape.n}),
      workspace(backendOf(device).allocate(backendOf(device).prepare(shape))) {
  const bool isScaled = isFloat8(shape.lhs);
  inputs = {
      randomTensor(device, "lhs", shape.lhs, paddedShape(shape.m, shape.k), isScaled ? spread : 1),
      randomTensor(device, "rhs", shape.rhs, paddedShape(shape.n, shape.k), isScaled ? spread : 1)};
  auto add = [&](const Tensor &input) { return inputs.emplace_back(input).view().data; };
  operands = {.result = result.view().data,
              .lhs = inputs[0].view().data,
              .rhs = inputs[1].view().data,
              .workspace = workspace.get()};
  if (isScaled) {
    operands.lhsInverse =
        static_cast<float *>(add(inverseScales(device, shape.lhsScales, shape.m, shape.k)));
    operands.rhsInverse =
        static_cast<float *>(add(inverseScales(device, shape.rhsScales, shape.n, shape.k)));
  }
  if (shape.bias)
    operands.bias = add(randomTensor(device, "bias", shape.result, {shape.n}));
  run();
}

void RandomGemm::run(const GemmAlgorithm &algorithm) const {
  GemmShape chosen = shape;
  chosen.algorithm = algorithm;
  runtime::StepRunner(backendOf(device), nullptr).multiply(chosen, operands);
}

void RandomGemm::runBare() const {
  runtime::GemmOperands bare = operands;
  bare.skipsPasses = true;
  runtime::StepRunner(backendOf(device), nullptr).multiply(shape, bare);
}

} // namespace f8c::cli
