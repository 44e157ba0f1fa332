#include "compiler/autodiff/CrossEntropy.h"
#include "compiler/autodiff/Norm.h"
#include "compiler/autodiff/Passes.h"
#include "compiler/input/Elementwise.h"
#include "compiler/support/IRUtils.h"
#include "compiler/support/Legality.h"
#include "compiler/support/Maps.h"
#include "compiler/support/Phase.h"
#include "dialects/F8/Recipe.h"
#include "dialects/Step/Step.h"

using namespace mlir;

namespace f8c::compiler {
#define GEN_PASS_DEF_DIFFERENTIATEPASS
#include "compiler/autodiff/Passes.h.inc"

namespace {

unsigned countDims(func::FuncOp function) {
  int64_t count = 0;
  SmallVector<DictionaryAttr> ports;
  function.getAllArgAttrs(ports);
  for (DictionaryAttr attributes : ports)
    for (const int64_t size : attributes.getAs<DenseI64ArrayAttr>(step::shapeAttr).asArrayRef())
      count = std::max(count, -size);
  if (auto derived = function->getAttrOfType<DenseI64ArrayAttr>(step::derivedDimsAttr))
    for (int64_t at = 0; at < derived.size(); at += 3)
      count = std::max(count, derived[at] + 1);
  return count;
}

/// Reverse-mode differentiation of one function.
class Differentiator {
public:
  Differentiator(func::FuncOp function, int64_t bandRows)
      : function(function), bandRows(bandRows), builder(function.front().getTerminator()) {}

  void run() {
    findActive();
    findF32Gradients();
    const SmallVector<Operation *> forward =
        llvm::to_vector(llvm::make_pointer_range(function.front().without_terminator()));
    for (Operation *op : llvm::make_filter_range(forward, Norm::is))
      norms.try_emplace(op, op);
    auto backward = step::BackwardOp::create(builder, function.getLoc());
    seed(*builder.createBlock(&backward.getRegion()));
    for (Operation *op : llvm::reverse(forward)) {
      Value gradient = isa<f8::SplitOp>(op) ? joinGradients(op) : gradientOf(op->getResult(0));
      if (auto loss = dyn_cast<f8::LinearCrossEntropyOp>(op))
        buildLoss(loss, gradient != nullptr);
      if (gradient)
        propagate(op, gradient);
    }

    SmallVector<Value> gradients;
    for (BlockArgument argument : function.getArguments()) {
      if (!active.contains(argument))
        continue;
      Location loc = argument.getLoc();
      Value gradient = gradientOf(argument);
      if (gradient && (wantsF32(argument) || f8::isFloat8(getElementTypeOrSelf(argument))))
        gradient = buildConvert(builder, loc, gradient, gradientTypeOf(argument));
      gradients.push_back(gradient ? gradient : buildZeros(builder, loc, gradientTypeOf(argument)));
    }
    step::YieldOp::create(builder, function.getLoc(), gradients);
    eraseUnused(*backward.getBody());

    auto replace = [](const auto &expansions) {
      for (const auto &[op, expansion] : expansions) {
        op->replaceAllUsesWith(ValueRange(expansion.result));
        op->erase();
      }
    };
    replace(norms);
    replace(losses);
    for (auto stop : llvm::make_early_inc_range(function.getOps<f8::StopGradientOp>())) {
      stop.replaceAllUsesWith(stop.getInput());
      stop.erase();
    }
  }

private:
  /// Activity analysis: a value is active if a gradient can flow from it to an argument that is not
  /// frozen.
  void findActive() {
    for (BlockArgument argument : function.getArguments())
      if (!function.getArgAttr(argument.getArgNumber(), f8::frozenAttr))
        active.insert(argument);
    for (Operation &op : function.front().without_terminator())
      if (!isa<f8::QuantizeOp, f8::StopGradientOp>(op) &&
          (!isElementwise(&op) || hasElementwiseGradient(&op)) &&
          llvm::any_of(op.getOpOperands(), [&](OpOperand &use) { return takesGradient(use); }))
        active.insert_range(op.getResults());
  }

