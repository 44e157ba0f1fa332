#include "compiler/quantize/Reshapes.h"

#include "compiler/quantize/ColumnTable.h"
#include "compiler/quantize/Views.h"
#include "compiler/support/IRUtils.h"
#include "compiler/support/Maps.h"
#include "compiler/support/RowFactors.h"

#include <deque>

using namespace mlir;

namespace f8c::compiler {
namespace {

/// Every element computes each view of a value, and each piece of a concat. A value with more is
/// stored instead.
constexpr int64_t maxViews = 8;

/// Returns how many rows of `matrix` there are for each of `rows`, or 0 if that is no whole number.
int64_t rowsPer(Value matrix, step::ExtentAttr rows) {
  const step::ExtentAttr own = step::rowsOf(matrix.getType());
  const bool divides = own.getDims() == rows.getDims() && rows.getFactor() > 0 &&
                       own.getFactor() % rows.getFactor() == 0;
  return divides ? own.getFactor() / rows.getFactor() : 0;
}

/// A wanted view: `source` with its rows joined into `rows`, and then the columns in `table`.
struct JoinedView {
  int64_t joined() const { return rowsPer(source, rows); }
  /// Returns whether the view is only a reshape.
  bool isPlain() const {
    return table.width() == joined() * step::widthOf(source) && table.isIdentity();
  }
  /// Returns whether the view's rows are those of `source`, and no reshape has made them narrow.
  bool hasOwnRows() const { return joined() == 1 && !isNarrow; }
  /// Returns whether `source` itself can serve, perhaps as a column that maps broadcast.
  bool isSource() const { return joined() == 1 && (step::widthOf(source) == 1 || isPlain()); }
  RankedTensorType typeWith(Type element) const {
    return step::getMatrix(rows, step::getStaticExtent(rows.getContext(), table.width()), element);
  }

  Value source;
  step::ExtentAttr rows;
  ColumnTable table;
  /// Whether a repeat reads the view, which therefore has to be loaded and not computed.
  bool mustBeLoaded = false;

