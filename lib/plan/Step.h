#pragma once

/// The kinds of work that a plan can put on a device. Each names its operands, which are buffers.

#include "lib/plan/Buffer.h"
#include "lib/target/GemmShape.h"

#include <initializer_list>
#include <string_view>
#include <variant>

namespace f8c {

/// The reads and writes of an independent piece of a step, in the form that analyses take. A
/// horizontally fused dispatch has several parts, and every other step has one.
struct StepPart {
  struct Access {
    BufferId buffer;
    /// The share of the buffer that is accessed. It is above 1 if a gather repeats rows.
    double coverage = 1;
    /// For a write, the buffers that its value depends on.
    std::vector<BufferId> sources = {};
  };
  using Operands = std::initializer_list<std::optional<BufferId>>;
  /// Returns a part in which every write depends on every read. Absent operands are left out.
  static StepPart of(Operands writes, Operands reads);

  std::vector<Access> writes = {}, reads = {};
  /// The rest describes a generated kernel. A part without `rows` takes those of its dispatch.
  std::optional<std::int64_t> rows = {};
  std::int64_t flopsPerRow = 0;
  /// A tile's height, or 0 if it takes all rows, and the number of tiles side by side.
  std::int64_t tileRows = 0, strips = 1;
};

/// The groups of rows that a step treats as matrices of their own.
struct Grouping {
  std::int64_t count;
  /// The table of their ends. If it is absent, the groups are equally high, as a weight's are.
  std::optional<BufferId> ends = {};
};

/// A launch of a generated kernel. Its arguments are the writes of all parts, then their reads,
/// then `extents`, then the rows of each part that has its own. A part whose writes are all null
/// does nothing.
struct Dispatch {
  std::int64_t rowsOf(const StepPart &part, const Dims &dims) const {
    return part.rows ? *part.rows : rows.at(dims);
  }

  std::uint32_t kernel;
  Extent rows;
  std::vector<Extent> extents = {};
  std::vector<StepPart> parts = {};
  /// A grouped kernel has one part, whose last read is any table of ends.
  std::optional<Grouping> groups = {};
};

/// How a GEMM's operand follows from a parameter, if it is only that parameter cast or rounded.
struct WeightOrigin {
  BufferId parameter;
  /// Numbers the casts. The two layouts of one cast have the same number.
  std::uint32_t cast;
  bool transposed;
  /// The rows and columns of the parameter that share a scale; 0 for all.
  std::int64_t blockRows, blockColumns;
};

/// result[m, n] = lhs[m, k] * rhs[n, k]^T + bias[n], or one such product for each group.
struct Gemm {
  struct Operand {
    BufferId matrix;
    /// Present for float8, unless a route applies the scales in another step.
    std::optional<BufferId> inverseScales = {};
    ScaleLayout layout = {};
    /// Whether the matrix is stored with k as its rows.
    bool transposed = false;
  };
  /// An algorithm that tuning found to be faster at one size, with the same bits.
  struct Tuned {
    std::int64_t m, n, k;
    GemmAlgorithm algorithm;
  };

  StepPart operands() const {
    return StepPart::of({result}, {lhs.matrix, rhs.matrix, lhs.inverseScales, rhs.inverseScales,
                                   bias, groups ? groups->ends : std::nullopt});
  }
  /// Returns the number of products.
  std::int64_t calls() const { return groups ? groups->count : 1; }