  bool takesGradient(OpOperand &use) const {
    return active.contains(use.get()) &&
           (!isa<f8::DequantizeOp>(use.getOwner()) || use.getOperandNumber() == 0);
  }

  /// Finds the parameters with f32 gradients, and the values that only rearrange them.
  void findF32Gradients() {
    for (BlockArgument argument : function.getArguments())
      if (function.getArgAttr(argument.getArgNumber(), step::f32GradientAttr))
        f32Gradients.insert(argument);
    for (Operation &op : function.front())
      if (isa<f8::SplitOp, step::ConcatOp, step::ReshapeOp>(op) &&
          llvm::any_of(op.getOperands(), [&](Value operand) { return wantsF32(operand); }))
        f32Gradients.insert_range(op.getResults());
  }

  bool wantsF32(Value value) const { return f32Gradients.contains(value); }

  RankedTensorType gradientTypeOf(Value value) {
    if (f8::isFloat8(getElementTypeOrSelf(value))) {
      for (Operation *user : value.getUsers())
        if (auto dequantize = dyn_cast<f8::DequantizeOp>(user))
          return dequantize.getType();
      return withElement(value, builder.getF32Type());
    }
    return wantsF32(value) ? withElement(value, builder.getF32Type())
                           : cast<RankedTensorType>(value.getType());
  }

  /// Gives `block` an argument for the gradient of each result that takes one.
  void seed(Block &block) {
    for (const auto [i, result] : llvm::enumerate(function.front().back().getOperands())) {
      if (function.getResultAttr(i, step::noGradAttr))
        continue;
      Value gradient = block.addArgument(result.getType(), result.getLoc());
      if (active.contains(result))
        contributions[result].push_back(gradient);
    }
    for (auto &[result, gradients] : contributions)
      std::ranges::reverse(gradients);
  }

  /// Builds the sum of a value's contributions in program order. Returns null if it has none.
  Value gradientOf(Value value) {
    Value sum;
    for (Value part : llvm::reverse(contributions[value]))
      sum = sum ? buildAdd(builder, value.getLoc(), sum, part) : part;
    return sum;
  }

  /// Concatenates the gradients of a split's slices, as f32 if their types differ. Returns null if
  /// no slice has a gradient.
  Value joinGradients(Operation *split) {
    const SmallVector<Value> gradients =
        llvm::map_to_vector(split->getResults(), [&](Value slice) { return gradientOf(slice); });
    Type element;
    for (Value gradient : gradients)
      if (gradient)
        element = !element || element == getElementTypeOrSelf(gradient)
                      ? getElementTypeOrSelf(gradient)
                      : builder.getF32Type();
    if (!element)
      return nullptr;

    Location loc = split->getLoc();
    SmallVector<Value> pieces;
    for (const auto [slice, gradient] : llvm::zip(split->getResults(), gradients)) {
      Type type = withElement(slice, element);
      Value piece =
          gradient ? buildConvert(builder, loc, gradient, type) : buildZeros(builder, loc, type);
      auto inner = piece.getDefiningOp<step::ConcatOp>();
      llvm::append_range(pieces, inner ? ValueRange(inner.getPieces()) : ValueRange(piece));
    }
    return step::ConcatOp::create(builder, loc, withElement(split->getOperand(0), element), pieces);
  }

  void buildLoss(f8::LinearCrossEntropyOp op, bool hasGradient) {
    const bool ofInput = hasGradient && active.contains(op.getInput());
    losses.try_emplace(op, op,
                       CrossEntropy::Options{
                           .dim = dimCount++,
                           .bandRows = bandRows,
                           .inputGradient = ofInput ? gemmTypeOf(op, 0).getElementType() : Type(),
                           .hasWeightGradient = hasGradient && active.contains(op.getWeight())});
  }

