/// The verifiers of the kernel dialect.

#include "dialects/Step/Verify.h"

#include "dialects/F8/F8.h"
#include "dialects/Kernel/Kernel.h"
#include "dialects/Step/Arithmetic.h"
#include "lib/support/Limits.h"

using namespace mlir;

namespace f8c::kernel {
namespace {

bool isStorable(Type type) { return f8::isWide(type) || f8::isFloat8(type); }

LogicalResult verifyArguments(FuncOp kernel) {
  enum class Kind : uint8_t { Write, Read, Size };
  Kind latest = Kind::Write;
  size_t sizes = 0;
  const Block::BlockArgListType arguments = kernel.getBody()->getArguments();
  for (Value argument : arguments) {
    Kind kind = Kind::Size;
    if (isa<RefType>(argument.getType()))
      kind = isReadOnly(argument) ? Kind::Read : Kind::Write;
    else if (argument.getType().isSignlessInteger(64))
      ++sizes;
    else
      return kernel.emitOpError() << "expected every argument to be a ref or a size, but got "
                                  << argument.getType();
    if (kind < std::exchange(latest, kind))
      return kernel.emitOpError(
          "expected the refs that it writes, then those that it reads, then its sizes");
  }

  const ArrayRef<int64_t> shifted = kernel.getShifted().value_or(ArrayRef<int64_t>());
  auto isUsedRef = [&](uint64_t position) {
    return position < arguments.size() - sizes && !arguments[position].use_empty();
  };
  if (shifted.size() > sizes || !llvm::all_of(shifted, isUsedRef))
    return kernel.emitOpError("expected 'shifted' to list refs that it uses, with a size for each");
  return success();
}

LogicalResult verifyGroups(FuncOp kernel) {
  const ValueRange refs = refsOf(kernel);
  const size_t numbers = kernel.getStrides().value_or(ArrayRef<int64_t>()).size();
  if (kernel.getGroups().has_value() != kernel.getStrides().has_value() ||
      (kernel.getGroups() && numbers != 3 * refs.size()) ||
      llvm::any_of(refs, [](Value ref) { return stridesOf(ref).granule < 1; }))
    return kernel.emitOpError(
        "expected three strides for each ref if it has groups, and only then");
  if (kernel.getRagged() && (!kernel.getGroups() || refs.empty() ||
                             !cast<RefType>(refs.back().getType()).getElementType().isInteger()))
    return kernel.emitOpError("expected ragged groups to have their ends in its last ref");
  return success();
}

/// Checks an op of another dialect. Conversions are for elements only, and constants are uniform.
LogicalResult verifyScalarOp(Operation *op) {
  const bool isUniform = isa<FuncOp>(op->getParentOp());
  if (!isUniform && isa<arith::ConstantOp>(op))
    return op->emitOpError("expected to stand outside 'kernel.elements'");
  if (!isUniform && isa<arith::ExtFOp, arith::TruncFOp>(op)) {
    const Type from = op->getOperand(0).getType(), to = op->getResult(0).getType();
    if (to.isF32() ? isStorable(from) : from.isF32() && f8::isWide(to))
      return success();
  }
  return step::verifyArithmetic(op);
}

LogicalResult verifyWindow(Operation *op, int64_t columns) {
  const auto [offset, width] = windowOf(op);
  auto load = dyn_cast<LoadOp>(op);
  if (load && load.getShuffle() && load.getStride())
    return step::verifyShuffle(op, load.getShuffleAttr(), load.getStrideAttr().getInt(), columns,
                               width);
  const int64_t covered = load && load.getOneColumn() ? 1 : columns;
  // Of a store of row scales, only whether the offset is 0 matters.
  if (offset >= 0 && width >= covered && width <= maxColumns &&
      (offset <= width - covered || isa<StoreScalesOp>(op)))
    return success();
  return op->emitOpError() << "expected a window that holds " << covered << " columns, but got "
                           << "offset " << offset << " in a width of " << width;
}

} // namespace

LogicalResult RefType::verify(function_ref<InFlightDiagnostic()> emitError, Type elementType,
                              int64_t padding) {
  if ((isStorable(elementType) || f8::isIndex(elementType)) && padding > 0)
    return success();
  return emitError()
         << "expected elements of bf16, f16, f32, float8, i32 or i64 and a positive padding, "
         << "but got " << elementType << " and " << padding;
}

LogicalResult FuncOp::verifyRegions() {
  const int64_t columns = getColumnsAttr().getInt();
  if (columns < 1 || columns > maxColumns)
    return emitOpError() << "expected from 1 to 2^30 columns, but got " << columns;
  if (failed(verifyArguments(*this)) || failed(verifyGroups(*this)))
    return failure();
  if (getBody()->empty() || !isa<ElementsOp>(getBody()->back()))
    return emitOpError("expected its block to end with 'kernel.elements'");

  Block &elements = *getElements().getBody();
  if (elements.getNumArguments() > 0)
    return getElements().emitOpError("expected a block with no arguments");
  for (Block *block : {getBody(), &elements})
    for (Operation &op : *block) {
      if (&op == &getBody()->back())
        continue;
      const bool isKernelOp = op.getDialect() == (*this)->getDialect() &&
                              !isa<ElementsOp, step::LaunchableOpInterface>(op);
      if (failed(isKernelOp ? verifyWindow(&op, columns) : verifyScalarOp(&op)))
        return failure();
    }
  return success();
}

LogicalResult BundleOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (getParts().empty() || getParts().size() != getRows().size())
    return emitOpError() << "expected at least one part, and the rows of each, but got "
                         << getParts().size() << " parts and " << getRows().size() << " row counts";
  const std::optional<step::Signature> signature = getSignature(symbols);
  if (!signature || signature->sizes > 0)
    return emitOpError("expected each part to be a 'kernel.func' that takes no sizes");
  return success();
}