  /// Whether `source` has narrow rows and several columns. It is then rebuilt even over its own
  /// rows, which spares its concats a place in memory.
  bool isNarrow = false;
  /// Computes the view from `inputs`. If it is null, the view reads the memory of `source`.
  std::function<Value(ImplicitLocOpBuilder &, ValueRange)> build = nullptr;
  SmallVector<JoinedView *> inputs = {};
  /// The result, which may have one row or one column for all.
  Value built = {};
};

Value buildSpread(ImplicitLocOpBuilder &builder, Value value, Type type) {
  if (value.getType() == type)
    return value;
  MapBuilder map(builder, builder.getLoc(), "copy", type);
  return map.finish(map.element(value), /*transient=*/true);
}

/// Builds `view` as a load from `source`, which is `view.source` or the value that replaced it.
Value buildLoad(ImplicitLocOpBuilder &builder, const JoinedView &view, Value source) {
  if (view.isSource())
    return source;
  // Masks are never stored, and float8 may be padded.
  const Type element = getElementTypeOrSelf(source);
  const bool isMask = element.isInteger();
  if (!f8::isWide(element)) {
    MapBuilder map(builder, builder.getLoc(), "widen", withElement(source, builder.getF16Type()));
    source = map.finish(isMask ? select(map.element(source), 1, 0) : map.element(source));
  }

  Value loaded = buildJoinRows(builder, builder.getLoc(), source, view.joined());
  if (const auto period = view.table.findPeriod(); period && !view.isPlain())
    loaded = step::ShuffleOp::create(builder, view.typeWith(getElementTypeOrSelf(source)), loaded,
                                     period->columns, period->stride);
  if (!isMask)
    return loaded;
  MapBuilder map(builder, builder.getLoc(), "cmpf", withElement(loaded, element));
  return map.finish(map.element(loaded) > 0);
}

using JoinedViews = SmallVector<JoinedView, 2>;

Value takeFirst(ImplicitLocOpBuilder &, ValueRange inputs) { return inputs.front(); }

/// Each `sinkThrough` takes a view of an op's result. It sets `view.build`, and returns the views
/// of the operands that `build` needs. It leaves `build` null if the view cannot pass the op.
JoinedViews sinkThrough(step::ReshapeOp reshape, JoinedView &view) {
  if (rowsPer(reshape.getInput(), view.rows) == 0)
    return {};
  view.build = takeFirst;
  return {{reshape.getInput(), view.rows, view.table, view.mustBeLoaded}};
}

JoinedViews sinkThrough(step::SliceOp slice, JoinedView &view) {
  const int64_t width = step::widthOf(slice), whole = step::widthOf(slice.getInput());
  const ColumnTable table = view.table.map([&](int64_t at) {
    return (at / width * whole) + slice.getOffsetAttr().getInt() + (at % width);
  });
  view.build = takeFirst;
  return {{slice.getInput(), view.rows, table, view.mustBeLoaded}};
}

JoinedViews sinkThrough(step::RepeatOp repeat, JoinedView &view) {
  Value input = repeat.getInput();
  const step::ExtentAttr run = repeat.getRun(), copies = repeat.getCopies();
  const step::ExtentAttr rows = step::rowsOf(input.getType());
  const int64_t joined = view.joined(), runColumns = run.getFactor() * step::widthOf(input);
  auto repeatRows = [&](step::ExtentAttr newRun, step::ExtentAttr newCopies) {
    view.build = [=, &view](ImplicitLocOpBuilder &builder, ValueRange inputs) -> Value {
      Value row = inputs.front();
      if (step::hasOneRow(row))
        return row;
      Type type =
          step::getMatrix(view.rows, step::columnsOf(row.getType()), getElementTypeOrSelf(row));
      return step::RepeatOp::create(builder, type, row, newRun, newCopies);
    };
  };

  // A joined row lies within one run, as when a [sequence, heads, size] table repeats over a batch.
  if (run.getFactor() % joined == 0) {
    repeatRows(divide(run, joined), copies);
    return {{input, divide(rows, joined), view.table, /*mustBeLoaded=*/true}};
  }
  if (!run.getDims().empty() || joined % run.getFactor() != 0)
    return {};
  const int64_t runs = joined / run.getFactor();
  // It holds all copies of some runs, as when a token's cosines repeat over its heads.
  if (copies.getDims().empty() && runs % copies.getFactor() == 0) {
    const ColumnTable table = view.table.map([&](int64_t at) {
      return (at / runColumns / copies.getFactor() * runColumns) + (at % runColumns);
    });
    view.build = takeFirst;
    return {{input, view.rows, table, view.mustBeLoaded}};
  }
  // It holds some copies of one run, as when a [heads, size] gain repeats over the tokens.
  if (copies.getFactor() % runs != 0)
    return {};
  repeatRows(step::getStaticExtent(run.getContext(), 1), divide(copies, runs));
  return {{input, divide(rows, run.getFactor()),
           view.table.map([&](int64_t at) { return at % runColumns; }), /*mustBeLoaded=*/true}};
}

JoinedViews sinkThrough(step::MapOp map, JoinedView &view) {
  auto isFloat8 = [](Value value) { return f8::isFloat8(getElementTypeOrSelf(value)); };
  if (view.mustBeLoaded || isFloat8(map) || (view.hasOwnRows() && !isCheapToClone(map)))
    return {};
  const int64_t width = step::widthOf(map);
  JoinedViews inputs;
  for (Value input : map.getInputs()) {
    const bool hasRows = !step::hasOneRow(input);
    const int64_t own = step::widthOf(input);
    inputs.push_back({input, hasRows ? view.rows : step::rowsOf(input.getType()),
                      view.table.map([&](int64_t at) {
                        return (hasRows ? at / width * own : 0) + (at % own);
                      })});
  }
  view.build = [map, &view](ImplicitLocOpBuilder &builder, ValueRange operands) -> Value {
    auto clone = cast<step::MapOp>(builder.clone(*step::MapOp(map)));
    clone.getInputsMutable().assign(operands);
    clone.getResult().setType(view.typeWith(clone.getType().getElementType()));
    return clone;
  };
  return inputs;
}

JoinedViews sinkThrough(step::ConcatOp concat, JoinedView &view) {
  if (view.mustBeLoaded || view.hasOwnRows() || std::ssize(concat.getPieces()) > maxViews)
    return {};
  const int64_t whole = step::widthOf(concat);
  JoinedViews pieces;
  // For each piece, the columns that show it and no earlier one.
  SmallVector<SmallVector<bool>> masks;
  for (const auto [piece, offset] : llvm::zip(concat.getPieces(), concat.offsets())) {
    const int64_t width = step::widthOf(piece), first = offset;
    const ColumnTable table = view.table.map([&](int64_t at) {
      const int64_t within = (at % whole) - first;
      return within < 0 || within >= width ? ColumnTable::any : (at / whole * width) + within;
    });
    if (table.isUnused())
      continue;
    const auto mask =
        view.table.map([&](int64_t at) { return at % whole < first + width ? 1 : 0; }).findPeriod();
    if (!mask || mask->stride != 0)
      return {};
    pieces.push_back({piece, view.rows, table});
    masks.emplace_back(mask->columns.begin(), mask->columns.end());
  }

  view.build = [masks, &view](ImplicitLocOpBuilder &builder, ValueRange inputs) -> Value {
    const Type row = RankedTensorType::get({1, view.table.width()}, builder.getI1Type());
    const auto choices = llvm::map_to_vector(llvm::drop_end(masks), [&](ArrayRef<bool> mask) {
      return step::ColumnMaskOp::create(builder, row, mask).getResult();
    });
    MapBuilder map(builder, builder.getLoc(), "concat",
                   view.typeWith(getElementTypeOrSelf(view.source)));
    FloatExpr chosen = map.element(inputs.back());
    for (const auto [choice, piece] : llvm::reverse(llvm::zip_equal(choices, inputs.drop_back()))) {
      const FloatExpr takes = map.element(choice);
      chosen = select(takes, map.element(piece), chosen);
    }
    return map.finish(chosen);
  };
  return pieces;
}

JoinedViews sinkThrough(step::RowReduceOp sum, JoinedView &view) {
  Value input = sum.getInput();
  const int64_t size = step::widthOf(input);
  const std::optional<ColumnTable> rows = view.table.expandToRows(size);
  if (view.mustBeLoaded || sum.getAmax() || sum.getMax() || !step::isSegmentSize(size) || !rows)
    return {};
  view.build = [size, &view](ImplicitLocOpBuilder &builder, ValueRange inputs) -> Value {
    Value terms = buildSpread(builder, inputs[0], view.typeWith(getElementTypeOrSelf(inputs[0])));
    return step::SegmentSumOp::create(builder, view.typeWith(builder.getF32Type()), terms, size);
  };
  return {{input, view.rows, *rows}};
}

/// Finds the views from the last op to the first, so that all requests for a value are merged
/// before they move on to its operands. Then it builds them from the first op to the last.
class ReshapeSinker {
public:
  void run(func::FuncOp function) {
    const SmallVector<Operation *> ops = step::opsOf(function);
    for (Operation *op : ops)
      factors.visit(op);
    for (Operation *op : llvm::reverse(ops))
      if (op->getNumResults() == 1)
        plan(op);

    for (Value argument : function.getArguments())
      build(argument);
    if (step::BackwardOp backward = step::getBackward(function))
      for (Value argument : backward.getBody()->getArguments())
        build(argument);
    for (Operation *op : ops) {
      if (const JoinedView *terms = termsOfSums.lookup(op)) {
        ImplicitLocOpBuilder builder(op->getLoc(), op);
        op->setOperand(0, buildSpread(builder, terms->built, op->getOperand(0).getType()));
      }
      for (Value result : op->getResults())
        build(result);
    }
  }

private:
  /// Returns a view that serves as `wanted`. A plain view is kept apart from shuffles, since
  /// together they would have no pattern that a vector can load.
  JoinedView *request(JoinedView wanted) {
    wanted.isNarrow = factors.of(wanted.source) > 1 && step::widthOf(wanted.source) > 1;
    SmallVector<JoinedView *, 2> &known = viewsOf[wanted.source];
    for (JoinedView *view : known)
      if (view->rows == wanted.rows && view->mustBeLoaded == wanted.mustBeLoaded &&
          view->isPlain() == wanted.isPlain())
        if (std::optional<ColumnTable> merged = view->table.merge(wanted.table)) {
          view->table = std::move(*merged);
          return view;
        }
    return known.emplace_back(&views.emplace_back(std::move(wanted)));
  }

