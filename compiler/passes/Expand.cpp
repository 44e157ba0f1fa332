#include "compiler/passes/Elementwise.h"
#include "compiler/passes/Maps.h"
#include "compiler/passes/Passes.h"
#include "compiler/passes/Views.h"
#include "dialects/F8/Recipe.h"

using namespace mlir;

namespace f8c {
#define GEN_PASS_DEF_EXPANDPASS
#include "compiler/passes/Passes.h.inc"

namespace {

/// Builds casts, each once for a value, a configuration and a layout.
class CastTable {
public:
  explicit CastTable(func::FuncOp function) : backward(step::getBackward(function)) {}

  /// `name` goes to the cast's state if this is its first use.
  step::CastOp get(Operation *user, Value value, const f8::Cast &cast, bool transposed,
                   const Twine &name) {
    // A forward value is cast in the forward pass, so that backward keeps float8 and not the value.
    // Beside its other casts, it is still in cache and may die sooner.
    ImplicitLocOpBuilder builder(user->getLoc(), user);
    if (step::isInBackward(user) && value.getParentRegion() != &backward.getRegion()) {
      Operation *latest = latestCasts.lookup(value);
      builder.setInsertionPoint(latest ? latest->getNextNode() : backward);
    }

    SmallVector<Entry, 1> &known = entries[value];
    auto *entry = llvm::find_if(known, [&](const Entry &other) { return other.cast == cast; });
    if (entry == known.end())
      entry = &known.emplace_back(buildScale(builder, value, cast, name));
    step::CastOp &op = entry->layouts[transposed ? 1 : 0];
    if (!op) {
      auto type = llvm::cast<RankedTensorType>(value.getType());
      Type result = transposed
                        ? step::getMatrix(step::columnsOf(type), step::rowsOf(type), cast.dtype)
                        : type.clone(cast.dtype);
      Type scalar = entry->scale.getType();
      op = step::CastOp::create(builder, result, scalar, scalar, value, entry->scale, entry->guess,
                                entry->record ? amaxes[value] : Value(), entry->record, transposed);
      latestCasts[value] = op;
    }
    return op;
  }

private:
  struct Entry {
    f8::Cast cast;
    Value scale = {}, guess = {}, record = {};
    std::array<step::CastOp, 2> layouts = {};
  };

  Entry buildScale(ImplicitLocOpBuilder &builder, Value value, const f8::Cast &cast,
                   const Twine &name) {
    auto scaleFor = [&](float constant, ValueRange from) -> Value {
      return step::ScaleOp::create(builder, from, APFloat(constant), cast.margin, cast.powerOfTwo);
    };
    if (cast.scaling == f8::Scaling::Static)
      return {cast, scaleFor(cast.scale, {})};

    Value &amax = amaxes[value];
    if (!amax)
      amax = step::AmaxOp::create(builder, value);
    const float limit = f8::largestFinite(cast.dtype);
    if (cast.scaling == f8::Scaling::Dynamic)
      return {cast, scaleFor(limit, amax)};

    // The history's scale is the right one unless the history is empty.
    auto state = step::StateOp::create(builder, uniqueName(name.str()), cast.history, cast.amax);
    return {cast, scaleFor(limit, {state.getPast(), amax}), scaleFor(limit, state.getPast()),
            state.getRecord()};
  }

  std::string uniqueName(const std::string &name) {
    const unsigned repeats = nameCounts[name]++;
    return repeats == 0 && name != "quantize" ? name : name + "." + std::to_string(repeats);
  }

  step::BackwardOp backward;
  DenseMap<Value, SmallVector<Entry, 1>> entries;
  DenseMap<Value, Value> amaxes;
  DenseMap<Value, Operation *> latestCasts;
  llvm::StringMap<unsigned> nameCounts;
};

/// One GEMM of a linear layer, whichever op asked for it.
struct Product {
  f8::RecipeAttr recipe;
  f8::GemmKind kind;
  Value input, weight, gradOutput, bias;
};

class Expander {
public:
  explicit Expander(func::FuncOp function) : function(function), casts(function) {}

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