  void propagate(Operation *op, Value gradient) {
    SmallVector<std::pair<Value, Value>> found;
    for (OpOperand &operand : op->getOpOperands())
      if (takesGradient(operand))
        found.emplace_back(operand.get(), contributionFor(operand, gradient));
    for (const auto &[value, part] : llvm::reverse(found))
      contributions[value].push_back(part);
  }

  Value contributionFor(OpOperand &operand, Value gradient) {
    Operation *op = operand.getOwner();
    Location loc = op->getLoc();
    const unsigned index = operand.getOperandNumber();
    return TypeSwitch<Operation *, Value>(op)
        .Case([&](f8::LinearCrossEntropyOp loss) {
          return losses.find(op)->second.buildGradient(builder, index, gradient,
                                                       gemmTypeOf(loss, index));
        })
        .Case([&](f8::LinearOpInterface linear) { return linearGradient(linear, index, gradient); })
        .Case<f8::RmsNormOp, f8::LayerNormOp>([&](auto) {
          return norms.find(op)->second.buildGradient(builder, index, gradient,
                                                      gradientTypeOf(operand.get()), bandRows);
        })
        .Case<f8::SplitOp, f8::DequantizeOp>([&](auto) { return gradient; })
        .Case([&](step::ReshapeOp) {
          return step::ReshapeOp::create(
              builder, loc, withElement(operand.get(), getElementTypeOrSelf(gradient)), gradient);
        })
        .Case([&](step::ConcatOp concat) {
          Value slice = step::SliceOp::create(
              builder, loc, withElement(operand.get(), getElementTypeOrSelf(gradient)), gradient,
              concat.offsets()[index]);
          return wantsF32(concat) ? buildConvert(builder, loc, slice, gradientTypeOf(operand.get()))
                                  : slice;
        })
        .Case([&](step::BroadcastOp) {
          // A repeat's gradient is summed further, and rounds only at the end.
          if (operand.get().getDefiningOp<step::RepeatOp>() &&
              step::widthOf(gradient) == step::widthOf(operand.get()))
            return gradient;
          return buildSumTo(builder, loc, gradient, sumTypeFor(operand.get()), bandRows);
        })
        .Case([&](step::RepeatOp repeat) {
          return buildConvert(builder, loc, reduceRepeats(repeat, gradient),
                              sumTypeFor(operand.get()));
        })
        .Case([&](step::GatherOp gather) {
          return step::CombineOp::create(
              builder, loc, withElement(operand.get(), getElementTypeOrSelf(gradient)), gradient,
              gather.getRows().getDefiningOp<step::RouteOp>().getPlaces(), gather.getDivisor());
        })
        .Case([&](step::CombineOp combine) {
          return step::GatherOp::create(
              builder, loc, withElement(operand.get(), getElementTypeOrSelf(gradient)), gradient,
              combine.getPlaces().getDefiningOp<step::RouteOp>().getSources(), combine.getCount());
        })
        .Case([&](arith::ExtFOp) -> Value {
          // Let the column sum round its own result, which saves launching a kernel for one row.
          auto sum = gradient.getDefiningOp<step::ColumnSumOp>();
          if (!sum || !getElementTypeOrSelf(sum).isF32())
            return buildElementwiseGradient(builder, operand, gradient);
          return step::ColumnSumOp::create(builder, sum.getLoc(), operand.get().getType(),
                                           sum.getInput(), sum.getGroups(), IntegerAttr());
        })
        .Default([&](Operation *) { return buildElementwiseGradient(builder, operand, gradient); });
  }

  /// Builds the gradient of a repeat. With a short run, such as one row for each sample, there are
  /// too few sums to fill a device, so each is first split into partial sums.
  Value reduceRepeats(step::RepeatOp repeat, Value gradient) {
    constexpr int64_t parts = 64;
    auto extent = [&](int64_t factor, ArrayRef<unsigned> dims = {}) {
      return step::ExtentAttr::get(builder.getContext(), factor, dims, 1);
    };
    RankedTensorType type = withElement(repeat.getInput(), builder.getF32Type());
    step::ExtentAttr run = repeat.getRun(), copies = repeat.getCopies(), rows = step::rowsOf(type);
    if (run.getDims().empty() && run.getFactor() < parts &&
        (!copies.getDims().empty() || copies.getFactor() > 4 * parts)) {
      Type partial = step::getMatrix(extent(rows.getFactor() * parts, rows.getDims()),
                                     step::columnsOf(type), type.getElementType());
      gradient = step::ReduceRepeatsOp::create(builder, repeat.getLoc(), partial, gradient, run,
                                               copies, parts);
      copies = extent(parts);
    }
    return step::ReduceRepeatsOp::create(builder, repeat.getLoc(), type, gradient, run, copies, 1);
  }

