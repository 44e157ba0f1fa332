#include "compiler/autodiff/CrossEntropy.h"

#include "compiler/support/Functions.h"
#include "dialects/F8/Recipe.h"

#include <cmath>

using namespace mlir;

namespace f8c::compiler {
namespace {

Value buildToFloat(ImplicitLocOpBuilder &builder, Value labels) {
  return step::ToFloatOp::create(builder, withElement(labels, builder.getF32Type()), labels);
}

/// The softmax of one chunk's logits, as row reductions and maps.
class Softmax {
public:
  Softmax(ImplicitLocOpBuilder &builder, f8::LinearCrossEntropyOp op, Value logits, Value labels)
      : builder(builder), cap(op.getCap()), ignored(static_cast<int64_t>(op.getIgnoreIndex())),
        logits(logits), labels(labels),
        columns(step::IotaOp::create(
            builder, RankedTensorType::get({1, step::widthOf(logits)}, builder.getF32Type()))),
        // The cap is monotonic, so it can be applied to a row's maximum instead of to each logit.
        largest(step::RowReduceOp::create(builder, labels.getType(), logits, /*amax=*/false,
                                          /*max=*/true)) {
    picked = buildSum([&](MapBuilder &map) {
      const FloatExpr mask = isLabel(map);
      return select(mask, map.element(logits), 0);
    });
    total = buildSum([&](MapBuilder &map) { return unnormalized(map); });
  }

  Value buildLosses() {
    MapBuilder map(builder, builder.getLoc(), "cross_entropy", labels.getType());
    const FloatExpr top = capped(map, largest), margin = top - capped(map, picked);
    return map.finish(checked(map, functions::log(map.element(total)) + margin));
  }

  Value buildGradient() {
    MapBuilder map(builder, builder.getLoc(), "cross_entropy_grad", logits.getType());
    const FloatExpr power = unnormalized(map), probability = power * (1 / map.element(total));
    FloatExpr gradient = select(isLabel(map), probability - 1, probability);
    if (cap) {
      const FloatExpr tanh = functions::tanh(map.element(logits) * (1 / *cap));
      gradient = gradient * fma(-tanh, tanh, 1);
    }
    return map.finish(checked(map, gradient));
  }

private:
  Value buildSum(function_ref<FloatExpr(MapBuilder &)> term) {
    MapBuilder map(builder, builder.getLoc(), "softmax", withElement(logits, builder.getF32Type()));
    return buildRowSum(builder, builder.getLoc(), map.finish(term(map), /*transient=*/true));
  }

  FloatExpr capped(MapBuilder &map, Value values) const {
    return cap ? functions::tanh(map.element(values) * (1 / *cap)) * *cap : map.element(values);
  }

  FloatExpr unnormalized(MapBuilder &map) const {
    const FloatExpr logit = capped(map, logits);
    return functions::exp(logit - capped(map, largest));
  }

  FloatExpr isLabel(MapBuilder &map) const {
    const FloatExpr column = map.element(columns);
    return FloatExpr::compare(arith::CmpFPredicate::OEQ, column, map.element(labels));
  }

  /// Returns `value` if the token counts, 0 if it is ignored, and NaN if its label is invalid.
  FloatExpr checked(MapBuilder &map, FloatExpr value) const {
    const FloatExpr label = map.element(labels), isNatural = label > -1;
    const FloatExpr isValid = isNatural & (label < static_cast<double>(step::widthOf(logits)));
    const FloatExpr isIgnored = label == static_cast<double>(ignored);
    const FloatExpr counts = FloatExpr::make<arith::XOrIOp>({isValid, isValid & isIgnored});
    return select(counts, value, select(isIgnored, 0, NAN));
  }