  void copySharedOutputs(Block &block) {
    OpBuilder builder(block.getTerminator());
    if (isa<func::ReturnOp>(block.back()) && step::getBackward(function))
      builder.setInsertionPoint(step::getBackward(function));
    for (OpOperand &output : block.getTerminator()->getOpOperands())
      if (Value value = output.get();
          isa<BlockArgument>(value) || !value.hasOneUse() || value.getDefiningOp<step::RowSumOp>())
        output.set(buildCopy(builder, value.getLoc(), value));
  }

private:
  /// The values that replace the results of `op`; none if it stays.
  SmallVector<Value> expand(Operation *op) {
    if (auto linear = dyn_cast<f8::LinearOp>(op))
      return {buildGemm(op, {linear.getRecipeOrDefault(), f8::GemmKind::Output, linear.getInput(),
                             linear.getWeight(), Value(), linear.getBias()})};
    if (auto grad = dyn_cast<step::LinearGradOp>(op))
      return {buildGemm(op, {grad.getRecipe(), grad.getKind(), grad.getInput(), grad.getWeight(),
                             grad.getGradOutput(), Value()})};
    if (auto quantize = dyn_cast<f8::QuantizeOp>(op)) {
      step::CastOp cast =
          casts.get(op, quantize.getInput(), resolveCast(op->getContext(), quantize.getCastAttr()),
                    /*transposed=*/false, "quantize");
      return {cast.getResult(), cast.getUsedScale()};
    }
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
    const std::array tensors = {product.input, product.weight, product.gradOutput};
    SmallVector<Value, 2> operands, inverses;
    SmallVector<bool, 2> storedTransposed;
    for (const f8::Use use : operandsOf(product.kind)) {
      Value value = tensors[static_cast<unsigned>(firstUseOf(use))];
      // A second use contracts the tensor's rows. Float8 GEMMs take one layout only, so it needs a
      // transposed cast; a wide GEMM reads either.
      const bool contractsRows = use != firstUseOf(use);
      storedTransposed.push_back(contractsRows && gemm.highPrecision);
      if (gemm.highPrecision) {
        operands.push_back(convert(op, value, getElementTypeOrSelf(product.input)));
        continue;
      }
      step::CastOp cast = casts.get(op, value, resolveCast(product.recipe, use), contractsRows,
                                    stateName(product, use));
      operands.push_back(cast.getResult());
      inverses.push_back(cast.getInverse());
    }
    Type type = op->getResultTypes()[0];
    Value bias = product.bias ? convert(op, product.bias, getElementTypeOrSelf(type)) : Value();
    OpBuilder builder(op);
    return step::GemmOp::create(builder, op->getLoc(), type, operands[0], operands[1], inverses,
                                bias, storedTransposed[0], storedTransposed[1],
                                gemm.fastAccum && !gemm.highPrecision,
                                builder.getStringAttr(stringifyEnum(product.kind)));
  }

  Value convert(Operation *user, Value value, Type element) {
    Value &converted = conversions[{value, element}];
    OpBuilder builder(user);
    if (!converted)
      converted = buildConvert(builder, user->getLoc(), value, withElement(value, element));
    return converted;
  }

  /// A second use with the first one's cast takes its role too, so that freezing a tensor, which
  /// removes a GEMM, renames no state.
  std::string stateName(const Product &product, f8::Use use) {
    if (resolveCast(product.recipe, use) == resolveCast(product.recipe, firstUseOf(use)))
      use = firstUseOf(use);
    auto argument = dyn_cast<BlockArgument>(product.weight);
    const StringRef weight =
        argument ? argumentName(function, argument.getArgNumber()).getValue() : "linear";
    return (weight + "." + stringifyEnum(use)).str();
  }

  func::FuncOp function;
  CastTable casts;
  DenseMap<std::pair<Value, Type>, Value> conversions;
};

struct Expand : impl::ExpandPassBase<Expand> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    Expander expander(function);
    expander.expand(function.front());
    arrangeViews(function);
    if (step::BackwardOp backward = step::getBackward(function))
      expander.copySharedOutputs(*backward.getBody());
    expander.copySharedOutputs(function.front());
  }
};

} // namespace
} // namespace f8c