  Type sumTypeFor(Value broadcast) {
    return broadcast.getDefiningOp<step::RepeatOp>() ? withElement(broadcast, builder.getF32Type())
                                                     : gradientTypeOf(broadcast);
  }

  static f8::GemmKind gemmFor(unsigned operand) {
    return operand == 0 ? f8::GemmKind::GradInput : f8::GemmKind::GradWeight;
  }

  /// Returns the type of the gradient of a linear layer's input (0) or weight (1).
  RankedTensorType gemmTypeOf(f8::LinearOpInterface linear, unsigned operand) {
    Value value = linear->getOperand(operand);
    Type written = resolveGemm(linear.getRecipeOrDefault(), gemmFor(operand)).dtype;
    return written && !wantsF32(value) ? withElement(value, written) : gradientTypeOf(value);
  }

  Value linearGradient(f8::LinearOpInterface linear, unsigned operand, Value gradient) {
    Value groups = linear.getGroups();
    if (operand < 2)
      return step::LinearGradOp::create(builder, linear.getLoc(), gemmTypeOf(linear, operand),
                                        gemmFor(operand), gradient, linear.getInput(),
                                        linear.getWeight(), groups, linear.getRecipeOrDefault(),
                                        linear.getTransposed());
    RankedTensorType type = gradientTypeOf(linear->getOperand(operand));
    return groups ? buildColumnSums(builder, linear.getLoc(), gradient, groups, type, bandRows)
                  : buildSumTo(builder, linear.getLoc(), gradient, type, bandRows);
  }

  func::FuncOp function;
  int64_t bandRows;
  OpBuilder builder;
  llvm::MapVector<Operation *, Norm> norms;
  llvm::MapVector<Operation *, CrossEntropy> losses;
  /// The number of dynamic dimensions, those of the losses so far included.
  unsigned dimCount = countDims(function);
  DenseSet<Value> active, f32Gradients;
  /// What each use adds to a value's gradient, from the last use to the first.
  DenseMap<Value, SmallVector<Value>> contributions;
};

/// Returns whether `Differentiator` has a rule for `op`.
bool isDifferentiable(Operation *op) {
  if (auto gather = dyn_cast<step::GatherOp>(op))
    return gather.getStride() == 1;
  // The op's verifier does not check the shape of flattened labels.
  if (auto loss = dyn_cast<f8::LinearCrossEntropyOp>(op))
    return loss.getLabels().getType() == step::getMatrix(step::rowsOf(loss.getInput().getType()),
                                                         step::getStaticExtent(op->getContext(), 1),
                                                         getElementTypeOrSelf(loss.getLabels()));
  return isa<f8::LinearOpInterface, f8::QuantizeOp, f8::DequantizeOp, f8::SplitOp,
             f8::StopGradientOp, step::ConcatOp, step::ReshapeOp, step::RepeatOp, step::CombineOp,
             step::CheckEndsOp, step::RouteOp>(op) ||
         Norm::is(op) || isFlatElementwise(op);
}

struct Differentiate : impl::DifferentiatePassBase<Differentiate> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(expectPositive(getOperation(), "band-rows", bandRows)) ||
        failed(enterPhase(*this, getOperation(), {"flatten"})) ||
        failed(verifyFunctions(*this, getOperation(), isDifferentiable)))
      return signalPassFailure();
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      Differentiator(function, bandRows).run();
  }
};

} // namespace
} // namespace f8c::compiler