  static bool joinsNarrowRows(step::ReshapeOp reshape) {
    return rowsPer(reshape.getInput(), step::rowsOf(reshape.getType())) > 1 &&
           step::widthOf(reshape.getInput()) <= RowFactors::maxNarrowWidth &&
           step::widthOf(reshape) <= RowFactors::maxJoinedWidth;
  }

  void plan(Operation *op) {
    Value result = op->getResult(0);
    if (auto reshape = dyn_cast<step::ReshapeOp>(op); reshape && joinsNarrowRows(reshape))
      replacements[result] = request({reshape.getInput(), step::rowsOf(result.getType()),
                                      ColumnTable::identity(step::widthOf(result))});

    // A sum that no segment can hold stays over the narrow rows, in a kernel of its own.
    if (auto sum = dyn_cast<step::RowReduceOp>(op); sum && factors.of(sum.getInput()) > 1)
      termsOfSums[op] = request({sum.getInput(), step::rowsOf(result.getType()),
                                 ColumnTable::identity(step::widthOf(sum.getInput()))});

    const SmallVector<JoinedView *, 2> wanted = viewsOf.lookup(result);
    for (JoinedView *view : wanted) {
      auto isAlongside = [&](JoinedView *other) { return other->rows == view->rows; };
      if ((view->isSource() && !view->isNarrow) || llvm::count_if(wanted, isAlongside) > maxViews)
        continue;
      JoinedViews inputs =
          TypeSwitch<Operation *, JoinedViews>(op)
              .Case<step::ReshapeOp, step::SliceOp, step::RepeatOp, step::MapOp, step::ConcatOp,
                    step::RowReduceOp>([&](auto known) { return sinkThrough(known, *view); })
              .Default(JoinedViews());
      if (llvm::any_of(inputs, [](const JoinedView &each) { return !each.table.findPeriod(); }))
        view->build = nullptr;
      else
        for (JoinedView &input : inputs)
          view->inputs.push_back(request(std::move(input)));
    }
  }

