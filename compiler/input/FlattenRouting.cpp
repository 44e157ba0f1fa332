#include "compiler/input/FlattenRouting.h"

#include "dialects/Step/Step.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace f8c::compiler {
namespace {

class RoutingFlattener {
public:
  void flatten(Operation *op) {
    ImplicitLocOpBuilder builder(op->getLoc(), op);
    TypeSwitch<Operation *>(op)
        .Case([&](f8::RouteOp route) { flattenRoute(builder, route); })
        .Case([&](f8::DispatchOp dispatch) {
          Value input = dispatch.getInput(), order = dispatch.getOrder();
          const int64_t each = step::haveSameSize(input, dispatch) ? 1 : step::widthOf(order);
          op->replaceAllUsesWith(step::GatherOp::create(builder, dispatch.getType(), input,
                                                        routes[order].getSources(), each));
        })
        .Case([&](f8::CombineOp combine) {
          Value order = combine.getOrder();
          op->replaceAllUsesWith(
              step::CombineOp::create(builder, combine.getType(), combine.getInput(),
                                      routes[order].getPlaces(), step::widthOf(order)));
        })
        .Case([&](f8::GroupedLinearOp linear) { checkEnds(builder, linear); });
  }

private:
  void flattenRoute(ImplicitLocOpBuilder &builder, f8::RouteOp route) {
    Value choices = route.getChoices();
    const step::ExtentAttr rows =
        step::multiply(step::rowsOf(choices.getType()), step::widthOf(choices));
    Type column =
        step::getMatrix(rows, step::getStaticExtent(builder.getContext(), 1), builder.getI32Type());
    auto flat = step::RouteOp::create(builder, route.getEnds().getType(), column, column, choices,
                                      route.getAllowNone());
    routes[route.getOrder()] = flat;
    route.getEnds().replaceAllUsesWith(flat.getGroups());
    checked[{flat.getGroups(), rows}] = flat.getGroups();
  }

  void checkEnds(ImplicitLocOpBuilder &builder, f8::GroupedLinearOp linear) {
    const TypedValue<RankedTensorType> ends = linear.getEnds();
    const step::ExtentAttr rows = step::rowsOf(linear.getInput().getType());
    Value &groups = checked[{ends, rows}];
    if (!groups)
      groups = step::CheckEndsOp::create(builder, ends.getType().clone(builder.getI32Type()), ends,
                                         rows);
    linear.getEndsMutable().assign(groups);
  }

  /// The op that stands for each order.
  DenseMap<Value, step::RouteOp> routes;
  /// The groups for each list of ends within a number of rows.
  DenseMap<std::pair<Value, Attribute>, Value> checked;
};

} // namespace

void flattenRouting(Block &body) {
  RoutingFlattener flattener;
  for (Operation &op : body)
    flattener.flatten(&op);
}

} // namespace f8c::compiler