LogicalResult LoadOp::verify() {
  if ((getIndex() != nullptr) != getGather().has_value() ||
      (getIndex() && (gather().divisor < 1 || gather().stride < 1 || !getRepeats().empty())))
    return emitOpError("expected a gather to have an index, a positive divisor and stride, and no "
                       "repeats");
  const RefType ref = getRef().getType();
  if (getShuffle().has_value() != getStride().has_value() ||
      (getShuffle() && (getOneColumn() || windowOf(*this).offset != 0 || ref.getPadding() != 1 ||
                        !f8::isWide(ref.getElementType()))))
    return emitOpError(
        "expected a shuffle to have a stride, and to read whole rows of wide floats");
  if (ref.getElementType().isInteger() && !getOneColumn())
    return emitOpError("expected to load integers from one column only");
  if (getRepeats().size() % 2 == 0)
    return success();
  return emitOpError() << "expected a run and a number of copies for each repeat, but got "
                       << getRepeats().size() << " sizes";
}

LogicalResult StoreOp::verify() {
  const Type type = getValue().getType();
  if (f8::isFloat8(type) ? !getGradient() : !getTransposed())
    return success();
  return emitOpError() << "expected only float8 to be transposed, and no gradient to be float8, "
                       << "but got " << type;
}

LogicalResult BlockCastOp::verify() {
  if (failed(step::verifyBlock(*this, getBlock())))
    return failure();
  if ((blockColumns() == 0) != (getRowAmax() != nullptr) ||
      (blockRows() == 0) != (getColumnAmaxes() != nullptr))
    return emitOpError(
        "expected an amax to be given for whole rows or columns, and only for those");
  if ((*this)->use_empty() || !llvm::all_of(getResult().getUsers(), llvm::IsaPred<StoreOp>) ||
      !llvm::all_of(getScale().getUsers(), llvm::IsaPred<StoreScalesOp>))
    return emitOpError("expected only stores to take its results, and at least one");
  if (getRowAmax() && !isa_and_present<LoadOp, RowReduceOp>(getRowAmax().getDefiningOp()))
    return emitOpError("expected a row's amax to come from 'kernel.load' or 'kernel.row_reduce'");
  return success();
}

LogicalResult StoreScalesOp::verify() {
  auto cast = getValue().getDefiningOp<BlockCastOp>();
  if (!cast)
    return emitOpError("expected to store the scale of a 'kernel.block_cast'");
  if (getTiled() && cast.getRowAmax())
    return emitOpError("cannot tile the scales of whole rows");
  return success();
}

LogicalResult SegmentSumOp::verify() {
  return step::verifySegments(*this, getSizeAttr().getInt(),
                              (*this)->getParentOfType<FuncOp>().getColumnsAttr().getInt());
}

LogicalResult StoreRowOp::verify() {
  if (getValue().getDefiningOp<RowReduceOp>())
    return success();
  return emitOpError("expected to store the result of a 'kernel.row_reduce'");
}

LogicalResult ColumnSumOp::verify() {
  if (const Type element = getRef().getType().getElementType(); !f8::isWide(element))
    return emitOpError() << "expected a sum of bf16, f16 or f32, but got " << element;
  return success();
}

} // namespace f8c::kernel
