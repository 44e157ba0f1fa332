#include "compiler/passes/Elementwise.h"

using namespace mlir;

namespace f8c {
namespace {

using Predicate = arith::CmpFPredicate;

/// Writes the block of a map. A tensor becomes an input when its element is first asked for, so a
/// map reads only what its formula uses.
class MapBuilder {
public:
  /// `op` and `gradient` are what `operand` and `incoming` refer to.
  MapBuilder(OpBuilder &builder, Location loc, StringRef name, Type type, Operation *op = nullptr,
             Value gradient = {})
      : op(op), gradient(gradient), map(step::MapOp::create(builder, loc, type, name, {})),
        body(ImplicitLocOpBuilder::atBlockEnd(loc, &map.getRegion().emplaceBlock())) {}

  Value element(Value tensor) {
    Value &argument = arguments[tensor];
    if (!argument) {
      map.getInputsMutable().append(tensor);
      argument = map.getBody()->addArgument(step::computeTypeOf(tensor.getType()), body.getLoc());
    }
    return argument;
  }
  Value operand(unsigned index) { return element(op->getOperand(index)); }
  Value incoming() { return element(gradient); }

  /// Braces evaluate `operands` in order, which keeps the IR the same under every C++ compiler.
  template <typename Op>
  Value make(std::initializer_list<Value> operands) {
    return Op::create(body, ValueRange(operands));
  }
  Value compare(Predicate predicate, std::array<Value, 2> sides) {
    return arith::CmpFOp::create(body, predicate, sides[0], sides[1]);
  }
  Value isNan(Value value) { return compare(Predicate::UNO, {value, value}); }
  Value select(std::initializer_list<Value> operands) { return make<arith::SelectOp>(operands); }
  Value constant(float value) {
    return arith::ConstantOp::create(body, body.getF32FloatAttr(value));
  }

  Value finish(Value result) {
    step::YieldOp::create(body, result);
    return map;
  }

