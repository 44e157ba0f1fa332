#pragma once

/// Makes a weight's float8 casts apart from the calls that read them, so that a framework can keep
/// them across micro-batches, or all-gather them in place of the weight. A `Function` takes them
/// through `FunctionSettings::castParameters`, and its results are then bit-identical to those from
/// the weight itself.
///
/// The casts suit any function that has a weight of the same shape and type, under the same recipe
/// and on the same device. So a caster may come from a module with only that one linear layer.
/// Casters keep no state between calls, any number of threads may call one, and copies are cheap.
/// Memory that they write is aligned as a tape is.

#include "f8c/Function.h"

namespace f8c {

/// Casts a whole weight.
class WeightCaster {
public:
  /// Whether only float8 GEMMs read the parameter at `index`, with one cast in each direction.
  static bool canCast(const Module &module, std::size_t index);
  /// Throws unless `canCast`.
  WeightCaster(const Device &device, const Module &module, std::size_t index);

  std::size_t castBytes(CastChoice choice) const;
  /// Writes the casts to `to`, and returns where they lie in it. With `records`, a delayed cast
  /// records the weight's amax, which a training step must do at least once.
  CastViews cast(const TensorView &weight, CastChoice choice, bool records, std::span<std::byte> to,
                 const FunctionOptions &options = {}) const;

private:
  class Impl;
  std::shared_ptr<Impl> impl;
};

/// Casts one rank's rows of a weight, which are those of `Group::shardOf`. The collectives are the
/// caller's:
///
/// 1. Whenever the weight has changed, `measure` the shard, and all-reduce the maximum of the
///    amaxes as int32, which keeps a NaN. Those of all weights can share one all-reduce.
/// 2. For each pass, `cast` the shard to a *piece*, and all-gather the piece's first `sentBytes`.
/// 3. `assemble` the gathered bytes.
class ShardCaster {
public:
  /// Throws unless `WeightCaster::canCast`.
  ShardCaster(const Device &device, const Module &module, std::size_t index, int rank, int ranks);

  /// Says why the weight itself should travel, if its casts would take no fewer bytes in a step.
  /// Unless this is empty, the other methods throw.
  const std::string &whyWide() const;

  std::size_t amaxCount() const;
  /// Raises `amaxes`, a packed f32 vector that starts as zeros. The shard may be of any wide type.
  void measure(const TensorView &shard, const TensorView &amaxes,
               const CallOptions &options = {}) const;
  /// Records the all-reduced amax in a delayed cast's history, as a training step must at least
  /// once.
  void record(const TensorView &amaxes, const FunctionOptions &options = {}) const;

  /// The sizes of a piece, of the part of it that travels, and of the assembled casts. They are the
  /// same on all ranks.
  struct Sizes {
    std::size_t pieceBytes, sentBytes, castBytes;
  };
  Sizes sizes(CastChoice choice) const;
  void cast(const TensorView &shard, const TensorView &amaxes, CastChoice choice,
            std::span<std::byte> piece, const FunctionOptions &options = {}) const;
  /// `gathered` has every rank's sent bytes in turn, and `piece` is this rank's. Returns where the
  /// casts lie in `to`.
  CastViews assemble(std::span<std::byte> gathered, std::span<std::byte> piece, CastChoice choice,
                     std::span<std::byte> to, const FunctionOptions &options = {}) const;

private:
  class Impl;
  std::shared_ptr<Impl> impl;
};

} // namespace f8c
