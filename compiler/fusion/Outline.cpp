/// The lowering of each view and each fusible op to the kernel dialect.

#include "compiler/fusion/Outline.h"

#include "compiler/fusion/CastLowering.h"
#include "compiler/fusion/KernelBuilder.h"
#include "dialects/F8/Recipe.h"

using namespace mlir;

namespace f8c::compiler {
namespace {

bool isGradient(Value value) {
  return llvm::any_of(value.getUsers(), llvm::IsaPred<step::YieldOp>);
}

/// Loads the current element of `value`, through the views between it and its storage.
Value lowerLoad(KernelBuilder &builder, Value value, Value domain) {
  // The storage, with the width that the other views see.
  Value storage = value;
  Operation *first = nullptr;
  while (step::isView(storage.getDefiningOp()) && !storage.getDefiningOp<step::ReshapeOp>()) {
    first = storage.getDefiningOp();
    storage = first->getOperand(0);
  }
  const bool movesRows =
      isa_and_present<step::RepeatOp, step::ReduceRepeatsOp, step::GatherOp>(value.getDefiningOp());
  Value ref = movesRows ? builder.wholeRef(storage) : builder.readRef(storage);
  if (auto sum = value.getDefiningOp<step::ReduceRepeatsOp>()) {
    Value run = builder.addSize(sum.getRun());
    return kernel::ReduceRepeatsOp::create(builder.each, ref, run, builder.addSize(sum.getCopies()),
                                           sum.getParts());
  }
  SmallVector<Value> repeats;
  for (auto repeat = value.getDefiningOp<step::RepeatOp>(); repeat;
       repeat = repeat.getInput().getDefiningOp<step::RepeatOp>())
    repeats.append({builder.addSize(repeat.getRun()), builder.addSize(repeat.getCopies())});
  Value index;
  DenseI64ArrayAttr numbers;
  if (auto gather = value.getDefiningOp<step::GatherOp>()) {
    index = builder.wholeRef(gather.getRows());
    numbers = builder.each.getDenseI64ArrayAttr(llvm::to_vector_of<int64_t>(
        std::array{gather.getDivisor(), gather.getStride(), gather.getOffset()}));
  }
  auto slice = dyn_cast_if_present<step::SliceOp>(first);
  auto shuffle = dyn_cast_if_present<step::ShuffleOp>(first);
  return kernel::LoadOp::create(
      builder.each, getElementTypeOrSelf(value), ref, repeats, index, numbers,
      builder.windowIn(storage, slice ? slice.getOffsetAttr().getInt() : 0),
      /*oneRow=*/step::hasOneRow(value) && !step::hasOneRow(domain),
      /*oneColumn=*/step::widthOf(value) < step::widthOf(domain) ||
          isa_and_present<step::ToFloatOp>(first),
      shuffle ? shuffle.getColumnsAttr() : nullptr, shuffle ? shuffle.getStrideAttr() : nullptr);
}

Value inlineMap(KernelBuilder &builder, step::MapOp map) {
  Type type = getElementTypeOrSelf(map.getType());
  Value yielded = map.getBody()->getTerminator()->getOperand(0);
  // A copy needs no widening and rounding.
  if (auto argument = dyn_cast<BlockArgument>(yielded))
    if (Value input = builder.element(map.getInputs()[argument.getArgNumber()]);
        input.getType() == type)
      return input;
  IRMapping mapping;
  for (const auto [argument, input] : llvm::zip(map.getBody()->getArguments(), map.getInputs()))
    mapping.map(argument, builder.widened(input));
  for (Operation &op : map.getBody()->without_terminator())
    (isa<arith::ConstantOp>(op) ? builder.uniform : builder.each).clone(op, mapping);
  Value result = mapping.lookup(yielded);
  return result.getType() == type ? result : arith::TruncFOp::create(builder.each, type, result);
}

/// Computes the current element of a recomputable op's result.
Value lowerRecomputable(KernelBuilder &builder, Operation *op) {
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](step::MapOp map) { return inlineMap(builder, map); })
      .Case([&](step::RowReduceOp reduction) {
        return kernel::RowReduceOp::create(builder.each, builder.widened(reduction.getInput()),
                                           reduction.getAmax(), reduction.getMax());
      })
      .Case([&](step::SegmentSumOp sum) {
        return kernel::SegmentSumOp::create(builder.each, builder.widened(sum.getInput()),
                                            sum.getSize());
      })
      .Case([&](step::IotaOp) { return kernel::IotaOp::create(builder.each); })
      .Case([&](step::ColumnMaskOp mask) {
        return kernel::ColumnMaskOp::create(builder.each, mask.getPattern());
      })
      .Default([](Operation *) -> Value { llvm_unreachable("a recomputable op has no lowering"); });
}

