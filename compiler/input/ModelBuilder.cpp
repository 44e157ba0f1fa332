#include "f8c/ModelBuilder.h"

#include "compiler/input/Advice.h"
#include "compiler/input/Source.h"
#include "dialects/F8/Recipe.h"
#include "lib/numerics/NumberFormat.h"
#include "lib/support/Fail.h"
#include "lib/support/Internal.h"
#include "lib/support/Limits.h"

#include "mlir/IR/Verifier.h"

#include <atomic>

using namespace mlir;

namespace f8c {

/// Builds real IR and prints it, so that MLIR verifies each op and escapes each name.
class ModelBuilder::Impl {
public:
  explicit Impl(const std::string &name)
      : function(func::FuncOp::create(loc, name, builder.getFunctionType({}, {}))) {
    if (name.empty())
      fail("expected a name for the model's function");
    builder.setInsertionPointToEnd(function->addEntryBlock());
    builder.setInsertionPoint(func::ReturnOp::create(builder, loc));
  }

  ModelValue wrap(Value value) {
    ModelValue handle;
    handle.builder = serial;
    handle.index = values.size();
    values.push_back(value);
    return handle;
  }

  Value get(ModelValue handle) const {
    if (handle.builder != serial)
      fail("expected a value of this builder, but got {}",
           isAbsent(handle) ? "an absent one" : "one of another");
    return values[handle.index];
  }
  static bool isAbsent(ModelValue handle) { return handle.builder == 0; }
  RankedTensorType typeOf(ModelValue handle) const {
    return cast<RankedTensorType>(get(handle).getType());
  }

  Type elementOf(DType dtype) {
    if (isInteger(dtype))
      return builder.getIntegerType(8 * sizeOf(dtype));
    if (dtype > DType::F8E5M2)
      fail("there is no type {}", static_cast<int>(dtype));
    return std::array<Type, 5>{builder.getF32Type(), builder.getF16Type(), builder.getBF16Type(),
                               builder.getType<Float8E4M3FNType>(),
                               builder.getType<Float8E5M2Type>()}[static_cast<std::size_t>(dtype)];
  }
  Type wideElementOf(DType dtype) {
    if (dtype > DType::BF16)
      fail("expected f32, f16 or bf16; only quantize gives float8");
    return elementOf(dtype);
  }

  static SmallVector<int64_t> sizesOf(const Shape &shape) {
    SmallVector<int64_t> sizes;
    for (const std::int64_t size : shape) {
      if (size < Shape::dynamic)
        fail("expected a size or Shape::dynamic, but got {}", size);
      sizes.push_back(size == Shape::dynamic ? ShapedType::kDynamic : size);
    }
    return sizes;
  }

  RankedTensorType tensorOf(DType dtype, const Shape &shape) {
    return RankedTensorType::get(sizesOf(shape), elementOf(dtype));
  }

  /// Returns the type of `x` with another last dimension.
  RankedTensorType withWidth(ModelValue x, int64_t width) const {
    SmallVector<int64_t> sizes(typeOf(x).getShape());
    if (sizes.empty() || width < 0)
      fail("expected a tensor of rank 1 or more and a width, but got rank {} and {}", sizes.size(),
           width);
    sizes.back() = width;
    return typeOf(x).clone(sizes);
  }

  void check(LogicalResult result) {
    if (failed(result))
      throw Error(std::exchange(problem, {}));
  }

  /// Creates an op. If it does not verify, erases it and throws.
  Operation *add(StringRef name, ValueRange operands, TypeRange results,
                 ArrayRef<NamedAttribute> attributes = {}) {
    if (!RegisteredOperationName::lookup(name, source.context()))
      fail("there is no op '{}'; {}", name.str(), compiler::adviceForOp(source.context(), name));
    if (++ops > maxOps)
      fail("a function can have at most {} ops", maxOps);
    OwningOpRef<Operation *> op =
        Operation::create(OperationState(loc, name, operands, results, attributes));
    builder.insert(*op);
    const LogicalResult verdict = verify(*op, /*verifyRecursively=*/false);
    ops -= failed(verdict) ? 1 : 0;
    check(verdict);
    return op.release();
  }

