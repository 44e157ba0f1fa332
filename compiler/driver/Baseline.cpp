#include "compiler/driver/Baseline.h"

#include "compiler/codegen/Target.h"
#include "compiler/input/Passes.h"
#include "compiler/input/Source.h"
#include "dialects/F8/Recipe.h"

using namespace mlir;

namespace f8c::compiler {
namespace {

bool isTensorOf(Value value, Type element) {
  return isa<RankedTensorType>(value.getType()) && getElementTypeOrSelf(value) == element;
}

RankedTensorType bf16TypeFor(Value tensor) {
  return cast<RankedTensorType>(tensor.getType()).clone(BFloat16Type::get(tensor.getContext()));
}

SmallVector<Value> valuesIn(func::FuncOp function) {
  SmallVector<Value> values(function.getArguments());
  function.walk([&](Operation *op) { llvm::append_range(values, op->getResults()); });
  return values;
}

arith::TruncFOp roundToBf16(Value tensor) {
  OpBuilder builder(tensor.getContext());
  builder.setInsertionPointAfterValue(tensor);
  return arith::TruncFOp::create(builder, tensor.getLoc(), bf16TypeFor(tensor), tensor);
}

/// Gives every tensor of `element` the type bf16.
void retypeAsBf16(func::FuncOp function, Type element) {
  for (Value value : valuesIn(function)) {
    if (!isTensorOf(value, element))
      continue;
    // The scale of f8.quantize is always f32.
    if (value.getDefiningOp<f8::QuantizeOp>()) {
      arith::TruncFOp rounded = roundToBf16(value);
      value.replaceAllUsesExcept(rounded, rounded);
      continue;
    }
    value.setType(bf16TypeFor(value));
    if (auto constant = value.getDefiningOp<arith::ConstantOp>()) {
      APFloat splat = cast<SplatElementsAttr>(constant.getValue()).getSplatValue<APFloat>();
      bool losesInfo = false;
      splat.convert(APFloat::BFloat(), APFloat::rmNearestTiesToEven, &losesInfo);
      constant.setValueAttr(DenseElementsAttr::get(bf16TypeFor(value), splat));
    }
  }
  function.setType(FunctionType::get(function.getContext(), function.front().getArgumentTypes(),
                                     function.front().getTerminator()->getOperandTypes()));
}

void convertToBf16(func::FuncOp function) {
  Builder types(function);
  retypeAsBf16(function, types.getF16Type());
  if (llvm::none_of(valuesIn(function),
                    [&](Value value) { return isTensorOf(value, types.getBF16Type()); }))
    retypeAsBf16(function, types.getF32Type());

  for (f8::QuantizeOp quantize : function.getOps<f8::QuantizeOp>())
    if (Value amax = quantize->getOperands().back();
        quantize->getNumOperands() > 1 && !isTensorOf(amax, types.getF32Type())) {
      OpBuilder builder(quantize);
      const Type type = cast<RankedTensorType>(amax.getType()).clone(types.getF32Type());
      quantize->setOperand(1, arith::ExtFOp::create(builder, amax.getLoc(), type, amax));
    }

  // A GEMM in high precision takes the type of its layer's input.
  DenseMap<Value, Value> rounded;
  for (f8::LinearOpInterface linear : function.getOps<f8::LinearOpInterface>()) {
    if (!isTensorOf(linear.getInput(), types.getF32Type()))
      continue;
    Value &input = rounded[linear.getInput()];
    if (!input)
      input = roundToBf16(linear.getInput());
    linear->setOperand(0, input);
  }
}

void dropFloat8(f8::LinearOpInterface linear, bool inBf16) {
  MLIRContext *context = linear.getContext();
  std::array<f8::GemmAttr, f8::numGemms> gemms;
  for (const f8::GemmKind kind : {f8::GemmKind::GradInput, f8::GemmKind::GradWeight})
    if (Type dtype = f8::resolveGemm(linear.getRecipeOrDefault(), kind).dtype)
      gemms.at(static_cast<std::size_t>(kind)) =
          f8::GemmAttr::get(context, std::nullopt, std::nullopt,
                            inBf16 && dtype.isF16() ? BFloat16Type::get(context) : dtype);
  linear.setRecipeAttr(f8::RecipeAttr::get(context, f8::Preset::None,
                                           std::array<f8::CastAttr, f8::numUses>(), gemms));
}

/// Gives the layers the float8 values of `op` in its wide type, and drops their scale. A tensor of
/// the caller's that nothing else reads takes that type itself.
void dropDequantize(f8::DequantizeOp op) {
  Value codes = op->getOperand(0);
  Operation *scale = op.getScale().getDefiningOp();
  OpBuilder builder(op);
  if (codes.hasOneUse() && !codes.getDefiningOp<f8::QuantizeOp>())
    codes.setType(op.getType());
  else
    codes = arith::ExtFOp::create(builder, op.getLoc(), op.getType(), codes);
  op.replaceAllUsesWith(codes);
  op.erase();
  if (isa_and_present<f8::ParamOp>(scale) && scale->use_empty())
    scale->erase();
}

void dropStoredOperands(func::FuncOp function) {
  // Merging the ops of one tensor leaves it with a single use.
  llvm::MapVector<std::pair<Value, Type>, f8::DequantizeOp> firsts;
  for (f8::DequantizeOp op : llvm::make_early_inc_range(function.getOps<f8::DequantizeOp>()))
    if (auto [first, isNew] = firsts.try_emplace({op.getInput(), op.getType()}, op); !isNew) {
      op.replaceAllUsesWith(first->second.getResult());
      op.erase();
    }
  llvm::for_each(llvm::make_second_range(firsts), dropDequantize);
  function.setType(FunctionType::get(function.getContext(), function.front().getArgumentTypes(),
                                     function.getResultTypes()));
}

ModelText buildBaseline(const ModelText &model, const CompileOptions &options, bool inBf16) {
  Source source(model.text, model.name);
  OwningOpRef<ModuleOp> module = source.parse(options);
  // The model is checked before it is rewritten, so that an error points into the user's own text.
  PassManager passes(source.context());
  passes.addPass(createInlinePass());
  if (!options.recipe.empty())
    passes.addPass(createReplaceRecipesPass({options.recipe}));
  passes.addPass(createCheckModelPass());
  source.check(passes.run(*module));

  auto function = cast<func::FuncOp>(module->getBody()->front());
  for (const f8::LinearOpInterface linear : function.getOps<f8::LinearOpInterface>())
    dropFloat8(linear, inBf16);
  dropStoredOperands(function);
  module->walk([](Operation *op) { op->removeDiscardableAttr(f8::recipeAttr); });
  if (inBf16)
    convertToBf16(function);
  return {toText(*module), "the baseline of " + model.name};
}

} // namespace

ModelText withoutFloat8(const ModelText &model, const CompileOptions &options) {
  return buildBaseline(model, options, /*inBf16=*/false);
}

ModelText bf16Baseline(const ModelText &model, const CompileOptions &options) {
  return buildBaseline(model, options, /*inBf16=*/true);
}

} // namespace f8c::compiler