void lowerBlockCast(KernelBuilder &builder, step::BlockCastOp cast, const FusionRoot &root) {
  Type type = getElementTypeOrSelf(cast.getResult());
  Value rowAmax = cast.getRowInput() ? builder.element(cast.getRowInput()) : nullptr;
  Value columnAmaxes = cast.getAmaxes() && !rowAmax ? builder.readRef(cast.getAmaxes()) : nullptr;
  const DenseI64ArrayAttr window = builder.windowOf(root);
  ImplicitLocOpBuilder &each = builder.each;
  auto op = kernel::BlockCastOp::create(
      each, type, each.getF32Type(), builder.element(root.source()), rowAmax, columnAmaxes,
      cast.getBlock(), APFloat(f8::largestFinite(type)), cast.getMargin(), cast.getPowerOfTwo(),
      cast.getMx(), columnAmaxes ? window : nullptr);
  if (Value ref = builder.writeRef(cast.getResult()))
    kernel::StoreOp::create(each, op.getResult(), ref, cast.getTransposed(), /*gradient=*/false,
                            window);
  if (Value ref = builder.writeRef(cast.getUsedScale()))
    kernel::StoreScalesOp::create(each, op.getScale(), ref, /*inverse=*/false,
                                  /*transposed=*/false, /*tiled=*/false, /*padding=*/1, window);
  const step::ScalesAttr layout = cast.getScales();
  if (Value ref = builder.writeRef(cast.getInverse()))
    kernel::StoreScalesOp::create(each, op.getScale(), ref, /*inverse=*/true,
                                  layout.getByDepth() != cast.getTransposed(), layout.getTiled(),
                                  layout.getPadding(), window);
}

/// Writes the root's results, from the elements that its backward slice has defined.
void lowerRoot(KernelBuilder &builder, CastLowering &casts, const FusionRoot &root) {
  Value result = root.op->getResult(0), ref = builder.writeRef(result), source = root.source();
  ImplicitLocOpBuilder &each = builder.each;
  TypeSwitch<Operation *>(root.op)
      .Case([&](step::CastOp cast) { casts.lower(cast, root); })
      .Case([&](step::BlockCastOp cast) { lowerBlockCast(builder, cast, root); })
      .Case([&](step::AmaxOp) { kernel::AmaxOp::create(each, builder.element(source), ref); })
      .Case([&](step::AmaxesOp amaxes) {
        kernel::AmaxesOp::create(each, builder.element(source), ref, amaxes.getOfColumns(),
                                 amaxes.getOfColumns() ? builder.windowOf(root) : nullptr);
      })
      .Case([&](step::ColumnSumOp sum) {
        kernel::ColumnSumOp::create(each, builder.widened(source), ref, /*all=*/!sum.getBand(),
                                    isGradient(result), builder.windowOf(root));
      })
      .Case([&](step::RowReduceOp) {
        kernel::StoreRowOp::create(each, builder.element(result), ref);
      })
      .Case<step::MapOp, step::ConcatOp, step::SegmentSumOp, step::IotaOp>([&](Operation *) {
        kernel::StoreOp::create(each, builder.element(source), ref, /*transposed=*/false,
                                isGradient(result), builder.windowOf(root));
      })
      .Default([](Operation *) { llvm_unreachable("a fusible op has no lowering"); });
}

} // namespace

OutlinedKernel outline(const FusionGroup &group, const TargetTraits &target,
                       DenseSet<Value> &written) {
  SetVector<Value> results, updates;
  for (const FusionRoot &root : group.roots) {
    auto cast = dyn_cast<step::CastOp>(root.op);
    for (Value result : root.op->getResults().take_front(cast ? 1 : root.op->getNumResults()))
      if (!result.use_empty())
        (written.contains(result) ? updates : results).insert(result);
    if (cast)
      CastLowering::listScalarWrites(cast, root, results, updates);
  }
  written.insert_range(results);

  KernelBuilder builder(group, target, std::move(results), std::move(updates));
  const BackwardSlice slice = group.backwardSlice();
  for (Value load : slice.loads)
    builder.define(load, lowerLoad(builder, load, group.domain()));
  for (Operation *op : slice.ops)
    builder.define(op->getResult(0), lowerRecomputable(builder, op));
  CastLowering casts(builder);
  for (const FusionRoot &root : group.roots)
    lowerRoot(builder, casts, root);

  OutlinedKernel outlined = std::move(builder).finish();
  if (Value guard = casts.getGuard())
    outlined.function->getElements().getUnlessMutable().assign(guard);
  return outlined;
}

} // namespace f8c::compiler
