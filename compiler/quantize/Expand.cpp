#include "compiler/input/Elementwise.h"
#include "compiler/quantize/Casts.h"
#include "compiler/quantize/Combine.h"
#include "compiler/quantize/Passes.h"
#include "compiler/quantize/Reshapes.h"
#include "compiler/quantize/StoredOperands.h"
#include "compiler/quantize/Views.h"
#include "compiler/support/IRUtils.h"
#include "compiler/support/Legality.h"
#include "compiler/support/Maps.h"
#include "compiler/support/Phase.h"
#include "dialects/F8/Recipe.h"

using namespace mlir;

namespace f8c::compiler {
#define GEN_PASS_DEF_EXPANDPASS
#include "compiler/quantize/Passes.h.inc"

namespace {

/// One of the three GEMMs of a linear layer, from its op or from a `step.linear_grad`.
struct Product {
  f8::RecipeAttr recipe;
  f8::GemmKind kind;
  Value input, weight, gradOutput, bias;
  /// Whether the weight and its gradient are `[in, out]`.
  bool transposed;
  /// The groups of the input's rows, or null.
  Value groups;
};

std::optional<Product> productOf(Operation *op) {
  if (auto linear = dyn_cast<f8::LinearOpInterface>(op))
    return Product{linear.getRecipeOrDefault(),
                   f8::GemmKind::Output,
                   linear.getInput(),
                   linear.getWeight(),
                   Value(),
                   linear.getBias(),
                   linear.getTransposed(),
                   linear.getGroups()};
  if (auto grad = dyn_cast<step::LinearGradOp>(op))
    return Product{grad.getRecipe(),     grad.getKind(), grad.getInput(),      grad.getWeight(),
                   grad.getGradOutput(), Value(),        grad.getTransposed(), grad.getGroups()};
  return std::nullopt;
}

/// Returns the left and right operands.
std::array<GemmSide, 2> sidesOf(const Product &product) {
  auto sideOf = [&](f8::Use use) {
    const std::array tensors = {product.input, product.weight, product.gradOutput};
    const f8::Use first = firstUseOf(use);
    // A second use contracts the tensor's rows, or a transposed weight's columns.
    return GemmSide{tensors.at(static_cast<unsigned>(first)), use,
                    (use != first) != (product.transposed && first == f8::Use::Weight)};
  };
  std::array uses = operandsOf(product.kind);
  if (product.transposed && product.kind == f8::GemmKind::GradWeight)
    std::ranges::reverse(uses);
  return {sideOf(uses[0]), sideOf(uses[1])};
}

class Expander {
public:
  Expander(func::FuncOp function, const TargetTraits &target, bool probes)
      : function(function), probes(probes), casts(function, target.scaleOrder, probes),
        stored(function, target) {}

  void expand(Block &block) {
    for (Operation &op : llvm::make_early_inc_range(block.without_terminator())) {
      if (auto backward = dyn_cast<step::BackwardOp>(op)) {
        expand(*backward.getBody());
      } else if (const SmallVector<Value> values = expand(&op); !values.empty()) {
        op.replaceAllUsesWith(values);
        op.erase();
      }
    }
  }

