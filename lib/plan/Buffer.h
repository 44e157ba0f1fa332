#pragma once

#include "f8c/TensorView.h"
#include "lib/numerics/GroupLayout.h"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace f8c {

/// The position of a buffer in its plan.
using BufferId = std::uint32_t;
/// For each buffer of a plan, whether it is in the set.
using BufferSet = std::vector<bool>;
/// The value of each dynamic dimension of a plan.
using Dims = std::vector<std::int64_t>;

/// A size that may depend on the call: `factor` times the listed dynamic dimensions, divided by
/// `divisor` and rounded up.
struct Extent {
  std::int64_t at(const Dims &values) const;
  bool isDynamic() const { return !dims.empty(); }

  std::int64_t factor = 1;
  std::vector<std::uint32_t> dims = {};
  std::int64_t divisor = 1;
};

/// Who provides a buffer's memory. Artifacts store these numbers, up to `UsedAmax`.
enum class Role : std::uint8_t {
  /// Placed by the runtime, according to its live interval.
  Temporary,
  /// Provided by the caller. A gradient has the name of the tensor that it belongs to.
  Argument,
  Parameter,
  Result,
  ResultGradient,
  Gradient,
  /// In the scaling state: the amax that a history gives, and the amax recorded in this training
  /// step.
  History,
  Record,
  /// On the tape: the amax from which a forward cast took its scale. A recomputed cast reads it in
  /// place of the history, which may have moved on.
  UsedAmax,
  /// A weight's cast or its scales, once `splitWeightCasts` has made that an input or an output.
  WeightCast,
  /// Provided by whoever runs a plan that a rewrite has made, as a route's workspace is.
  External,
  /// Has a null address, which switches a kernel's write off.
  Null,
};

/// What one cast remembers from earlier training steps.
struct HistorySpec {
  bool operator==(const HistorySpec &) const = default;
  std::int64_t count() const { return groups == 0 ? 1 : groups; }
  /// Returns the name of each history, given the cast's: "w.input", or "w.input[0]" and so on.
  std::vector<std::string> namesFor(std::string_view cast) const;

  std::uint32_t length = 0;
  /// Whether the history gives its newest amax, instead of its largest.
  bool mostRecent = false;
  /// Whether the history only guesses the scale of a dynamic cast. Such a history changes no
  /// result, and so is not saved.
  bool onlyGuesses = false;
  /// If not 0, the cast has one history for each of this many groups, `historyBytes` apart.
  std::uint32_t groups = 0;
};

/// Returns the name that reports and state files give to a group's own cast or GEMM.
std::string nameInGroup(std::string_view name, std::int64_t index);

/// A row-major matrix in device memory.
struct Buffer {
  /// A place inside another buffer, which is not a slice itself.
  struct Slice {
    BufferId parent;
    std::size_t offset;
  };

  /// The groups that share a buffer, and the rows that they have in all.
  struct Groups {
    std::int64_t count;
    Extent rows;
    GroupStrides strides;
  };

  /// Returns the size in bytes, padding included.
  std::size_t bytesAt(const Dims &dims) const;
  /// Returns where a group's matrix begins, in bytes. Without `groups`, that is at its first row.
  std::size_t offsetOf(const RowGroup &group, const Dims &dims) const;
  /// Returns the shape that the caller sees. A dimension that is `Shape::dynamic` stays so.
  Shape shapeAt(const Dims &dims) const;
  /// Throws unless `given` fits `shape`. Fills in the dimensions that are still `Shape::dynamic`.
  void matchShape(const Shape &given, Dims &dims) const;
  /// Returns words for an error, such as "argument 'x'" or "the gradient of 'x'".
  std::string describe() const;

  Role role = Role::Temporary;
  std::string name = {};
  DType type = DType::F32;
  Extent rows = {}, columns = {};
  /// Rows and columns are both stored rounded up to a multiple of this, with zeros.
  std::int64_t padding = 1;
  /// The shape that the caller sees, in which -1 - i stands for dynamic dimension i.
  std::vector<std::int64_t> shape = {};
  /// Whether kernels raise amaxes in the buffer, which must therefore start as zeros.
  bool zeroed = false;
  /// Only for `Role::History`.
  HistorySpec history = {};
  std::optional<Slice> slice = {};
  /// Set if each group has a matrix of its own here. `rows` and `columns` then describe the matrix
  /// that one group with all the rows would have.
  std::optional<Groups> groups = {};
  /// Set if the buffer is the current chunk of another's rows, in a loop over chunks.
  std::optional<BufferId> whole = {};
  /// Rows after the last one, which a grouped GEMM may overwrite. `Plan::link` sets it.
  std::int64_t spareRows = 0;
};

} // namespace f8c
