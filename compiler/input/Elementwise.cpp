#include "compiler/input/Elementwise.h"

#include "compiler/support/Functions.h"
#include "compiler/support/Maps.h"

#include "mlir/IR/Matchers.h"

#include <numbers>

using namespace mlir;

namespace f8c::compiler {
namespace {

using Predicate = arith::CmpFPredicate;
namespace fn = functions;
namespace numbers = std::numbers;

/// The arguments of a rule's formula: the op, its map, and one element of each operand.
struct Inputs {
  Operation *op;
  MapBuilder &map;
  SmallVector<FloatExpr, 3> operands;

  FloatExpr operator[](unsigned index) const { return operands[index]; }
};
using In = const Inputs &;

struct Rule {
  StringLiteral name;
  FloatExpr (*value)(In x);
  /// The gradient of operand `i`, from that of the result. Null if none flows through the op.
  FloatExpr (*gradient)(In x, FloatExpr dy, unsigned i);
};

/// The formula of an op that kernels have natively.
template <typename Op>
FloatExpr same(In x) {
  return FloatExpr::make<Op>(SmallVector<FloatExpr::Operand>(x.operands.begin(), x.operands.end()));
}
template <FloatExpr (*Function)(FloatExpr)>
FloatExpr apply(In x) {
  return Function(x[0]);
}

FloatExpr identity(In x) { return x[0]; }
FloatExpr passOn(In, FloatExpr dy, unsigned) { return dy; }

FloatExpr constantOf(In x) {
  Attribute value =
      cast<SplatElementsAttr>(cast<arith::ConstantOp>(x.op).getValue()).getSplatValue<Attribute>();
  auto real = dyn_cast<FloatAttr>(value);
  return real ? x.map.constant(real.getValue().convertToFloat())
              : x.map.constant(cast<TypedAttr>(value));
}

/// Returns `value` where `x`, the operand of a relu, is positive or NaN, and zero elsewhere.
FloatExpr whereActive(FloatExpr x, FloatExpr value) {
  return select(FloatExpr::compare(Predicate::OLE, x, 0), 0, value);
}

/// `maxnumf` and `minnumf` in terms of the NaN-propagating `Op`, which also fixes the sign of zero.
template <typename Op>
FloatExpr skipNan(In x) {
  return select(isNan(x[0]), x[1], select(isNan(x[1]), x[0], same<Op>(x)));
}

/// As in `torch.maximum`: the loser gets nothing, and a tie splits the gradient.
template <Predicate Loses>
FloatExpr splitTies(In x, FloatExpr dy, unsigned i) {
  const FloatExpr share = select(FloatExpr::compare(Predicate::OEQ, x[i], x[1 - i]), dy * 0.5, dy);
  return select(FloatExpr::compare(Loses, x[i], x[1 - i]), 0, share);
}

/// Returns `dy` where this operand was the one chosen, and zero elsewhere. `first` holds where the
/// first of two operands was chosen.
FloatExpr ifChosen(FloatExpr first, FloatExpr dy, bool isFirst) {
  return isFirst ? select(first, dy, 0) : select(first, 0, dy);
}

/// As in `torch.fmax`: the first operand takes ties, and everything if the second is NaN.
template <Predicate Wins>
FloatExpr firstTakesTies(In x, FloatExpr dy, unsigned i) {
  return ifChosen(FloatExpr::compare(Wins, x[0], x[1]) | isNan(x[1]), dy, i == 0);
}

FloatExpr clamp(In x) {
  return FloatExpr::make<arith::MinimumFOp>(
      {FloatExpr::make<arith::MaximumFOp>({x[0], x[1]}), x[2]});
}

/// As in `torch.clamp`: a value on a bound takes the gradient itself.
FloatExpr clampGradient(In x, FloatExpr dy, unsigned i) {
  if (i == 0)
    return select(FloatExpr::compare(Predicate::OGE, x[0], x[1]) &
                      FloatExpr::compare(Predicate::OLE, x[0], x[2]),
                  dy, 0);
  return select(i == 1 ? (x[0] < x[1]) & (x[1] < x[2]) : (x[0] > x[2]) | (x[2] < x[1]), dy, 0);
}

FloatExpr timesSign(FloatExpr value, FloatExpr x) {
  return select(x > 0, value, select(x < 0, -value, 0));
}

/// `copysign`, for which a NaN counts as positive. Storing a NaN clears its sign, so the result
/// would otherwise depend on fusion.
FloatExpr withSignOf(FloatExpr::Operand size, FloatExpr x) {
  return copySign(size, select(isNan(x), 1, x));
}

/// Returns the value of a constant tensor, or of a constant that is broadcast without rounding.
/// Works both before and after those ops have become maps.
std::optional<double> constantIn(Value tensor) {
  Type element = getElementTypeOrSelf(tensor);
  while (auto map = tensor.getDefiningOp<step::MapOp>()) {
    Value yielded = map.getBody()->getTerminator()->getOperand(0);
    auto argument = dyn_cast<BlockArgument>(yielded);
    tensor = argument && map.getName() == "broadcast" ? map.getInputs()[0] : yielded;
  }
  if (auto broadcast = tensor.getDefiningOp<step::BroadcastOp>())
    tensor = broadcast.getInput();
  APFloat value(0.0);
  bool isRounded = false;
  if (!matchPattern(tensor, m_ConstantFloat(&value)))
    return std::nullopt;
  value.convert(cast<FloatType>(element).getFloatSemantics(), APFloat::rmNearestTiesToEven,
                &isRounded);
  return isRounded ? std::nullopt : std::optional(value.convertToDouble());
}

/// `x[0]` to the power of `x[1] + shift`.
FloatExpr power(In x, double shift) {
  if (const std::optional<double> exponent = constantIn(x.op->getOperand(1)))
    if (const std::optional<FloatExpr> simple = fn::simplePow(x[0], *exponent + shift))
      return *simple;
  return fn::pow(x[0], x[1] + shift);
}

FloatExpr powerGradient(In x, FloatExpr dy, unsigned i) {
  if (i == 0)
    return select(x[1] == 0, 0, dy * (x[1] * power(x, -1)));
  return select((x[0] == 0) & FloatExpr::compare(Predicate::OGE, x[1], 0), 0,
                dy * (power(x, 0) * fn::log(x[0])));
}

/// The slope of `x * sigmoid(u)`, where `xSlope` is x times that of `u`. `xSlope` may have
/// overflowed where the sigmoid is flat, so it is not used there.
FloatExpr gatedSlope(FloatExpr u, FloatExpr xSlope) {
  const FloatExpr gate = fn::sigmoid(u), bend = gate * (1 - gate);
  return select(bend == 0, gate, fma(xSlope, bend, gate));
}

bool usesTanh(In x) { return cast<f8::GeluOp>(x.op).getApproximate() == "tanh"; }

/// With weight 1 this is `u` in `(1 + tanh(u / 2)) / 2 = sigmoid(u)`; with 3, x times its slope.
FloatExpr geluCubic(FloatExpr x, double weight) {
  constexpr double linear = 2 * numbers::sqrt2 * numbers::inv_sqrtpi;
  return x * fma(x * x, weight * 0.044715 * linear, linear);
}

FloatExpr gelu(In x) {
  return x[0] * (usesTanh(x) ? fn::sigmoid(geluCubic(x[0], 1)) : fn::normalCdf(x[0]));
}

FloatExpr geluGradient(In x, FloatExpr dy, unsigned) {
  if (usesTanh(x))
    return dy * gatedSlope(geluCubic(x[0], 1), geluCubic(x[0], 3));
  const FloatExpr density = fn::gaussian(x[0], 0.5) * (numbers::inv_sqrtpi / numbers::sqrt2);
  return dy * fma(x[0], density, fn::normalCdf(x[0]));
}

template <int Sign>
FloatExpr erfGradient(In x, FloatExpr dy, unsigned) {
  return dy * (fn::gaussian(x[0], 1) * (Sign * 2 * numbers::inv_sqrtpi));
}

constexpr Rule rules[] = {
    {"f8.relu", [](In x) { return whereActive(x[0], x[0]); },
     [](In x, FloatExpr dy, unsigned) { return whereActive(x[0], dy); }},
    {"f8.sigmoid", apply<fn::sigmoid>,
     [](In x, FloatExpr dy, unsigned) {
       return dy * (fn::sigmoid(x[0]) * (1 - fn::sigmoid(x[0])));
     }},
    {"f8.silu", [](In x) { return x[0] * fn::sigmoid(x[0]); },
     [](In x, FloatExpr dy, unsigned) { return dy * gatedSlope(x[0], x[0]); }},
    {"f8.gelu", gelu, geluGradient},
    // A broadcast's real gradient is a sum, which `f8-differentiate` builds itself.
    {"step.broadcast", identity, passOn},

    {"arith.constant", constantOf, nullptr},
    {"arith.extf", identity, passOn},
    {"arith.truncf", identity, passOn},
    {"arith.addf", same<arith::AddFOp>, passOn},
    {"arith.subf", same<arith::SubFOp>,
     [](In, FloatExpr dy, unsigned i) { return i == 0 ? dy : -dy; }},
    {"arith.mulf", same<arith::MulFOp>,
     [](In x, FloatExpr dy, unsigned i) { return dy * x[1 - i]; }},
    // Dividing twice avoids the overflow of the divisor's square.
    {"arith.divf", same<arith::DivFOp>,
     [](In x, FloatExpr dy, unsigned i) {
       return i == 0 ? dy / x[1] : -dy * (x[0] / x[1] / x[1]);
     }},
    {"arith.negf", same<arith::NegFOp>, [](In, FloatExpr dy, unsigned) { return -dy; }},
    {"arith.maximumf", same<arith::MaximumFOp>, splitTies<Predicate::OLT>},
    {"arith.minimumf", same<arith::MinimumFOp>, splitTies<Predicate::OGT>},
    {"arith.maxnumf", skipNan<arith::MaximumFOp>, firstTakesTies<Predicate::OGE>},
    {"arith.minnumf", skipNan<arith::MinimumFOp>, firstTakesTies<Predicate::OLE>},

    {"arith.cmpf",
     [](In x) { return FloatExpr::compare(cast<arith::CmpFOp>(x.op).getPredicate(), x[0], x[1]); },
     nullptr},
    {"arith.andi", same<arith::AndIOp>, nullptr},
    {"arith.ori", same<arith::OrIOp>, nullptr},
    {"arith.xori", same<arith::XOrIOp>, nullptr},
    {"arith.uitofp", [](In x) { return select(x[0], 1, 0); }, nullptr},
    {"arith.select", same<arith::SelectOp>,
     [](In x, FloatExpr dy, unsigned i) { return ifChosen(x[0], dy, i == 1); }},

    {"math.absf", apply<abs>, [](In x, FloatExpr dy, unsigned) { return timesSign(dy, x[0]); }},
    {"math.copysign", [](In x) { return withSignOf(x[0], x[1]); },
     [](In x, FloatExpr dy, unsigned i) {
       return i == 0 ? timesSign(dy * withSignOf(1, x[1]), x[0]) : x.map.constant(0.0F);
     }},
    {"math.clampf", clamp, clampGradient},
    {"math.fma", same<math::FmaOp>,
     [](In x, FloatExpr dy, unsigned i) { return i == 2 ? dy : dy * x[1 - i]; }},
    {"math.floor", same<math::FloorOp>, nullptr},
    {"math.ceil", same<math::CeilOp>, nullptr},
    {"math.trunc", same<math::TruncOp>, nullptr},
    {"math.round", apply<fn::round>, nullptr},
    {"math.roundeven", same<math::RoundEvenOp>, nullptr},

    {"math.sqrt", apply<fn::sqrt>,
     [](In x, FloatExpr dy, unsigned) { return dy / (2 * fn::sqrt(x[0])); }},
    {"math.rsqrt", [](In x) { return 1 / fn::sqrt(x[0]); },
     [](In x, FloatExpr dy, unsigned) { return dy * (-0.5 / fn::sqrt(x[0]) / x[0]); }},
    {"math.powf", [](In x) { return power(x, 0); }, powerGradient},
    {"math.exp", apply<fn::exp>, [](In x, FloatExpr dy, unsigned) { return dy * fn::exp(x[0]); }},
    {"math.exp2", same<math::Exp2Op>,
     [](In x, FloatExpr dy, unsigned) { return dy * (same<math::Exp2Op>(x) * numbers::ln2); }},
    {"math.expm1", apply<fn::expm1>,
     [](In x, FloatExpr dy, unsigned) { return dy * fn::exp(x[0]); }},
    {"math.log", apply<fn::log>, [](In x, FloatExpr dy, unsigned) { return dy / x[0]; }},
    {"math.log2", same<math::Log2Op>,
     [](In x, FloatExpr dy, unsigned) { return dy / x[0] * numbers::log2e; }},
    {"math.log10", [](In x) { return fn::log(x[0]) * numbers::log10e; },
     [](In x, FloatExpr dy, unsigned) { return dy / x[0] * numbers::log10e; }},
    {"math.log1p", apply<fn::log1p>, [](In x, FloatExpr dy, unsigned) { return dy / (1 + x[0]); }},
    {"math.sin", [](In x) { return fn::sin(x[0]); },
     [](In x, FloatExpr dy, unsigned) { return dy * fn::sin(x[0], 1); }},
    {"math.cos", [](In x) { return fn::sin(x[0], 1); },
     [](In x, FloatExpr dy, unsigned) { return dy * fn::sin(x[0], 2); }},
    {"math.tanh", apply<fn::tanh>,
     [](In x, FloatExpr dy, unsigned) { return dy * fma(-fn::tanh(x[0]), fn::tanh(x[0]), 1); }},
    {"math.erf", apply<fn::erf>, erfGradient<1>},
    {"math.erfc", apply<fn::erfc>, erfGradient<-1>},
};

const Rule *findRule(Operation *op) {
  const Rule *rule =
      llvm::find_if(rules, [&](const Rule &r) { return r.name == op->getName().getStringRef(); });
  return rule == std::end(rules) ? nullptr : rule;
}

Inputs inputsOf(Operation *op, MapBuilder &map) {
  return {op, map,
          llvm::map_to_vector<3>(op->getOperands(), [&](Value v) { return map.element(v); })};
}

} // namespace

SmallVector<StringRef> elementwiseOpNames() {
  return llvm::map_to_vector(rules, [](const Rule &rule) -> StringRef { return rule.name; });
}

bool isElementwise(Operation *op) { return findRule(op) != nullptr; }
bool isFlatElementwise(Operation *op) {
  if (!isElementwise(op))
    return false;
  auto constant = dyn_cast<arith::ConstantOp>(op);
  const Type type = op->getResultTypes()[0];
  return step::hasStaticWidth(type) && !f8::isFloat8(getElementTypeOrSelf(type)) &&
         (!constant || isa<SplatElementsAttr>(constant.getValue()));
}

bool hasElementwiseGradient(Operation *op) { return findRule(op)->gradient != nullptr; }

Value buildElementwise(OpBuilder &builder, Operation *op) {
  MapBuilder map(builder, op->getLoc(), op->getName().stripDialect(), op->getResultTypes()[0]);
  return map.finish(findRule(op)->value(inputsOf(op, map)), isa<step::BroadcastOp>(op));
}

Value buildElementwiseGradient(OpBuilder &builder, OpOperand &operand, Value gradient) {
  Operation *op = operand.getOwner();
  Type type = operand.get().getType();
  MapBuilder map(builder, op->getLoc(), op->getName().stripDialect() + "_grad", type);
  const FloatExpr dy = map.element(gradient);
  const FloatExpr element =
      findRule(op)->gradient(inputsOf(op, map), dy, operand.getOperandNumber());
  const bool isUnchanged = Value(element) == Value(dy) && gradient.getType() == type;
  step::MapOp result = map.finish(element);
  if (!isUnchanged)
    return result;
  // Returning the incoming gradient itself, and not a copy, lets its users share one cast.
  result.erase();
  return gradient;
}

} // namespace f8c::compiler