  /// Copies each output of `block` that is an argument, has another use, or is a row reduction,
  /// which a kernel cannot accumulate into.
  void copySharedOutputs(Block &block) {
    OpBuilder builder(block.getTerminator());
    if (isa<func::ReturnOp>(block.back()) && step::getBackward(function))
      builder.setInsertionPoint(step::getBackward(function));
    for (OpOperand &output : block.getTerminator()->getOpOperands())
      if (Value value = output.get(); isa<BlockArgument>(value) || !value.hasOneUse() ||
                                      value.getDefiningOp<step::RowReduceOp>())
        output.set(buildCopy(builder, value.getLoc(), value));
  }

private:
  /// Returns the values that replace the results of `op`, or none if `op` stays.
  SmallVector<Value> expand(Operation *op) {
    if (const std::optional<Product> product = productOf(op))
      return {buildGemm(op, *product)};
    if (auto quantize = dyn_cast<f8::QuantizeOp>(op)) {
      const std::string name = quantize.getName().value_or("quantize").str();
      const CastTable::Results cast =
          casts.get(op, {.value = quantize.getInput(),
                         .cast = resolveCast(op->getContext(), quantize.getCastAttr()),
                         .transposed = false,
                         .stateName = name,
                         .reportName = name,
                         .amax = quantize.getAmax(),
                         .isNamed = quantize.getName().has_value()});
      // The grid's rows may be a derived dimension, which callers see.
      Value(cast.scale).setType(quantize.getScale().getType());
      return {cast.matrix, cast.scale};
    }
    if (auto combine = dyn_cast<step::CombineOp>(op))
      return {expandCombine(combine)};
    OpBuilder builder(op);
    if (isa<f8::SplitOp>(op)) {
      int64_t offset = 0;
      return llvm::map_to_vector(op->getResults(), [&](Value slice) -> Value {
        return step::SliceOp::create(builder, op->getLoc(), slice.getType(), op->getOperand(0),
                                     std::exchange(offset, offset + step::widthOf(slice)));
      });
    }
    return isElementwise(op) ? SmallVector{buildElementwise(builder, op)} : SmallVector<Value>();
  }

  Value buildGemm(Operation *op, const Product &product) {
    const f8::Gemm gemm = resolveGemm(product.recipe, product.kind);
    SmallVector<Value, 2> operands, inverses;
    SmallVector<bool, 2> storedTransposed;
    SmallVector<Attribute, 2> layouts;
    step::OriginAttr origin;
    const std::array sides = sidesOf(product);
    for (const auto [side, other] : llvm::zip(sides, llvm::reverse(sides))) {
      auto [value, use, contractsRows] = side;
      // Float8 GEMMs take one layout only, and a wide GEMM reads either.
      storedTransposed.push_back(contractsRows && gemm.highPrecision);
      if (gemm.highPrecision) {
        operands.push_back(convert(op, value, getElementTypeOrSelf(product.input)));
        origin = operands.back() == value ? nullptr : originOf(value, {}, /*transposed=*/false);
        continue;
      }
      value = stored.foldInto(op, product.recipe, side, other);
      const std::string name = nameOf(product, stringifyEnum(use));
      const CastTable::Results cast =
          side.stored() ? stored.get(op, product.recipe, side, /*isLhs=*/operands.empty())
                        : casts.get(op, {.value = value,
                                         .cast = resolveCast(product.recipe, use),
                                         .transposed = contractsRows,
                                         .stateName = value == side.value ? stateName(product, use)
                                                                          : name + ".folded",
                                         .reportName = name,
                                         .groups = groupsOf(product, use)});
      operands.push_back(cast.matrix);
      inverses.push_back(cast.inverse);
      layouts.push_back(cast.layout);
      origin = originOf(value, cast, contractsRows);
    }
    Type type = op->getResultTypes()[0];
    Value bias = product.bias ? convert(op, product.bias, getElementTypeOrSelf(type)) : Value();
    const bool hasGrids = llvm::any_of(
        inverses, [](Value inverse) { return cast<ShapedType>(inverse.getType()).getRank() > 0; });
    const StringRef kind = stringifyEnum(product.kind);
    OpBuilder builder(op);
    return step::GemmOp::create(
        builder, op->getLoc(), type, operands[0], operands[1], inverses, bias, product.groups,
        storedTransposed[0], storedTransposed[1], gemm.fastAccum && !gemm.highPrecision,
        builder.getStringAttr(probes ? gemmNames.unique(nameOf(product, kind)) : kind.str()),
        hasGrids ? builder.getArrayAttr(layouts) : nullptr, product.groups ? nullptr : origin,
        /*groupsDepth=*/product.groups && product.kind == f8::GemmKind::GradWeight);
  }

  /// Returns the groups of an operand's rows: the experts' matrices, or their tokens.
  Value groupsOf(const Product &product, f8::Use use) {
    if (!product.groups || firstUseOf(use) != f8::Use::Weight)
      return product.groups;
    Value &equal = equalGroups[product.groups.getType()];
    OpBuilder builder = OpBuilder::atBlockBegin(&function.front());
    if (!equal)
      equal = step::EqualGroupsOp::create(builder, function.getLoc(), product.groups.getType());
    return equal;
  }

