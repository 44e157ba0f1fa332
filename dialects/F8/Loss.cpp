/// The verifier and the defaults of `f8.linear_cross_entropy`.

#include "dialects/F8/F8.h"
#include "lib/support/Limits.h"

#include <cmath>

using namespace mlir;

namespace f8c::f8 {
namespace {

/// Each chunk reads and writes the weight's whole gradient once. With this many tokens, that takes
/// an H100 no longer than the GEMM that it overlaps.
constexpr int64_t usualChunk = 2048;
constexpr int64_t smallestDefaultChunk = 128, mostLogitsInChunk = 1 << 28;
/// Keeps every chunk of a matrix aligned as the matrix is.
constexpr int64_t chunkMultiple = 16;

LogicalResult verifyOptions(LinearCrossEntropyOp op) {
  if (op.getReduction() != "mean" && op.getReduction() != "sum")
    return op.emitOpError() << R"(expected reduction to be "mean" or "sum", but got )"
                            << op.getReductionAttr();
  if (const auto index = static_cast<int64_t>(op.getIgnoreIndex());
      index < -maxVocabulary || index > maxVocabulary)
    return op.emitOpError() << "expected ignore_index to be from " << -maxVocabulary << " to "
                            << maxVocabulary << ", but got " << index;
  if (const std::optional<float> cap = op.getCap(); cap && (!std::isnormal(*cap) || *cap < 0))
    return op.emitOpError() << "expected soft_cap to be a positive finite f32, but got "
                            << op.getSoftCapAttr();
  if (const int64_t chunk = op.getChunkRows();
      chunk < 1 || chunk > maxColumns || chunk % chunkMultiple != 0)
    return op.emitOpError() << "expected chunk to be a multiple of " << chunkMultiple << " from "
                            << chunkMultiple << " to 2^30, but got " << chunk;
  return success();
}

} // namespace

std::optional<float> LinearCrossEntropyOp::getCap() {
  if (auto integer = dyn_cast_if_present<IntegerAttr>(getSoftCapAttr()))
    return static_cast<float>(integer.getInt());
  if (auto real = dyn_cast_if_present<FloatAttr>(getSoftCapAttr()))
    return static_cast<float>(real.getValueAsDouble());
  return std::nullopt;
}

int64_t LinearCrossEntropyOp::getChunkRows() {
  if (const IntegerAttr given = getChunkAttr())
    return given.getInt();
  int64_t rows = usualChunk;
  while (rows > smallestDefaultChunk && rows * getVocabulary() > mostLogitsInChunk)
    rows /= 2;
  return rows;
}

LogicalResult LinearCrossEntropyOp::verify() {
  RankedTensorType input = getInput().getType(), weight = getWeight().getType();
  if (weight.getRank() != 2 || !weight.hasStaticShape())
    return emitOpError() << "expected the weight to be a static "
                         << (getTransposed() ? "[in, vocabulary]" : "[vocabulary, in]")
                         << " matrix, but got " << weight;
  if (getVocabulary() < 1 || getVocabulary() > maxVocabulary)
    return emitOpError() << "expected a vocabulary of 1 to " << maxVocabulary << " tokens, but got "
                         << getVocabulary();
  if (const int64_t in = weight.getDimSize(getTransposed() ? 0 : 1);
      input.getRank() == 0 || input.getShape().back() != in)
    return emitOpError() << "expected the input's last dimension to be " << in << " for weight "
                         << weight << ", but got " << input;
  // Later phases have the labels as one column.
  RankedTensorType labels = getLabels().getType();
  if (const Type expected = labels.clone(input.getShape().drop_back());
      isInModel(*this) && labels != expected)
    return emitOpError() << "expected the labels to be " << expected << " for the input " << input
                         << ", but got " << labels;
  if (getType().getRank() != 0)
    return emitOpError() << "expected the result to be tensor<f32>, but got " << getType();
  return verifyOptions(*this);
}

} // namespace f8c::f8
