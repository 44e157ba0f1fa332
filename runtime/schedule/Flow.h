#pragma once

#include "f8c/Memory.h"
#include "lib/plan/Cost.h"

#include <array>

namespace f8c::runtime {

/// For each buffer of a plan, whether it is in the set.
using BufferSet = std::vector<bool>;

/// What becomes of the values that depend on the parameters alone.
enum class Sharing : std::uint8_t {
  /// Tapes keep them as they do any other.
  AsPolicySays,
  /// No policy keeps a matrix of them.
  NoMatrices,
  /// Every schedule keeps those that the other work reads, so that later calls can start there.
  Held,
};

/// The data flow of a plan, write by write, whatever the sizes. The target must outlive it.
struct Flow {
  explicit Flow(const format::TargetT &target, Sharing sharing = Sharing::AsPolicySays);

  struct Part : StepPart {
    std::uint32_t step;
    /// Its range of `writes`.
    std::uint32_t begin, end;
  };
  /// A probe counts as a write of the cast that it looks at, so that it runs if that is made.
  struct Write {
    BufferId buffer;
    std::uint32_t part;
    /// Among those of its step. A probe's is past their end.
    std::uint32_t position;
    std::vector<BufferId> sources;
  };

  std::size_t bufferCount() const { return plan.buffers.size(); }
  format::Role roleOf(BufferId id) const { return plan.buffers[id]->role; }
  const format::StepT &stepOf(const Part &part) const { return *plan.steps[part.step]; }
  /// Whether forward computes it, so that backward can as well.
  bool canRedo(BufferId id) const { return !forwardWritesOf[id].empty(); }
  /// What a recomputed write reads in place of `source`. A history moves on with each step, so it
  /// is replaced by the amax that the forward call used. Any other buffer stands for itself.
  BufferId sourceWhenRedone(BufferId source) const { return redoneSources[source]; }
  /// An amax, a scale or a norm's sum, which is too small to choose about; or what is held.
  bool isSummary(BufferId id) const {
    return allowedBy(Checkpoint::Amax)[id] || roleOf(id) == format::Role::UsedAmax;
  }
  /// The most in any argument: the product of its dynamic sizes.
  std::int64_t tokensOf(const Dims &dims) const;
  /// What a policy keeps, as far as backward comes to read it.
  const BufferSet &allowedBy(Checkpoint policy) const {
    return allowed.at(static_cast<std::size_t>(policy));
  }

  const format::TargetT &target;
  const format::PlanT &plan;
  const std::vector<BufferId> arguments = buffersWithRole(plan, format::Role::Argument);
  /// In the order of the plan, less those that make what is gathered.
  std::vector<Part> parts;
  std::vector<Write> writes;
  /// A buffer has several if it is written in pieces, or with a guess and then again.
  std::vector<std::vector<std::uint32_t>> forwardWritesOf;
  /// What depends on the parameters alone.
  BufferSet shared;
  /// What a layer holds for all of its tapes. It is empty except under `Sharing::Held`.
  BufferSet held;
  /// Each record, and its history.
  std::vector<std::pair<BufferId, BufferId>> records;

private:
  void addStep(std::uint32_t index);
  void findShared();
  void findHeld();
  void findAllowed(bool keepsShared);

  std::vector<BufferId> redoneSources;
  std::array<BufferSet, 4> allowed;
};

} // namespace f8c::runtime