  void build(Value source) {
    ImplicitLocOpBuilder builder(source.getLoc(), source.getContext());
    builder.setInsertionPointAfterValue(source);
    Value current = source;
    if (const JoinedView *view = replacements.lookup(source)) {
      current = buildSpread(builder, view->built, source.getType());
      source.replaceAllUsesWith(current);
    }
    for (JoinedView *view : viewsOf.lookup(source)) {
      const SmallVector<Value> inputs =
          llvm::map_to_vector(view->inputs, [](JoinedView *input) { return input->built; });
      view->built = view->build ? view->build(builder, inputs) : buildLoad(builder, *view, current);
    }
  }

  RowFactors factors;
  std::deque<JoinedView> views;
  DenseMap<Value, SmallVector<JoinedView *, 2>> viewsOf;
  /// The views that replace each reshape, and the operand of each sum over narrow rows.
  DenseMap<Value, JoinedView *> replacements;
  DenseMap<Operation *, JoinedView *> termsOfSums;
};

/// Sums the columns of narrow rows as joined rows, and then adds up the segments of the result.
void joinColumnSums(func::FuncOp function) {
  RowFactors factors;
  for (Operation *op : step::opsOf(function)) {
    factors.visit(op);
    auto partial = dyn_cast<step::ColumnSumOp>(op);
    if (!partial || !partial.getBand() || partial.getGroups())
      continue;
    Value input = partial.getInput();
    const int64_t count = factors.of(input), width = step::widthOf(input);
    if (count == 1 || width == 1)
      continue;
    ImplicitLocOpBuilder builder(op->getLoc(), op);
    const Type f32 = builder.getF32Type();
    Value sums = buildColumnSums(
        builder, op->getLoc(), buildJoinRows(builder, op->getLoc(), input, count), nullptr,
        RankedTensorType::get({1, count * width}, f32), partial.getBandAttr().getInt());
    op->replaceAllUsesWith(
        step::ReshapeOp::create(builder, RankedTensorType::get({count, width}, f32), sums));
  }
}

} // namespace

void sinkReshapes(func::FuncOp function) {
  joinColumnSums(function);
  ReshapeSinker().run(function);
  eraseUnused(function);
}

} // namespace f8c::compiler