  Operation *const op;

private:
  Value gradient;
  step::MapOp map;
  ImplicitLocOpBuilder body;
  DenseMap<Value, Value> arguments;
};

struct Rule {
  StringLiteral name;
  Value (*value)(MapBuilder &);
  /// The gradient of one operand. Null if no gradient flows through the op.
  Value (*gradient)(MapBuilder &, unsigned operand);
};

template <typename Op>
Value binary(MapBuilder &m) {
  return m.make<Op>({m.operand(0), m.operand(1)});
}

Value identity(MapBuilder &m) { return m.operand(0); }
Value passOn(MapBuilder &m, unsigned) { return m.incoming(); }
Value negate(MapBuilder &m, unsigned) { return m.make<arith::NegFOp>({m.incoming()}); }

/// `value` where the operand of a relu is positive or NaN.
Value whereActive(MapBuilder &m, Value value) {
  Value zero = m.constant(0);
  return m.select({m.compare(Predicate::OLE, {m.operand(0), zero}), zero, value});
}

/// `maxnumf` and `minnumf` in terms of the NaN-propagating `Op`, which also fixes the sign of zero.
template <typename Op>
Value skipNan(MapBuilder &m) {
  Value a = m.operand(0), b = m.operand(1);
  return m.select({m.isNan(a), b, m.select({m.isNan(b), a, binary<Op>(m)})});
}

/// As in `torch.maximum`: the loser gets nothing, and a tie splits the gradient.
template <Predicate Loses>
Value splitTies(MapBuilder &m, unsigned index) {
  Value own = m.operand(index), other = m.operand(1 - index);
  Value half = m.make<arith::MulFOp>({m.incoming(), m.constant(0.5F)});
  Value share = m.select({m.compare(Predicate::OEQ, {own, other}), half, m.incoming()});
  return m.select({m.compare(Loses, {own, other}), m.constant(0), share});
}

/// The gradient if `first` says that this operand, one of two, was chosen; else zero.
Value ifChosen(MapBuilder &m, Value first, bool isFirst) {
  Value gradient = m.incoming(), zero = m.constant(0);
  return m.select({first, isFirst ? gradient : zero, isFirst ? zero : gradient});
}

/// As in `torch.fmax`: the first operand takes ties, and everything if the second is NaN.
template <Predicate Wins>
Value firstTakesTies(MapBuilder &m, unsigned index) {
  Value a = m.operand(0), b = m.operand(1);
  return ifChosen(m, m.make<arith::OrIOp>({m.compare(Wins, {a, b}), m.isNan(b)}), index == 0);
}

Value quotientGradient(MapBuilder &m, unsigned index) {
  if (index == 0)
    return m.make<arith::DivFOp>({m.incoming(), m.operand(1)});
  // Dividing twice avoids the overflow of the divisor's square.
  Value slope = m.make<arith::DivFOp>({binary<arith::DivFOp>(m), m.operand(1)});
  return m.make<arith::MulFOp>({negate(m, index), slope});
}

constexpr Rule rules[] = {
    {"f8.relu", [](MapBuilder &m) { return whereActive(m, m.operand(0)); },
     [](MapBuilder &m, unsigned) { return whereActive(m, m.incoming()); }},
    {"arith.addf", binary<arith::AddFOp>, passOn},
    {"arith.subf", binary<arith::SubFOp>,
     [](MapBuilder &m, unsigned index) { return index == 0 ? m.incoming() : negate(m, index); }},
    {"arith.mulf", binary<arith::MulFOp>,
     [](MapBuilder &m, unsigned index) {
       return m.make<arith::MulFOp>({m.incoming(), m.operand(1 - index)});
     }},
    {"arith.divf", binary<arith::DivFOp>, quotientGradient},
    {"arith.negf", [](MapBuilder &m) { return m.make<arith::NegFOp>({m.operand(0)}); }, negate},
    {"arith.maximumf", binary<arith::MaximumFOp>, splitTies<Predicate::OLT>},
    {"arith.minimumf", binary<arith::MinimumFOp>, splitTies<Predicate::OGT>},
    {"arith.maxnumf", skipNan<arith::MaximumFOp>, firstTakesTies<Predicate::OGE>},
    {"arith.minnumf", skipNan<arith::MinimumFOp>, firstTakesTies<Predicate::OLE>},
    {"arith.extf", identity, passOn},
    {"arith.truncf", identity, passOn},
    {"arith.select",
     [](MapBuilder &m) { return m.select({m.operand(0), m.operand(1), m.operand(2)}); },
     [](MapBuilder &m, unsigned index) { return ifChosen(m, m.operand(0), index == 1); }},
    {"arith.cmpf",
     [](MapBuilder &m) {
       return m.compare(cast<arith::CmpFOp>(m.op).getPredicate(), {m.operand(0), m.operand(1)});
     },
     nullptr},
    {"arith.constant",
     [](MapBuilder &m) {
       auto splat = cast<SplatElementsAttr>(cast<arith::ConstantOp>(m.op).getValue());
       return m.constant(splat.getSplatValue<APFloat>().convertToFloat());
     },
     nullptr},
};

const Rule *findRule(Operation *op) {
  const Rule *rule =
      llvm::find_if(rules, [&](const Rule &r) { return r.name == op->getName().getStringRef(); });
  return rule == std::end(rules) ? nullptr : rule;
}

Type withElement(Value tensor, Type element) {
  return cast<RankedTensorType>(tensor.getType()).clone(element);
}

} // namespace

bool isElementwise(Operation *op) { return findRule(op) != nullptr; }

Value buildElementwise(OpBuilder &builder, Operation *op) {
  MapBuilder m(builder, op->getLoc(), op->getName().stripDialect(), op->getResultTypes()[0], op);
  return m.finish(findRule(op)->value(m));
}

Value buildElementwiseGradient(OpBuilder &builder, OpOperand &operand, Value gradient) {
  Operation *op = operand.getOwner();
  Type type = operand.get().getType();
  MapBuilder m(builder, op->getLoc(), (op->getName().stripDialect() + "_grad").str(), type, op,
               gradient);
  Value element = findRule(op)->gradient(m, operand.getOperandNumber());
  Value map = m.finish(element);
  if (!isa<BlockArgument>(element) || gradient.getType() != type)
    return map;
  // Handing on the very same value lets its users share one cast.
  map.getDefiningOp()->erase();
  return gradient;
}

Value buildConvert(OpBuilder &builder, Location loc, Value value, Type element) {
  if (getElementTypeOrSelf(value) == element)
    return value;
  MapBuilder m(builder, loc, "convert", withElement(value, element));
  return m.finish(m.element(value));
}

Value buildCopy(OpBuilder &builder, Location loc, Value value) {
  MapBuilder m(builder, loc, "copy", value.getType());
  return m.finish(m.element(value));
}

Value buildZeros(OpBuilder &builder, Location loc, Type type) {
  MapBuilder m(builder, loc, "zeros", type);
  return m.finish(m.constant(0));
}

Value buildAdd(OpBuilder &builder, Location loc, Value a, Value b) {
  MapBuilder m(builder, loc, "addf",
               a.getType() == b.getType() ? a.getType() : withElement(a, builder.getF32Type()));
  return m.finish(m.make<arith::AddFOp>({m.element(a), m.element(b)}));
}

} // namespace f8c