  ImplicitLocOpBuilder &builder;
  const std::optional<float> cap;
  const int64_t ignored;
  const Value logits, labels, columns, largest;
  /// For each token, the logit of its label, and the denominator of its softmax.
  Value picked, total;
};

Value buildCount(ImplicitLocOpBuilder &builder, f8::LinearCrossEntropyOp op, int64_t bandRows) {
  Value labels = buildToFloat(builder, op.getLabels());
  const auto ignored = static_cast<double>(static_cast<int64_t>(op.getIgnoreIndex()));
  MapBuilder map(builder, op.getLoc(), "count", labels.getType());
  Value ones = map.finish(select(map.element(labels) == ignored, 0, 1), /*transient=*/true);
  return buildSumTo(builder, op.getLoc(), ones, withElement(op, builder.getF32Type()), bandRows);
}

/// Returns the op's recipe, with e5m2 for the logits' gradient where e4m3 would lose the softmax's
/// tail. A scale that spans a token's row is set by the label's -1, which leaves e4m3 steps of
/// 2^-17. Past 2^15 words the mean probability is under four steps, so e5m2 is the finer type.
f8::RecipeAttr recipeOf(f8::LinearCrossEntropyOp op) {
  const f8::RecipeAttr recipe = op.getRecipeOrDefault();
  const auto e5m2 = Float8E5M2Type::get(op.getContext());
  const f8::Cast ofLogits = resolveCast(recipe, f8::Use::GradOutput);
  const bool spansRow = f8::blockOf(ofLogits.granularity)[1] == 0;
  // No GEMM multiplies two e5m2 operands.
  const bool isAllE4m3 =
      ofLogits.dtype != e5m2 && resolveCast(recipe, f8::Use::WeightForGradInput).dtype != e5m2;
  return spansRow && isAllE4m3 && op.getVocabulary() > (1 << 15)
             ? f8::withDefaultType(recipe, f8::Use::GradOutput, e5m2)
             : recipe;
}

} // namespace

CrossEntropy::CrossEntropy(f8::LinearCrossEntropyOp op, const Options &options) : loc(op.getLoc()) {
  ImplicitLocOpBuilder builder(loc, op);
  const Type f32 = builder.getF32Type();
  const auto chunkRows = step::ExtentAttr::get(op.getContext(), 1, options.dim, 1);
  auto chunkOf = [&](Value whole) -> Type {
    return step::getMatrix(chunkRows, step::columnsOf(whole.getType()),
                           getElementTypeOrSelf(whole));
  };
  auto begin = step::BeginChunksOp::create(
      builder, TypeRange{chunkOf(op.getInput()), chunkOf(op.getLabels())},
      ValueRange{op.getInput(), op.getLabels()}, op.getChunkRows());
  Value input = begin.getResult(0), weight = op.getWeight();

  const f8::RecipeAttr recipe = recipeOf(op);
  RankedTensorType ofLogits = step::withWidth(input, op.getVocabulary());
  if (Type written = resolveGemm(recipe, f8::GemmKind::Output).dtype)
    ofLogits = ofLogits.clone(written);
  Value logits = f8::LinearOp::create(builder, ofLogits, input, weight, /*bias=*/nullptr, recipe,
                                      op.getTransposed());
  Softmax softmax(builder, op, logits, buildToFloat(builder, begin.getResult(1)));

  SmallVector<Value> parts = {softmax.buildLosses()};
  SmallVector<Type> wholes = {withElement(op.getLabels(), f32)};
  Value ofOutput;
  auto addGemm = [&](f8::GemmKind kind, Value part, Value whole, Type element) {
    ofOutput = ofOutput ? ofOutput : softmax.buildGradient();
    parts.push_back(step::LinearGradOp::create(builder, withElement(part, element), kind, ofOutput,
                                               input, weight, /*groups=*/nullptr, recipe,
                                               op.getTransposed()));
    wholes.push_back(withElement(whole, element));
  };
  if (options.inputGradient)
    addGemm(f8::GemmKind::GradInput, input, op.getInput(), options.inputGradient);
  if (options.hasWeightGradient)
    addGemm(f8::GemmKind::GradWeight, weight, weight, f32);
  const ResultRange ended = step::EndChunksOp::create(builder, wholes, parts).getWholes();
  gradients = {options.inputGradient ? ended[1] : Value(),
               options.hasWeightGradient ? ended.back() : Value()};

  Value sum = buildSumTo(builder, loc, ended[0], withElement(op, f32), options.bandRows);
  if (op.getReduction() == "sum") {
    result = buildConvert(builder, loc, sum, op.getType());
    return;
  }
  count = buildCount(builder, op, options.bandRows);
  MapBuilder map(builder, loc, "mean", op.getType());
  const FloatExpr numerator = map.element(sum);
  result = map.finish(numerator / map.element(count));
}

Value CrossEntropy::buildGradient(OpBuilder &builder, unsigned operand, Value gradient,
                                  Type type) const {
  MapBuilder map(builder, loc, "scale_grad", type);
  FloatExpr factor = map.element(gradient);
  if (count)
    factor = factor / FloatExpr::make<arith::MaximumFOp>({map.element(count), 1});
  return map.finish(map.element(gradients.at(operand)) * factor);
}

} // namespace f8c::compiler
