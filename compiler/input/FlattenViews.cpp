#include "compiler/input/FlattenViews.h"

#include "compiler/support/IRUtils.h"
#include "compiler/support/RowFactors.h"

using namespace mlir;

namespace f8c::compiler {
namespace {

void replaceViews(Block &body) {
  for (Operation &op : body) {
    ImplicitLocOpBuilder builder(op.getLoc(), &op);
    if (isa<f8::ReshapeOp, f8::ConcatOp>(op) &&
        op.getOperand(0).getType() == op.getResultTypes()[0])
      op.replaceAllUsesWith(op.getOperands());
    else if (auto reshape = dyn_cast<f8::ReshapeOp>(op))
      op.replaceAllUsesWith(step::ReshapeOp::create(builder, reshape.getType(), op.getOperand(0)));
    else if (auto concat = dyn_cast<f8::ConcatOp>(op))
      op.replaceAllUsesWith(step::ConcatOp::create(builder, concat.getType(), op.getOperands()));
  }
}

/// Gives `argument` the type of its reshapes, if it has no other users and they join its rows.
void foldReshapes(BlockArgument argument) {
  auto isLikeFirst = [&](Operation *user) {
    return isa<step::ReshapeOp>(user) &&
           user->getResultTypes() == argument.user_begin()->getResultTypes() &&
           step::widthOf(user->getResult(0)) >= step::widthOf(argument);
  };
  if (argument.use_empty() || !llvm::all_of(argument.getUsers(), isLikeFirst))
    return;
  argument.setType(argument.user_begin()->getResultTypes()[0]);
  for (Operation *reshape : llvm::to_vector(argument.getUsers()))
    reshape->replaceAllUsesWith(ValueRange(argument));
}

/// Returns what to return in place of `result`. A reshape stays only if it joins narrow rows.
Value chooseResult(OpBuilder &builder, Value result, const RowFactors &factors) {
  while (auto reshape = result.getDefiningOp<step::ReshapeOp>()) {
    Value input = reshape.getInput();
    if (step::widthOf(input) < step::widthOf(result) &&
        step::widthOf(input) <= RowFactors::maxNarrowWidth &&
        !input.getDefiningOp<f8::LinearOpInterface>())
      break;
    result = input;
  }
  return buildJoinRows(builder, result.getLoc(), result, factors.of(result));
}

} // namespace

bool isLabels(Value value) {
  return isa<BlockArgument>(value) && f8::isIndex(getElementTypeOrSelf(value)) &&

         llvm::all_of(value.getUsers(), llvm::IsaPred<f8::LinearCrossEntropyOp>);
}

void flattenViews(func::FuncOp function) {
  Block &body = function.front();
  replaceViews(body);
  eraseUnused(body);
  // Sharding cuts a parameter by the rows of its matrix.
  for (BlockArgument argument : body.getArguments())
    if (!function.getArgAttr(argument.getArgNumber(), step::parameterAttr))
      foldReshapes(argument);

  RowFactors factors;
  for (Operation &op : body)
    factors.visit(&op);
  OpBuilder builder(body.getTerminator());
  for (OpOperand &result : body.getTerminator()->getOpOperands())
    result.set(chooseResult(builder, result.get(), factors));
}

} // namespace f8c::compiler
