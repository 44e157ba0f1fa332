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

  // A GEMM in high precision takes the type of its layer's input.
  DenseMap<Value, Value> rounded;
  for (f8::LinearOp linear : function.getOps<f8::LinearOp>()) {
    if (!isTensorOf(linear.getInput(), types.getF32Type()))
      continue;
    Value &input = rounded[linear.getInput()];
    if (!input)
      input = roundToBf16(linear.getInput());
    linear.getInputMutable().assign(input);
  }
}

void dropFloat8(f8::LinearOp linear, bool inBf16) {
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

ModelText buildBaseline(const ModelText &model, const CompileOptions &options, bool inBf16) {
  Source source(model.text, model.name);
  OwningOpRef<ModuleOp> module = source.parse(options);
  // The model is checked before it is rewritten, so that an error points into the user's own text.
  PassManager passes(source.context());
  if (!options.recipe.empty())
    passes.addPass(createReplaceRecipesPass({options.recipe}));
  passes.addPass(createCheckModelPass());
  source.check(passes.run(*module));

  auto function = cast<func::FuncOp>(module->getBody()->front());
  for (const f8::LinearOp linear : function.getOps<f8::LinearOp>())
    dropFloat8(linear, inBf16);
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
