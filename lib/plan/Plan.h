#pragma once

/// A plan is a list of steps over buffers, and is all that the runtime executes.
///
/// The compiler makes one plan for a model's forward and backward passes. Rewrites make others from
/// it: a weight's casts and the collectives around a sharded layer when it is loaded, and a GEMM's
/// route when a size is first seen. The executor, the cost model, `f8c explain` and `f8c profile`
/// all walk these same steps.
///
/// A plan is plain data, and nothing in this folder touches a device. Its steps are in an order in
/// which they can run. A plan that comes from a file must pass `verify` before any other use.

#include "lib/plan/ChunkLoop.h"
#include "lib/plan/Step.h"
#include "lib/target/TargetInfo.h"

namespace f8c {

/// An entry point of generated code. It shares its tiles among however many workers it is given.
struct Kernel {
  /// Keeps symbols clear of C's names, such as `select`.
  static constexpr std::string_view prefix = "f8c_";
  std::string name() const { return symbol.substr(symbol.starts_with(prefix) ? prefix.size() : 0); }

  std::string symbol;
  /// The width of the kernel's first part.
  std::int64_t columns;
  /// Whether the kernel mostly exits at once, as one does that casts again after a wrong guess. On
  /// a GPU, any other kernel must get a block for each tile.
  bool guarded;
};

/// A dynamic dimension that counts the blocks of `divisor` along an earlier one.
struct DerivedDim {
  std::uint32_t dim, source;
  std::int64_t divisor;
};

/// An argument, parameter or result, and its gradient.
struct Port {
  BufferId value;
  std::optional<BufferId> gradient;
  bool isReadInBackward;
};

/// The buffers through which kernels reach one cast's scaling state.
struct HistoryPort {
  BufferId history;
  std::optional<BufferId> record = {}, usedAmax = {};
};

/// A GEMM operand that is only a parameter, cast or rounded, in one layout.
struct WeightCast : WeightOrigin {
  BufferId matrix;
  /// Absent if the operand is not float8.
  std::optional<BufferId> inverseScales;
  ScaleLayout layout;
  bool isReadInForward = false, isReadInBackward = false;
};

struct Plan {
  BufferId add(Buffer buffer);
  /// Adds a matrix that is provided by whoever runs the plan.
  BufferId addExternal(std::string name, DType type, std::int64_t rows, std::int64_t columns);
  /// Adds a matrix that lies `offset` bytes into `parent`.
  BufferId addSlice(BufferId parent, std::size_t offset, DType type, std::int64_t rows,
                    std::int64_t columns);
  /// Fills in the ports, histories, weight casts and loops, from the buffers and the steps.
  void link();

  /// Returns the dimensions of a call with this many tokens. For an argument `[?, ?, d]`, the batch
  /// is 1 and the sequence has all the tokens.
  Dims dimsForTokens(std::int64_t tokens) const;
  /// Returns the largest product of the dynamic sizes of an argument.
  std::int64_t tokensOf(const Dims &dims) const;
  /// Fills in the dimensions that follow from those of the arguments.
  void deriveDims(Dims &dims) const;
  /// Returns whether a step makes a table of group ends, which the host has to see.
  bool hasRouting() const;
  /// Returns whether only `CheckEnds` reads an argument, which may then be in the host's memory.
  bool holdsOnlyEnds(BufferId argument) const;
  BufferId wholeOf(BufferId id) const { return buffers[id].whole.value_or(id); }
  /// Returns the parts of a step with each chunk replaced by its whole, as dependencies see them.
  std::vector<StepPart> wholePartsOf(const Step &step) const;
  /// Returns the buffers that the steps of `phase` read.
  BufferSet readsIn(Phase phase) const;
  /// Returns the shape of a GEMM or, if it has groups, that of a group with an even share of rows.
  GemmShape shapeOf(const Gemm &gemm, const Dims &dims) const;
  /// Returns the rows that the groups of a GEMM share out.
  std::int64_t groupedRowsOf(const Gemm &gemm, const Dims &dims) const;
  /// Returns the shape of one group's GEMM. If the library takes only padded rows, and the result
  /// has room, m includes that padding. It overwrites later rows, so groups must run in order.
  GemmShape shapeOf(const Gemm &gemm, const Dims &dims, const RowGroup &group,
                    bool accumulate) const;

  TargetInfo target = {};
  /// The number of ranks that take part in the collectives.
  int ranks = 1;
  std::uint32_t dimCount = 0;
  std::vector<DerivedDim> derivedDims = {};
  std::vector<ChunkLoop> loops = {};
  std::vector<Kernel> kernels = {};
  std::vector<Buffer> buffers = {};
  std::vector<Step> steps = {};
  /// The buffer of `Role::Null`, if a rewrite has added it.
  std::optional<BufferId> null = {};

  /// In the order of the model.
  std::vector<Port> arguments = {}, parameters = {}, results = {};
  std::vector<HistoryPort> histories = {};
  std::vector<WeightCast> weightCasts = {};
  /// The integer arguments that a kernel reads: labels and choices.
  std::vector<BufferId> indices = {};
};

/// Returns the plan that ends a training step, with one launch for any number of histories. Its
/// dimensions are the number of histories, and the number of all their entries.
const Plan &stepEndPlan();
/// Returns those dimensions for the histories of one model.
Dims stepEndDims(const Plan &model);

/// Returns the tiles of a dispatch's part. Even an empty matrix has one row of tiles, because a
/// kernel also writes its scales.
std::int64_t countTiles(const StepPart &part, std::int64_t rows);
/// As above, with the spare tiles that let each group start a tile of its own.
std::int64_t countTiles(const StepPart &part, std::int64_t rows, const Grouping &groups);

} // namespace f8c
