#pragma once

#include "f8c/Compiler.h"
#include "f8c/Reduction.h"

namespace f8c {

/// A tensor in the model of the `ModelBuilder` that returned it. A default-constructed value is
/// absent.
class ModelValue {
  friend class ModelBuilder;
  std::uint64_t builder = 0;
  std::size_t index = 0;
};

struct ArgumentOptions {
  bool frozen = false;
};

struct ParameterOptions {
  bool frozen = false;
  bool f32Gradient = false;
};

struct ResultOptions {
  /// The result takes no gradient, and the backward work that only it needed is left out.
  bool frozen = false;
};

struct LinearOptions {
  ModelValue bias = {};
  /// The text inside `#f8.recipe<...>`.
  std::string recipe = "tensorwise";
  /// The result's type; by default that of `x`.
  std::optional<DType> dtype = {};
  /// The weight is `[in, out]`.
  bool transposed = false;
};

struct LossOptions {
  /// The text inside `#f8.recipe<...>`.
  std::string recipe = "tensorwise";
  /// The label of the tokens that do not count.
  std::int64_t ignoreIndex = -100;
  Reduction reduction = Reduction::Mean;
  /// If not 0, each logit z becomes `softCap * tanh(z / softCap)`.
  double softCap = 0;
  /// The tokens whose logits exist at once: a multiple of 16, or 0 for the default.
  std::int64_t chunk = 0;
  /// The weight is `[in, vocabulary]`.
  bool transposed = false;
};

struct NormOptions {
  ModelValue gain = {}, shift = {};
};

enum class Gelu : std::uint8_t { Exact, Tanh };

struct QuantizeOptions {
  /// One f32 that stands in for the amax of `x`, at tensor granularity.
  ModelValue amax = {};
  /// The name of the cast's history; by default "quantize.0" and so on.
  std::string name = {};
};

struct DequantizeOptions {
  /// The result's type, which is also that of a float8 argument's gradient.
  DType dtype = DType::BF16;
  /// Promises that every scale is a power of two.
  bool powerOfTwo = false;
};

struct Quantized {
  ModelValue values, scale;
};

struct RouteOptions {
  /// A choice may equal the number of experts, and then goes to none.
  bool allowNone = false;
};

struct Routing {
  /// `ends` is for `groupedLinear`, and `order` for `dispatch` and `combine`.
  ModelValue ends, order;
};

/// Builds a model op by op, and infers the types. The output is ordinary text in the f8 dialect,
/// whose manual says what each op means.
///
/// A call whose operands do not fit its op throws at once, and adds nothing. Other faults, such as
/// an unsupported op or a name that is used twice, are reported by `compile`.
class ModelBuilder {
public:
  /// `function` becomes the name of the module.
  explicit ModelBuilder(const std::string &function);
  ModelBuilder(ModelBuilder &&) noexcept;
  ModelBuilder &operator=(ModelBuilder &&) noexcept;
  ~ModelBuilder();

  /// Leading sizes may be `Shape::dynamic`. Any of these three may be float8; such a parameter must
  /// be frozen. An argument may also be i32 or i64.
  ModelValue argument(const std::string &name, DType dtype, const Shape &shape,
                      const ArgumentOptions &options = {});
  ModelValue parameter(const std::string &name, DType dtype, const Shape &shape,
                       const ParameterOptions &options = {});
  void result(const std::string &name, ModelValue value, const ResultOptions &options = {});

  ModelValue linear(ModelValue x, ModelValue weight, const LinearOptions &options = {});
  /// `weight` is `[E, out, in]`, `ends` is `[E]`, and a bias is `[E, out]`.
  ModelValue groupedLinear(ModelValue x, ModelValue weight, ModelValue ends,
                           const LinearOptions &options = {});
  /// Returns the cross entropy of `x weight^T` as one f32. `labels` is an argument of i32 or i64,
  /// with the leading dimensions of `x`.
  ModelValue linearCrossEntropy(ModelValue x, ModelValue weight, ModelValue labels,
                                const LossOptions &options = {});
  /// `choices` is `[..., k]`, with the numbers of each token's experts.
  Routing route(ModelValue choices, std::int64_t experts, const RouteOptions &options = {});
  /// Returns the rows of `x`, which is `[..., d]` or `[..., k, d]`, sorted by expert.
  ModelValue dispatch(ModelValue x, ModelValue order);
  /// Returns the sum of each token's sorted rows.
  ModelValue combine(ModelValue rows, ModelValue order);

  ModelValue rmsNorm(ModelValue x, double eps, const NormOptions &options = {});
  ModelValue layerNorm(ModelValue x, double eps, const NormOptions &options = {});
  ModelValue gelu(ModelValue x, Gelu form = Gelu::Exact);
  /// Adds any op whose result has the type of its last operand, by its name in the dialect:
  /// "f8.sigmoid", "arith.divf", "math.exp", "arith.select" and so on.
  ModelValue elementwise(const std::string &op, const std::vector<ModelValue> &operands);
  ModelValue add(ModelValue a, ModelValue b) { return elementwise("arith.addf", {a, b}); }
  ModelValue multiply(ModelValue a, ModelValue b) { return elementwise("arith.mulf", {a, b}); }
  ModelValue relu(ModelValue x) { return elementwise("f8.relu", {x}); }
  ModelValue silu(ModelValue x) { return elementwise("f8.silu", {x}); }
  ModelValue stopGradient(ModelValue x) { return elementwise("f8.stop_gradient", {x}); }
  /// Returns a mask, by a predicate of `arith.cmpf` such as "ogt". `elementwise` combines masks
  /// with "arith.andi", "arith.ori" and "arith.xori"; to negate one, xor it with the predicate
  /// "true".
  ModelValue compare(const std::string &predicate, ModelValue a, ModelValue b);
  /// Converts `x` to f32, f16 or bf16. `x` may also be a mask, or float8.
  ModelValue convert(ModelValue x, DType dtype);
  ModelValue broadcast(ModelValue x, ModelValue like);
  ModelValue constant(double value, ModelValue like);
  std::vector<ModelValue> split(ModelValue x, const std::vector<std::int64_t> &widths);
  /// Joins `pieces` along their last dimension.
  ModelValue concat(const std::vector<ModelValue> &pieces);
  /// `shape` is the whole new shape. The dimensions up to the last `Shape::dynamic` must stay.
  ModelValue reshape(ModelValue x, const Shape &shape);
  /// `cast` is the text inside `#f8.cast<...>`.
  Quantized quantize(ModelValue x, const std::string &cast = "",
                     const QuantizeOptions &options = {});
  /// Returns `values * scale`, which may only be the input or the weight of `linear`. `values` is
  /// float8, and the shape of the f32 `scale` gives the granularity.
  ModelValue dequantize(ModelValue values, ModelValue scale, const DequantizeOptions &options = {});

  /// The model so far.
  ModelText text() const;

private:
  class Impl;
  std::unique_ptr<Impl> impl;
};

} // namespace f8c