  BufferId result;
  Operand lhs, rhs;
  std::optional<BufferId> bias = {};
  bool fastAccum = false;
  std::optional<WeightOrigin> rhsOrigin = {};
  std::optional<Tuned> tuned = {};
  /// The groups share out m, and each has its own `rhs` and bias. With `groupsDepth` they share out
  /// k instead, and each has its own result.
  std::optional<Grouping> groups = {};
  bool groupsDepth = false;
};

/// The operands of a step that makes one buffer from another.
struct Unary {
  StepPart operands() const { return StepPart::of({to}, {from}); }
  BufferId to, from;
};

/// An exchange among all ranks. Consecutive collectives of a plan start together.
struct Collective : Unary {
  enum class Kind : std::uint8_t {
    /// Joins the bytes of every rank's `from`.
    AllGather,
    /// Sums `from` over the ranks, and leaves each rank its part.
    ReduceScatter,
    /// Takes the maximum of amaxes, in place. They are compared as int32, which keeps a NaN and
    /// lets -1 stand for no amax.
    AllReduce,
  };
  Kind kind;
};

/// The work that the runtime's own kernels do. The compiler emits only `SpreadScales`,
/// `CheckEnds` and `Route`.
namespace builtin {

/// Fills a buffer with zeros.
struct Fill {
  StepPart operands() const { return StepPart::of({to}, {}); }
  BufferId to;
};

/// Gives a caller's tensor `from`, which may have any strides, the packed form `to`.
struct Pack : Unary {
  enum class Mode : std::uint8_t {
    Always,
    /// If the tensor is packed already, `to` takes its address and nothing is copied.
    Input,
    /// As `Input`, but the values are copied only if the run adds to them. An `Unpack` follows.
    Output,
  };
  Mode mode;
};

/// Copies the result of `Pack::Mode::Output` back, unless it was written in place.
struct Unpack : Unary {};

/// Copies the elements of a strided view.
struct Copy : Unary {
  Shape shape, toStrides, fromStrides;
};

/// Transposes a matrix of bytes, with its padding.
struct Transpose : Unary {};

/// Sets `to[i]` to `from[i / repeat] / divisor`, or adds that to it, and rounds once.
struct Convert : Unary {
  std::int64_t repeat = 1;
  float divisor = 1;
};

/// Raises amaxes by the magnitudes in some rows of each of several matrices.
struct Measure {
  /// The most that one launch takes, since a CUDA kernel's arguments must stay under 4 KiB.
  static constexpr std::size_t maxItems = 48;
  struct Item : Unary {
    std::int64_t firstRow, rows;
    /// The columns that share an amax: 1, a multiple of 8, or 0 for all.
    std::int64_t blockColumns;
    /// `rows` as a share of the matrix.
    double coverage;
  };
  StepPart operands() const;
  std::vector<Item> items;
};

/// Assembles the scales of a whole parameter from the gathered scales of its shards.
struct PlaceScales : Unary {
  /// The scales of a cast of `rows` rows of the parameter.
  struct Grid {
    ScaleLayout layout;
    bool transposed;
    std::int64_t rows;
  };
  Grid whole, piece;
  std::int64_t columns, shardRows, blockRows;
};

/// Repeats a plain grid of scales over a matrix, in the layout of a GEMM's operand. Writes the
/// padding too.
struct SpreadScales {
  static constexpr std::string_view name = "spread_scales";
  StepPart operands() const { return StepPart::of({to}, {from}); }