  ModelValue addOne(StringRef name, ValueRange operands, Type result,
                    ArrayRef<NamedAttribute> attributes = {}) {
    return wrap(add(name, operands, result, attributes)->getResult(0));
  }

  /// `given` are the input, the weight and any ends.
  ModelValue addLinear(StringRef name, ArrayRef<ModelValue> given, const LinearOptions &options) {
    SmallVector<Value> operands =
        llvm::map_to_vector(given, [&](ModelValue each) { return get(each); });
    if (!isAbsent(options.bias))
      operands.push_back(get(options.bias));
    RankedTensorType weight = typeOf(given[1]);
    const int64_t rank = std::ssize(given);
    if (weight.getRank() != rank)
      fail("expected a linear layer's weight to have rank {}, but it has rank {}", rank,
           weight.getRank());
    if (!weight.hasStaticShape())
      fail("expected a linear layer's weight to have a static shape");
    RankedTensorType type =
        withWidth(given[0], weight.getDimSize(rank - (options.transposed ? 1 : 2)));
    NamedAttrList attributes = flags({{"transposed", options.transposed}});
    attributes.set("recipe", parse("recipe", options.recipe));
    return addOne(name, operands, options.dtype ? type.clone(wideElementOf(*options.dtype)) : type,
                  attributes);
  }

  ModelValue addRouted(StringRef name, ModelValue x, ModelValue order, bool sumsChoices) {
    SmallVector<int64_t> sizes(typeOf(order).getShape());
    if (typeOf(x).getRank() == 0 || sizes.empty())
      fail("expected the operands of '{}' to have rank 1 or more", name.str());
    sizes.pop_back_n(sumsChoices ? 1 : 0);
    sizes.push_back(typeOf(x).getShape().back());
    return addOne(name, {get(x), get(order)}, typeOf(x).clone(sizes));
  }

  ModelValue addNorm(StringRef name, ModelValue x, double eps, const NormOptions &options) {
    if (isAbsent(options.gain) && !isAbsent(options.shift))
      fail("a norm's shift needs a gain");
    SmallVector<Value> operands = {get(x)};
    for (const ModelValue affine : {options.gain, options.shift})
      if (!isAbsent(affine))
        operands.push_back(get(affine));
    return addOne(name, operands, typeOf(x), {{"eps", builder.getF64FloatAttr(eps)}});
  }

  /// Parses `text` as what stands inside `#f8.<kind><...>`.
  Attribute parse(const std::string &kind, const std::string &text) {
    const Attribute parsed = compiler::parseInside(source.context(), kind, text);
    check(success(parsed != nullptr));
    return parsed;
  }

  NamedAttrList flags(std::initializer_list<std::pair<StringRef, bool>> all) {
    NamedAttrList set;
    for (const auto &[name, isSet] : all)
      if (isSet)
        set.set(name, builder.getUnitAttr());
    return set;
  }

