#include "compiler/quantize/Combine.h"

#include "compiler/support/Maps.h"

using namespace mlir;

namespace f8c::compiler {
namespace {

/// Each choice gets its own clone of the maps before a combine, up to this many maps in all.
constexpr uint64_t maxMapsCloned = 32;

/// Takes the rows of one of the tokens' choices from any number of values.
class Gatherer {
public:
  Gatherer(step::CombineOp combine, uint64_t choice)
      : builder(combine.getLoc(), combine), combine(combine), choice(choice),
        clonesLeft(maxMapsCloned / combine.getCount()) {}

  Value gather(Value value) {
    if (step::rowsOf(value.getType()) != step::rowsOf(combine.getInput().getType()))
      return value; // One row, which is broadcast.
    Type type = step::getMatrix(step::rowsOf(combine.getType()), step::columnsOf(value.getType()),
                                getElementTypeOrSelf(value));
    auto map = value.getDefiningOp<step::MapOp>();
    if (!map || clonesLeft == 0 || !isWorthCloning(map))
      return step::GatherOp::create(builder, type, value, combine.getPlaces(), /*divisor=*/1,
                                    /*stride=*/combine.getCount(), /*offset=*/choice);
    --clonesLeft;
    const SmallVector<Value> inputs =
        llvm::map_to_vector(map.getInputs(), [&](Value input) { return gather(input); });
    auto clone = cast<step::MapOp>(builder.clone(*map));
    clone.getInputsMutable().assign(inputs);
    clone.getResult().setType(cast<RankedTensorType>(type));
    return clone;
  }

private:
  /// A gather cannot read a mask or float8, and needs a copy of a view.
  static bool isWorthCloning(step::MapOp map) {
    bool onlyBroadcasts = true;
    for (Value input : map.getInputs()) {
      const bool isAsLarge = step::haveSameSize(input, map);
      if (!f8::isWide(getElementTypeOrSelf(input)) ||
          (isAsLarge && step::isView(input.getDefiningOp())))
        return false;
      onlyBroadcasts &= !isAsLarge;
    }
    return onlyBroadcasts || map->hasOneUse();
  }

  ImplicitLocOpBuilder builder;
  step::CombineOp combine;
  const uint64_t choice;
  uint64_t clonesLeft;
};

} // namespace

Value expandCombine(step::CombineOp combine) {
  SmallVector<Value> addends;
  for (uint64_t choice = 0; choice < combine.getCount(); ++choice)
    addends.push_back(Gatherer(combine, choice).gather(combine.getInput()));

  OpBuilder builder(combine);
  MapBuilder map(builder, combine.getLoc(), "combine", combine.getType());
  FloatExpr sum = map.element(addends.front());
  for (Value addend : llvm::drop_begin(addends))
    sum = sum + map.element(addend);
  return map.finish(sum);
}

} // namespace f8c::compiler
