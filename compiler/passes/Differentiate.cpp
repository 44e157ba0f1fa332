#include "compiler/passes/Elementwise.h"
#include "compiler/passes/Passes.h"
#include "dialects/F8/Recipe.h"

using namespace mlir;

namespace f8c {
#define GEN_PASS_DEF_DIFFERENTIATEPASS
#include "compiler/passes/Passes.h.inc"

namespace {

/// Reverse-mode differentiation of one function.
class Differentiator {
public:
  explicit Differentiator(func::FuncOp function)
      : function(function), builder(function.front().getTerminator()) {}

  void run() {
    findActive();
    const SmallVector<Operation *> forward =
        llvm::to_vector(llvm::make_pointer_range(function.front().without_terminator()));
    auto backward = step::BackwardOp::create(builder, function.getLoc());
    seed(*builder.createBlock(&backward.getRegion()));
    for (Operation *op : llvm::reverse(forward))
      if (Value gradient = gradientOf(op->getResult(0)))
        propagate(op, gradient);

    SmallVector<Value> gradients;
    for (BlockArgument argument : function.getArguments()) {
      if (!active.contains(argument))
        continue;
      Value gradient = gradientOf(argument);
      gradients.push_back(gradient ? gradient
                                   : buildZeros(builder, argument.getLoc(), argument.getType()));
    }
    step::YieldOp::create(builder, function.getLoc(), gradients);
  }

private:
  /// A value is active if a gradient can flow from it to an argument that is not frozen.
  void findActive() {
    for (BlockArgument argument : function.getArguments())
      if (!function.getArgAttr(argument.getArgNumber(), f8::frozenAttr))
        active.insert(argument);
    for (Operation &op : function.front().without_terminator())
      if (!isa<f8::QuantizeOp, arith::CmpFOp>(op) &&
          llvm::any_of(op.getOperands(), [&](Value operand) { return active.contains(operand); }))
        active.insert(op.getResult(0));
  }

  void seed(Block &block) {
    for (const auto [i, result] : llvm::enumerate(function.front().back().getOperands())) {
      if (function.getResultAttr(i, step::noGradAttr))
        continue;
      Value gradient = block.addArgument(result.getType(), result.getLoc());
      if (active.contains(result))
        parts[result].push_back(gradient);
    }
    for (auto &[result, gradients] : parts)
      std::ranges::reverse(gradients);
  }

  /// The sum of a value's parts in program order, or null if it has none.
  Value gradientOf(Value value) {
    Value sum;
    for (Value part : llvm::reverse(parts[value]))
      sum = sum ? buildAdd(builder, value.getLoc(), sum, part) : part;
    return sum;
  }

  void propagate(Operation *op, Value gradient) {
    SmallVector<std::pair<Value, Value>> found;
    auto linear = dyn_cast<f8::LinearOp>(op);
    for (OpOperand &operand : op->getOpOperands())
      if (active.contains(operand.get()))
        found.emplace_back(operand.get(),
                           linear ? linearGradient(linear, operand.getOperandNumber(), gradient)
                                  : buildElementwiseGradient(builder, operand, gradient));
    for (const auto &[value, part] : llvm::reverse(found))
      parts[value].push_back(part);
  }

  Value linearGradient(f8::LinearOp linear, unsigned operand, Value gradient) {
    auto type = cast<RankedTensorType>(linear->getOperand(operand).getType());
    if (operand == 2)
      return sumColumns(linear.getLoc(), gradient, type);
    const f8::GemmKind kind = operand == 0 ? f8::GemmKind::GradInput : f8::GemmKind::GradWeight;
    f8::RecipeAttr recipe = linear.getRecipeOrDefault();
    if (Type written = resolveGemm(recipe, kind).dtype)
      type = type.clone(written);
    return step::LinearGradOp::create(builder, linear.getLoc(), type, kind, gradient,
                                      linear.getInput(), linear.getWeight(), recipe);
  }

  Value sumColumns(Location loc, Value matrix, Type type) {
    step::ExtentAttr rows = step::rowsOf(matrix.getType());
    Type bands = step::getMatrix(
        step::ExtentAttr::get(loc.getContext(), rows.getFactor(), rows.getDims(), step::bandRows),
        step::columnsOf(type), builder.getF32Type());
    Value partial = step::ColumnSumOp::create(builder, loc, bands, matrix);
    return step::ColumnSumOp::create(builder, loc, type, partial);
  }

  func::FuncOp function;
  OpBuilder builder;
  DenseSet<Value> active;
  /// What each use adds to a value's gradient, from the last use to the first.
  DenseMap<Value, SmallVector<Value>> parts;
};

struct Differentiate : impl::DifferentiatePassBase<Differentiate> {
  void runOnOperation() override { Differentiator(getOperation()).run(); }
};

} // namespace
} // namespace f8c
