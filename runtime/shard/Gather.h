#pragma once

/// The steps that take a layer's shards to the whole operands that one call reads.

#include "runtime/shard/Weights.h"

#include <variant>

namespace f8c::runtime {

class ShardedPlan;

struct Gather {
  enum class Space : std::uint8_t {
    /// A write that is switched off, or a read that only such a write needs.
    Nowhere,
    /// It lasts until the call is done.
    Held,
    /// It lasts until the gather is done.
    Transit,
    /// The layer's amaxes over all ranks.
    Amaxes,
    /// With a number in place of an offset: the result of that `Stage`, or that buffer of the plan.
    Staged,
    History,
  };
  struct Place {
    Place part(std::size_t start, std::size_t size) const { return {space, offset + start, size}; }

    Space space = Space::Nowhere;
    std::size_t offset = 0, bytes = 0;
  };

  struct Zero {};
  /// Gives a packed shard that starts at `row`, among zeros. If the caller's memory is just that,
  /// it serves instead.
  struct Stage {
    std::size_t weight;
    std::int64_t row;
  };
  /// One launch of the plan, on other rows.
  struct Cast {
    std::uint32_t step;
    std::vector<Place> refs;
    std::vector<std::int64_t> rowsOfParts;
  };
  /// Of bytes.
  struct Copy {
    Shape shape, toStrides, fromStrides;
  };
  struct Transpose {
    std::int64_t rows, columns;
  };
  struct Step {
    Place to, from;
    std::variant<Zero, Stage, ConvertJob, Cast, Copy, Transpose, ScalesJob> work;
  };
  struct AllGather {
    Place to, from;
    std::size_t weight;
    /// Null for the parameter itself.
    const Form *form;
    bool isScales = false;
  };

  /// Of those forms, and parameters without forms, that are `wanted`.
  Gather(const ShardedPlan &sharded, const BufferSet &wanted);

  std::vector<Step> before, after;
  std::vector<AllGather> allGathers;
  /// Where the call then finds each buffer in the held memory.
  std::vector<std::pair<BufferId, std::size_t>> offsets;
  std::size_t heldBytes = 0, transitBytes = 0;
};

} // namespace f8c::runtime