  BufferId to;
  /// Absent if every scale is 1.
  std::optional<BufferId> from = {};
  /// The size of the matrix, and its rows and columns that share a scale of `from`; 0 for all.
  Extent rows, columns;
  std::int64_t blockRows, blockColumns;
  /// Whether the operand is the matrix's transpose.
  bool transposed;
  ScaleLayout layout;
};

/// Copies the caller's group ends into a table of i32. If they fall or pass `rows`, every end in
/// the table is 0, and the pass fails once the host has seen that.
struct CheckEnds : Unary {
  static constexpr std::string_view name = "check_ends";
  Extent rows;
};

/// Sorts the tokens' choices by expert, stably. A choice that names no expert is sorted last, and
/// the pass fails as for `CheckEnds`, unless it equals the number of experts and `allowNone` is
/// set.
struct Route {
  static constexpr std::string_view name = "route";
  StepPart operands() const { return StepPart::of({ends, sources, places}, {choices}); }
  /// `sources` has the choice that each sorted row stands for, and `places` is its inverse.
  BufferId ends, sources, places, choices;
  bool allowNone;
};

/// Widens a float8 operand to bf16, and applies its scales if they are by blocks.
struct Widen : Unary {
  StepPart operands() const { return StepPart::of({to}, {from, inverseScales}); }
  std::optional<BufferId> inverseScales;
  ScaleLayout layout;
};

/// Repeats both operands' row or tensor scales, all powers of two, for each MX block.
struct TileScales {
  struct Side : Unary {
    std::int64_t rows;
    ScaleLayout layout;
  };
  StepPart operands() const { return StepPart::of({lhs.to, rhs.to}, {lhs.from, rhs.from}); }
  Side lhs, rhs;
  std::int64_t k;
};

/// Takes a GEMM's padded f32 product to its result: scales, bias, accumulation and one rounding.
struct FinishGemm : Unary {
  StepPart operands() const { return StepPart::of({to}, {from, lhsScales, rhsScales, bias}); }
  std::optional<BufferId> lhsScales, rhsScales, bias;
  ScaleLayout lhsLayout, rhsLayout;
};

/// Copies the records of the histories that `histories` points to into `records`, or `back`.
struct MoveRecords {
  StepPart operands() const { return StepPart::of({records}, {histories}); }
  BufferId records, histories;
  bool back;
};

/// Appends each history's record to it. Both operands have the address of a table of histories.
/// Their sizes are those of all the histories' entries, and of one entry of each.
struct AppendAmaxes : Unary {};

/// Fills a buffer with NaN if a collective before it has failed. This is a part of the
/// communicator's protocol, which does nothing where a failure throws at once.
struct Poison {
  StepPart operands() const;
  std::vector<BufferId> buffers;
};

} // namespace builtin

using Builtin =
    std::variant<builtin::Fill, builtin::Pack, builtin::Unpack, builtin::Copy, builtin::Transpose,
                 builtin::Convert, builtin::Measure, builtin::PlaceScales, builtin::SpreadScales,
                 builtin::Widen, builtin::TileScales, builtin::FinishGemm, builtin::MoveRecords,
                 builtin::AppendAmaxes, builtin::Poison, builtin::CheckEnds, builtin::Route>;

/// Shows a cast to the numerics report, and does nothing on the device.
struct Probe {
  StepPart operands() const {
    return StepPart::of({}, {input, result, scales, groups ? groups->ends : std::nullopt});
  }

  /// `scales` is a plain grid over `input`.
  BufferId input, result, scales;
  /// The rows and columns of the input that share a scale; 0 for all.
  std::int64_t blockRows, blockColumns;
  bool transposed;
  std::optional<Grouping> groups = {};
};

/// The part of a training step that work belongs to. Artifacts store the first two numbers.
enum class Phase : std::uint8_t { Forward, Backward, Update };

/// An op of the model.
struct SourceOp {
  std::string name;
  unsigned line;
};

/// What `f8c explain` says about a step. Artifacts do not store it.
struct StepNotes {
  /// The ops that the step computes, casts for, or takes a gradient of.
  std::vector<SourceOp> ops = {};
  /// Why a kernel could not be fused further.
  std::vector<std::string> ends = {};
  /// Why an all-gather does not send float8.
  std::string whyWide = {};
};

/// One launch, library call or collective.
struct Step {
  template <typename Kind>
  const Kind *as() const {
    return std::get_if<Kind>(&work);
  }
  template <typename Kind>
  const Kind *asBuiltin() const {
    return std::get_if<Kind>(as<Builtin>());
  }
  /// Calls `visitor` with the step's work or, for a builtin, with the alternative inside it.
  template <typename Visitor>
  decltype(auto) visit(Visitor visitor) const {
    return std::visit(
        [&]<typename Kind>(const Kind &each) {
          if constexpr (std::is_same_v<Kind, Builtin>)
            return std::visit(visitor, each);
          else
            return visitor(each);
        },
        work);
  }
  std::vector<StepPart> parts() const;
  std::optional<Grouping> grouping() const;
  /// Returns "forward", "backward" or "update", or for a forward step in a backward pass,
  /// "recompute".
  std::string_view phaseName(bool isInBackward = false) const;

  Phase phase;
  std::string name;
  std::variant<Dispatch, Gemm, Collective, Builtin, Probe> work;
  StepNotes notes = {};
  /// The position in `Plan::loops` of the loop that the step is in. `Plan::link` sets it.
  std::optional<std::uint32_t> loop = {};
};

} // namespace f8c
