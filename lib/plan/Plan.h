#pragma once

/// Questions about a stored plan, for the compiler's and the runtime's side alike.

#include "f8c/TensorView.h"
#include "lib/io/Artifact_generated.h"

#include <optional>

namespace f8c {

using BufferId = std::uint32_t;
/// The value of each dynamic dimension of a plan.
using Dims = std::vector<std::int64_t>;

inline DType typeOf(const format::BufferT &buffer) { return static_cast<DType>(buffer.type); }

std::int64_t evaluate(const format::ExtentT &extent, const Dims &dims);
/// With padding.
std::size_t byteSize(const format::BufferT &buffer, const Dims &dims);

/// At least one row of them, because a kernel also writes its scales.
std::int64_t countTiles(const format::PartT &part, std::int64_t rows);

/// With 1 for each dynamic dimension that another follows in some argument, and `tokens` for the
/// rest.
Dims dimsForTokens(const format::PlanT &plan, std::int64_t tokens);

/// Fills in the dimensions that follow from those of the arguments.
void deriveDims(const format::PlanT &plan, Dims &dims);

/// The buffers of one role, in the order of the model.
std::vector<BufferId> buffersWithRole(const format::PlanT &plan, format::Role role);
/// The buffer of `role` that has the name of `owner`: its gradient, or a history's record.
std::optional<BufferId> findPartner(const format::PlanT &plan, BufferId owner, format::Role role);
/// For each buffer, whether a step of `phase` reads it.
std::vector<bool> buffersReadIn(const format::PlanT &plan, format::Phase phase);

/// An argument, parameter or result.
struct Port {
  BufferId value;
  std::optional<BufferId> gradient;
  bool isReadInBackward;
};

/// The ports of one role, in the order of the model.
std::vector<Port> findPorts(const format::PlanT &plan, format::Role role);

/// Such as "argument 'x'" or "the gradient of 'x'".
std::string describe(const format::BufferT &buffer);

/// The shape that the caller sees. Dimensions that are `Shape::dynamic` in `dims` stay so.
Shape shapeOf(const format::BufferT &buffer, const Dims &dims);

/// Checks `shape` against a caller's buffer, and fills in the dimensions that it is first to give.
void matchShape(const format::BufferT &buffer, const Shape &shape, Dims &dims);

/// Throws unless every index, count and size in `target` is in range.
void verifyTarget(const format::TargetT &target);
/// Throws unless the two give the same numbers to all buffers that are not temporaries.
void verifySameSignature(const format::PlanT &a, const format::PlanT &b);

} // namespace f8c