  compiler::Source source{"", "model"};
  OpBuilder builder{source.context()};
  const Location loc = builder.getUnknownLoc();
  /// The function gets its signature only in `text()`, since MLIR would intern each earlier one.
  OwningOpRef<func::FuncOp> function;
  SmallVector<DictionaryAttr> ofArguments, ofResults;

private:
  static inline std::atomic<std::uint64_t> builders;
  const std::uint64_t serial = ++builders;
  /// The first error, without a location since there is no text yet. Warnings are left to
  /// `compile`.
  std::string problem;
  const ScopedDiagnosticHandler handler{source.context(), [this](Diagnostic &error) {
                                          if (problem.empty() &&
                                              error.getSeverity() == DiagnosticSeverity::Error)
                                            problem = error.str();
                                        }};
  std::vector<Value> values;
  std::size_t ops = 0;
};

ModelBuilder::ModelBuilder(const std::string &function) : impl(std::make_unique<Impl>(function)) {}
ModelBuilder::ModelBuilder(ModelBuilder &&) noexcept = default;
ModelBuilder &ModelBuilder::operator=(ModelBuilder &&) noexcept = default;
ModelBuilder::~ModelBuilder() = default;

ModelValue ModelBuilder::argument(const std::string &name, DType dtype, const Shape &shape,
                                  const ArgumentOptions &options) {
  Impl &self = alive(impl);
  NamedAttrList attributes = self.flags({{f8::frozenAttr, options.frozen}});
  attributes.set(f8::nameAttr, self.builder.getStringAttr(name));
  const Value added = self.function->front().addArgument(self.tensorOf(dtype, shape), self.loc);
  self.ofArguments.push_back(attributes.getDictionary(self.source.context()));
  return self.wrap(added);
}

ModelValue ModelBuilder::parameter(const std::string &name, DType dtype, const Shape &shape,
                                   const ParameterOptions &options) {
  Impl &self = alive(impl);
  NamedAttrList attributes =
      self.flags({{"frozen", options.frozen}, {"f32_gradient", options.f32Gradient}});
  attributes.set("name", self.builder.getStringAttr(name));
  return self.addOne("f8.param", {}, self.tensorOf(dtype, shape), attributes);
}

void ModelBuilder::result(const std::string &name, ModelValue value, const ResultOptions &options) {
  Impl &self = alive(impl);
  Operation &last = self.function->front().back();
  last.insertOperands(last.getNumOperands(), self.get(value));
  NamedAttrList attributes = self.flags({{f8::frozenAttr, options.frozen}});
  attributes.set(f8::nameAttr, self.builder.getStringAttr(name));
  self.ofResults.push_back(attributes.getDictionary(self.source.context()));
}

ModelValue ModelBuilder::linear(ModelValue x, ModelValue weight, const LinearOptions &options) {
  return alive(impl).addLinear("f8.linear", {x, weight}, options);
}

ModelValue ModelBuilder::groupedLinear(ModelValue x, ModelValue weight, ModelValue ends,
                                       const LinearOptions &options) {
  return alive(impl).addLinear("f8.grouped_linear", {x, weight, ends}, options);
}

ModelValue ModelBuilder::linearCrossEntropy(ModelValue x, ModelValue weight, ModelValue labels,
                                            const LossOptions &options) {
  Impl &self = alive(impl);
  if (options.reduction > Reduction::Sum)
    fail("there is no reduction {}", static_cast<int>(options.reduction));
  NamedAttrList attributes = self.flags({{"transposed", options.transposed}});
  attributes.set("recipe", self.parse("recipe", options.recipe));
  attributes.set("ignore_index", self.builder.getI64IntegerAttr(options.ignoreIndex));
  attributes.set("reduction",
                 self.builder.getStringAttr(options.reduction == Reduction::Sum ? "sum" : "mean"));
  if (options.softCap != 0)
    attributes.set("soft_cap", self.builder.getF64FloatAttr(options.softCap));
  if (options.chunk != 0)
    attributes.set("chunk", self.builder.getI64IntegerAttr(options.chunk));
  return self.addOne("f8.linear_cross_entropy", {self.get(x), self.get(weight), self.get(labels)},
                     self.tensorOf(DType::F32, {}), attributes);
}

Routing ModelBuilder::route(ModelValue choices, std::int64_t experts, const RouteOptions &options) {
  Impl &self = alive(impl);
  if (experts < 1)
    fail("expected at least one expert, but got {}", experts);
  const std::array<Type, 2> types = {self.tensorOf(DType::I32, {experts}),
                                     self.typeOf(choices).clone(self.builder.getI32Type())};
  Operation *op = self.add("f8.route", self.get(choices), types,
                           self.flags({{"allow_none", options.allowNone}}));
  return {.ends = self.wrap(op->getResult(0)), .order = self.wrap(op->getResult(1))};
}

ModelValue ModelBuilder::dispatch(ModelValue x, ModelValue order) {
  return alive(impl).addRouted("f8.dispatch", x, order, /*sumsChoices=*/false);
}

ModelValue ModelBuilder::combine(ModelValue rows, ModelValue order) {
  return alive(impl).addRouted("f8.combine", rows, order, /*sumsChoices=*/true);
}

ModelValue ModelBuilder::rmsNorm(ModelValue x, double eps, const NormOptions &options) {
  Impl &self = alive(impl);
  return self.addNorm("f8.rms_norm", x, eps, options);
}

ModelValue ModelBuilder::layerNorm(ModelValue x, double eps, const NormOptions &options) {
  Impl &self = alive(impl);
  return self.addNorm("f8.layer_norm", x, eps, options);
}

ModelValue ModelBuilder::gelu(ModelValue x, Gelu form) {
  Impl &self = alive(impl);
  if (form > Gelu::Tanh)
    fail("there is no form {} of GELU", static_cast<int>(form));
  return self.addOne(
      "f8.gelu", self.get(x), self.typeOf(x),
      {{"approximate", self.builder.getStringAttr(form == Gelu::Tanh ? "tanh" : "none")}});
}

ModelValue ModelBuilder::elementwise(const std::string &op,
                                     const std::vector<ModelValue> &operands) {
  Impl &self = alive(impl);
  if (operands.empty())
    fail("expected operands for '{}', but got none", op);
  const SmallVector<Value> values =
      llvm::map_to_vector(operands, [&](ModelValue each) { return self.get(each); });
  for (Value value : values)
    if (cast<ShapedType>(value.getType()).getShape() != self.typeOf(operands.back()).getShape())
      fail("expected the operands of '{}' to have one shape; broadcast them first", op);
  return self.addOne(op, values, values.back().getType());
}

ModelValue ModelBuilder::compare(const std::string &predicate, ModelValue a, ModelValue b) {
  Impl &self = alive(impl);
  const std::optional<arith::CmpFPredicate> known = arith::symbolizeCmpFPredicate(predicate);
  if (!known)
    fail("'arith.cmpf' has no predicate '{}'", predicate);
  return self.addOne("arith.cmpf", {self.get(a), self.get(b)},
                     self.typeOf(a).clone(self.builder.getI1Type()),
                     {{"predicate", arith::CmpFPredicateAttr::get(self.source.context(), *known)}});
}

ModelValue ModelBuilder::convert(ModelValue x, DType dtype) {
  Impl &self = alive(impl);
  RankedTensorType from = self.typeOf(x), to = from.clone(self.wideElementOf(dtype));
  if (from == to)
    return x;
  // No op converts between f16 and bf16, so go through f32, which holds both exactly.
  if (from.getElementTypeBitWidth() == to.getElementTypeBitWidth())
    return convert(convert(x, DType::F32), dtype);
  const bool widens = from.getElementTypeBitWidth() < to.getElementTypeBitWidth();
  return self.addOne(from.getElementType().isInteger(1) ? "arith.uitofp"
                     : widens                           ? "arith.extf"
                                                        : "arith.truncf",
                     self.get(x), to);
}

ModelValue ModelBuilder::broadcast(ModelValue x, ModelValue like) {
  Impl &self = alive(impl);
  return self.addOne("f8.broadcast", {self.get(x), self.get(like)}, self.typeOf(like));
}

ModelValue ModelBuilder::constant(double value, ModelValue like) {
  Impl &self = alive(impl);
  if (!f8::isWide(self.typeOf(like).getElementType()))
    fail("expected a constant to be like a tensor of f32, f16 or bf16");
  Operation *scalar = self.add("arith.constant", {}, self.builder.getF64Type(),
                               {{"value", self.builder.getF64FloatAttr(value)}});
  return self.addOne("f8.broadcast", {scalar->getResult(0), self.get(like)}, self.typeOf(like));
}

std::vector<ModelValue> ModelBuilder::split(ModelValue x, const std::vector<std::int64_t> &widths) {
  Impl &self = alive(impl);
  const SmallVector<Type> types =
      llvm::map_to_vector(widths, [&](int64_t width) -> Type { return self.withWidth(x, width); });
  std::vector<ModelValue> slices;
  for (Value slice : self.add("f8.split", self.get(x), types)->getResults())
    slices.push_back(self.wrap(slice));
  return slices;
}

ModelValue ModelBuilder::concat(const std::vector<ModelValue> &pieces) {
  Impl &self = alive(impl);
  if (pieces.empty())
    fail("expected at least one piece to concatenate");
  SmallVector<Value> operands;
  int64_t width = 0;
  for (const ModelValue piece : pieces) {
    const ArrayRef<int64_t> sizes = self.typeOf(piece).getShape();
    if (sizes.empty() || sizes.back() < 0 || sizes.back() > maxColumns)
      fail("expected each piece to have a static last dimension of at most 2^30");
    width += sizes.back();
    operands.push_back(self.get(piece));
  }
  return self.addOne("f8.concat", operands, self.withWidth(pieces.front(), width));
}

ModelValue ModelBuilder::reshape(ModelValue x, const Shape &shape) {
  Impl &self = alive(impl);
  return self.addOne("f8.reshape", self.get(x), self.typeOf(x).clone(Impl::sizesOf(shape)));
}

Quantized ModelBuilder::quantize(ModelValue x, const std::string &cast,
                                 const QuantizeOptions &options) {
  Impl &self = alive(impl);
  const auto attribute = llvm::cast<f8::CastAttr>(self.parse("cast", cast));
  if (const int64_t rank = self.typeOf(x).getRank(); rank != 2)
    fail("expected to quantize a tensor of rank 2, but it has rank {}", rank);
  const f8::Cast resolved = f8::resolveCast(self.source.context(), attribute);
  RankedTensorType type = self.typeOf(x);
  const std::array<Type, 2> types = {
      type.clone(resolved.dtype),
      type.clone(f8::scaleShape(type, resolved.granularity), self.builder.getF32Type())};
  SmallVector<Value> operands = {self.get(x)};
  if (!Impl::isAbsent(options.amax))
    operands.push_back(self.get(options.amax));
  NamedAttrList attributes;
  attributes.set("cast", attribute);
  if (!options.name.empty())
    attributes.set("name", self.builder.getStringAttr(options.name));
  Operation *op = self.add("f8.quantize", operands, types, attributes);
  return {self.wrap(op->getResult(0)), self.wrap(op->getResult(1))};
}

ModelValue ModelBuilder::dequantize(ModelValue values, ModelValue scale,
                                    const DequantizeOptions &options) {
  Impl &self = alive(impl);
  return self.addOne("f8.dequantize", {self.get(values), self.get(scale)},
                     self.typeOf(values).clone(self.wideElementOf(options.dtype)),
                     self.flags({{"power_of_two", options.powerOfTwo}}));
}

ModelText ModelBuilder::text() const {
  Impl &self = alive(impl);
  func::FuncOp function = *self.function;
  Block &body = function.front();
  function.setFunctionType(
      self.builder.getFunctionType(body.getArgumentTypes(), body.back().getOperandTypes()));
  function.setAllArgAttrs(self.ofArguments);
  function.setAllResultAttrs(self.ofResults);
  std::string text;
  llvm::raw_string_ostream(text) << function << "\n";
  return {text, function.getSymName().str() + ".mlir"};
}

} // namespace f8c