  /// Returns the origin of a GEMM operand made from `value`, or null unless `value` is a parameter
  /// of rank 2.
  step::OriginAttr originOf(Value value, const CastTable::Results &cast, bool transposed) {
    auto argument = dyn_cast<BlockArgument>(value);
    if (!argument || argument.getOwner() != &function.front() ||
        !function.getArgAttr(argument.getArgNumber(), step::parameterAttr) ||
        function.getArgAttrOfType<DenseI64ArrayAttr>(argument.getArgNumber(), step::shapeAttr)
                .size() != 2)
      return nullptr;
    return step::OriginAttr::get(value.getContext(), argument.getArgNumber(), cast.number,
                                 transposed, cast.block[0], cast.block[1]);
  }

  Value convert(Operation *user, Value value, Type element) {
    Value &converted = conversions[{value, element}];
    OpBuilder builder(user);
    if (!converted)
      converted = buildConvert(builder, user->getLoc(), value, withElement(value, element));
    return converted;
  }

  /// Returns the name of a cast's state. If both uses of a tensor have the same cast, the name is
  /// that of the first. Freezing a tensor, which removes a GEMM, then renames no state.
  std::string stateName(const Product &product, f8::Use use) {
    if (resolveCast(product.recipe, use) == resolveCast(product.recipe, firstUseOf(use)))
      use = firstUseOf(use);
    return nameOf(product, stringifyEnum(use));
  }

  std::string nameOf(const Product &product, StringRef role) {
    auto dequantize = product.weight.getDefiningOp<f8::DequantizeOp>();
    auto argument = dyn_cast<BlockArgument>(dequantize ? dequantize.getInput() : product.weight);
    const StringRef weight =
        argument ? argumentName(function, argument.getArgNumber()).getValue() : "linear";
    return (weight + "." + role).str();
  }

  func::FuncOp function;
  bool probes;
  CastTable casts;
  StoredOperands stored;
  NameCounter gemmNames;
  DenseMap<std::pair<Value, Type>, Value> conversions;
  DenseMap<Type, Value> equalGroups;
};

/// Returns whether `Expander` replaces `op`, or fusion can take it as it is.
bool isExpandable(Operation *op) {
  if (isa<f8::DequantizeOp>(op))
    return llvm::all_of(op->getUses(), [](OpOperand &use) {
      const std::optional<Product> product = productOf(use.getOwner());
      return product && !product->groups && use.get() != product->gradOutput &&
             use.get() != product->bias;
    });
  return isa<f8::LinearOp, f8::GroupedLinearOp, f8::QuantizeOp, f8::SplitOp, step::LinearGradOp,
             step::BeginChunksOp, step::EndChunksOp, step::BackwardOp, step::CombineOp,
             step::CheckEndsOp, step::RouteOp, step::FusibleOpInterface>(op) ||
         step::isView(op) || isFlatElementwise(op);
}

struct Expand : impl::ExpandPassBase<Expand> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(expectPositive(getOperation(), "padding", padding)) ||
        failed(expectPositive(getOperation(), "block-padding", blockPadding)) ||
        failed(enterPhase(*this, getOperation(), {"differentiate"})) ||
        failed(verifyFunctions(*this, getOperation(), isExpandable)))
      return signalPassFailure();
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      if (failed(expandFunction(function)))
        return signalPassFailure();
  }

  LogicalResult expandFunction(func::FuncOp function) {
    for (Operation *op : step::opsOf(function))
      if (const std::optional<Product> product = productOf(op);
          product &&
          failed(checkStoredOperands(op, product->recipe, product->kind, sidesOf(*product))))
        return failure();
    Expander expander(
        function,
        {.padding = padding, .blockPadding = blockPadding, .bandRows = 0, .scaleOrder = order},
        probes);
    expander.expand(function.front());
    sinkReshapes(function);
    arrangeViews(function);
    measureRowsInPlace(function);
    if (step::BackwardOp backward = step::getBackward(function))
      expander.copySharedOutputs(*backward.getBody());
    expander.copySharedOutputs(function.front());
    return success();
  }
};

} // namespace
} // namespace f8c::compiler
