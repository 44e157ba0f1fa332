#include "compiler/fusion/KernelBuilder.h"

#include "compiler/fusion/Describe.h"
#include "dialects/Step/Groups.h"

using namespace mlir;

namespace f8c::compiler {

KernelBuilder::KernelBuilder(const FusionGroup &group, const TargetTraits &target,
                             SetVector<Value> results, SetVector<Value> updates)
    : uniform(locationOf(group), group.domain().getContext()), each(uniform), target(target),
      domain(group.domain()), groups(group.rowGroups().value_or(nullptr)),
      columns(step::widthOf(domain)) {
  outlined.function =
      kernel::FuncOp::create(uniform, nameOf(group), columns, /*sym_visibility=*/nullptr,
                             /*shifted=*/nullptr, /*groups=*/nullptr, /*strides=*/nullptr);
  uniform.createBlock(&outlined.function->getRegion());
  auto loop = kernel::ElementsOp::create(uniform, Value());
  uniform.setInsertionPoint(loop);
  each.createBlock(&loop.getRegion());

  outlined.results = std::move(results);
  outlined.updates = std::move(updates);
  for (Value value : llvm::concat<const Value>(outlined.results, outlined.updates)) {
    Value ref = addRef(value, /*isWhole=*/false);
    writeRefs[value] = ref;
  }
}

Value KernelBuilder::addRef(Value value, bool isWhole) {
  const int64_t padding = paddingOf(value, target);
  std::optional<GroupStrides> own = step::stridesOf(value, padding);
  // The kernel that finishes a sum writes one row of it for each group.
  if (auto sum = value.getDefiningOp<step::ColumnSumOp>(); !own && sum && sum.getInput() == domain)
    own = {.groupBytes = step::packedStridesOf(value).granuleBytes};
  // Any other matrix moves to the group's first row, unless it has one row for all.
  const bool hasRows = !isWhole && step::rowsOf(value.getType()) == step::rowsOf(domain.getType());
  if (!own)
    own = hasRows ? step::packedStridesOf(value) : GroupStrides();
  strides.append({own->granule, own->granuleBytes, own->groupBytes});

  const Type type = kernel::RefType::get(value.getContext(), getElementTypeOrSelf(value), padding);
  Block &body = *outlined.function->getBody();
  // Refs precede sizes.
  return body.insertArgument(body.getNumArguments() - outlined.extents.size(), type,
                             value.getLoc());
}

Value KernelBuilder::readRef(Value value, bool isWhole) {
  Value &ref = readRefs[{step::storageOf(value), step::widthOf(value), isWhole ? 1 : 0}];
  if (!ref) {
    outlined.reads.push_back(step::storageOf(value));
    ref = addRef(value, isWhole);
  }
  return ref;
}

OutlinedKernel KernelBuilder::finish() && {
  if (!groups)
    return std::move(outlined);
  kernel::FuncOp function = *outlined.function;
  if (step::isRagged(groups)) {
    wholeRef(groups);
    function.setRagged(true);
    // Partial sums have a row for each band of a group.
    if (auto partial = domain.getDefiningOp<step::ColumnSumOp>(); partial && partial.getBand())
      function.setRowDivisorAttr(partial.getBandAttr());
  }
  function.setGroups(step::countOf(groups));
  function.setStrides(strides);
  return std::move(outlined);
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
