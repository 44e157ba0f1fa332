#include "compiler/fusion/KernelBuilder.h"

#include "compiler/fusion/Describe.h"

using namespace mlir;

namespace f8c::compiler {

KernelBuilder::KernelBuilder(const FusionGroup &group, const TargetTraits &target,
                             SetVector<Value> results, SetVector<Value> updates)
    : uniform(locationOf(group), group.domain().getContext()), each(uniform), target(target),
      columns(step::widthOf(group.domain())) {
  outlined.function =
      kernel::FuncOp::create(uniform, nameOf(group), columns, StringAttr(), DenseI64ArrayAttr());
  uniform.createBlock(&outlined.function->getRegion());
  auto loop = kernel::ElementsOp::create(uniform, Value());
  uniform.setInsertionPoint(loop);
  each.createBlock(&loop.getRegion());

  outlined.results = std::move(results);
  outlined.updates = std::move(updates);
  for (Value value : llvm::concat<const Value>(outlined.results, outlined.updates)) {
    Value ref = addRef(value);
    writeRefs[value] = ref;
  }
}

Value KernelBuilder::addRef(Value value) {
  const Type type = kernel::RefType::get(value.getContext(), getElementTypeOrSelf(value),
                                         paddingOf(value, target));
  Block &body = *outlined.function->getBody();
  // Refs precede sizes.
  return body.insertArgument(body.getNumArguments() - outlined.extents.size(), type,
                             value.getLoc());
}

Value KernelBuilder::readRef(Value value) {
  if (outlined.reads.insert(value))
    readRefs[value] = addRef(value);
  return readRefs.at(value);
}

Value KernelBuilder::addSize(step::ExtentAttr extent) {
  outlined.extents.push_back(extent);
  return outlined.function->getBody()->addArgument(each.getI64Type(), each.getLoc());
}

DenseI64ArrayAttr KernelBuilder::windowIn(Value matrix, int64_t offset) {
  if (offset == 0 && step::widthOf(matrix) == columns)
    return nullptr;
  return each.getDenseI64ArrayAttr({offset, step::widthOf(matrix)});
}

DenseI64ArrayAttr KernelBuilder::windowOf(const FusionRoot &root) {
  return root.piece ? windowIn(root.whole(), root.firstColumn) : nullptr;
}

Value KernelBuilder::widened(Value matrix) {
  Value value = element(matrix);
  Type type = step::computeTypeOf(matrix.getType());
  return value.getType() == type ? value : arith::ExtFOp::create(each, type, value);
}

} // namespace f8c::compiler
