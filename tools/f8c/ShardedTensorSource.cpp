#include "tools/f8c/ShardedTensorSource.h"

#include "lib/support/Internal.h"
#include "lib/support/Shape.h"
#include "runtime/hal/Backend.h"
#include "runtime/hal/Communicator.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>

namespace f8c::cli {
namespace {

bool isGradient(const Buffer &buffer) {
  return buffer.role == Role::Gradient || buffer.role == Role::ResultGradient;
}

void copy(const Device &device, const TensorView &to, const TensorView &from) {
  if (to.shape.elements() > 0)
    backendOf(device).copy(withStrides(to), withStrides(from), nullptr);
}

} // namespace

ShardedTensorSource::ShardedTensorSource(const Ranks &ranks, const Module &module,
                                         TensorSource &whole)
    : ranks(ranks), plan(artifactOf(module).targets.front().plan), whole(whole) {
  for (const Port &port : plan.arguments)
    if (const auto &shape = plan.buffers[port.value].shape;
        !splitDim && !shape.empty() && shape[0] < 0)
      splitDim = shape[0];
  if (!splitDim)
    whyNotSplit = "no argument has a dynamic leading dimension";
  else if (!plan.derivedDims.empty() ||
           !std::ranges::all_of(module.results(), &std::optional<DType>::has_value,
                                &TensorInfo::gradient))
    whyNotSplit = "the scales that f8.quantize gives depend on all rows";
  else if (std::ranges::any_of(plan.buffers, [&](const auto &buffer) {
             return std::ranges::count(buffer.shape, splitDim) > 1;
           }))
    whyNotSplit = "a tensor has the leading dimension twice";
  else if (std::ranges::any_of(plan.steps, &Step::asBuiltin<builtin::CheckEnds>))
    whyNotSplit = "the ends of its groups count all rows";
  else if (!plan.loops.empty())
    whyNotSplit = "its loss is over all rows";
  if (!whyNotSplit.empty())
    splitDim.reset();
}

const Buffer &ShardedTensorSource::bufferCalled(const std::string &name) const {
  return *std::ranges::find_if(plan.buffers, [&](const auto &buffer) {
    return buffer.role >= Role::Argument && buffer.role <= Role::Gradient &&
           name == buffer.name + (isGradient(buffer) ? ".grad" : "");
  });
}

std::optional<std::size_t> ShardedTensorSource::axisOf(const Buffer &buffer) const {
  if (buffer.role == Role::Parameter ||
      (buffer.role == Role::Gradient && bufferCalled(buffer.name).role == Role::Parameter))
    return 0;
  const auto axis = std::ranges::find(buffer.shape, splitDim);
  return axis == buffer.shape.end() ? std::nullopt : std::optional(axis - buffer.shape.begin());
}

TensorView ShardedTensorSource::sliceOf(const TensorView &tensor, std::size_t axis,
                                        int rank) const {
  const TensorView view{tensor.data, tensor.dtype,
                        tensor.shape.rank() == 0 ? Shape{1} : tensor.shape};
  const Shard shard = runtime::shardOf({view.shape[axis]}, rank, ranks.group.size());
  return slice(view, axis, shard.first, shard.shape[0]);
}

Tensor ShardedTensorSource::get(const Device &device, const std::string &name, DType dtype,
                                const Shape &) {
  const Buffer &buffer = bufferCalled(name);
  std::optional<Tensor> all;
  communicatorOf(ranks.group).agreeOn([&] {
    all = whole.get(device, name, dtype, buffer.shapeAt(dims));
    buffer.matchShape(all->view().shape, dims);
    const std::vector<std::byte> bytes = all->readBytes();
    return fmt::format("reads a tensor '{}' of shape {} with the checksum {:016x}", name,
                       toString(all->view().shape), XXH3_64bits(bytes.data(), bytes.size()));
  });
  const Tensor &tensor = all.value(); // NOLINT(bugprone-unchecked-optional-access): it is set.
  const std::optional<std::size_t> axis = axisOf(buffer);
  if (!axis) {
    if (isGradient(buffer) && ranks.group.rank() != 0)
      tensor.write(std::vector<float>(tensor.view().shape.elements()));
    return tensor;
  }
  const TensorView shard = sliceOf(tensor, *axis, ranks.group.rank());
  Tensor own(device, dtype, shard.shape);
  copy(device, own, shard);
  return own;
}

Tensor ShardedTensorSource::joinOne(const Buffer &buffer, const Tensor &own) const {
  const DType dtype = own.view().dtype;
  Dims all = dims;
  plan.deriveDims(all);
  Tensor joined(ranks.device, dtype, buffer.shapeAt(all));
  const std::optional<std::size_t> axis = axisOf(buffer);
  std::vector<float> sums(axis ? 0 : joined.view().shape.elements());
  for (int rank = 0; rank < ranks.group.size(); ++rank) {
    const TensorView place = axis ? sliceOf(joined, *axis, rank) : joined.view();
    const Tensor part = rank == 0 ? own : Tensor(ranks.device, dtype, place.shape);
    if (rank != 0)
      ranks.sendToFirst(rank, part);
    if (axis)
      copy(ranks.device, place, part);
    else
      std::ranges::transform(sums, part.read(), sums.begin(), std::plus());
  }
  if (!axis)
    joined.write(sums);
  return joined;
}

NamedTensors ShardedTensorSource::join(const NamedTensors &outputs) const {
  NamedTensors joined;
  for (const auto &[name, own] : outputs) {
    const Buffer &buffer = bufferCalled(name);
    const bool isSameOnAll = !axisOf(buffer) && !isGradient(buffer);
    if (ranks.group.rank() == 0)
      joined.emplace_back(name, isSameOnAll ? own : joinOne(buffer, own));
    else if (!isSameOnAll)
      ranks.sendToFirst(ranks.group.rank(), own);
  }
  return joined;
}

} // namespace f8c::cli
