#include "dialects/Kernel/Kernel.h"

#include "dialects/Kernel/KernelDialect.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "dialects/Kernel/KernelTypes.cpp.inc"

#define GET_OP_CLASSES
#include "dialects/Kernel/KernelOps.cpp.inc"

using namespace mlir;

namespace f8c::kernel {

void KernelDialect::initialize() {
  addTypes<RefType>();
  addOperations<
#define GET_OP_LIST
#include "dialects/Kernel/KernelOps.cpp.inc"
      >();
}

LogicalResult FuncOp::verifyRegions() {
  for (Type type : getBody()->getArgumentTypes())
    if (!isa<RefType>(type) && !type.isInteger(64))
      return emitOpError() << "expected every argument to be a ref or a size, but got " << type;
  if (getBody()->empty() || !isa<ElementsOp>(getBody()->back()))
    return emitOpError("expected its block to end with 'kernel.elements'");
  return success();
}

ElementsOp FuncOp::getElements() { return cast<ElementsOp>(getBody()->back()); }

bool FuncOp::takesAllRows() {
  return llvm::any_of(getElements().getOps<ColumnSumOp>(),
                      [](ColumnSumOp sum) { return sum.getAll(); });
}

bool FuncOp::transposes() {
  return llvm::any_of(getElements().getOps<StoreOp>(),
                      [](StoreOp store) { return store.getTransposed(); });
}

int64_t FuncOp::blockRows() {
  int64_t rows = 1;
  for (BlockCastOp cast : getElements().getOps<BlockCastOp>())
    rows = std::max(rows, cast.blockRows());
  return rows;
}

unsigned FuncOp::countWrites() {
  return llvm::count_if(getBody()->getArguments(), [](Value ref) { return !isReadOnly(ref); });
}

LogicalResult BlockCastOp::verify() {
  if ((blockColumns() == 0) != (getRowAmax() != nullptr) ||
      (blockRows() == 0) != (getColumnAmaxes() != nullptr))
    return emitOpError(
        "expected an amax to be given for whole rows or columns, and only for those");
  if (!llvm::all_of(getResult().getUsers(), llvm::IsaPred<StoreOp>) ||
      !llvm::all_of(getScale().getUsers(), llvm::IsaPred<StoreScalesOp>))
    return emitOpError("expected only stores to take its results");
  return success();
}

SmallVector<BundleOp::Part, 1> BundleOp::resolve(const SymbolTable &kernels) {
  SmallVector<Part, 1> parts;
  unsigned nextWrite = 0, nextRead = 0;
  for (const auto [name, rows] : llvm::zip(getParts().getAsRange<FlatSymbolRefAttr>(), getRows())) {
    parts.push_back({kernels.lookup<FuncOp>(name.getAttr()), rows, {}});
    nextRead += parts.back().kernel.countWrites();
  }
  for (Part &part : parts)
    for (Value ref : part.kernel.getBody()->getArguments())
      part.positions.push_back(isReadOnly(ref) ? nextRead++ : nextWrite++);
  return parts;
}

Window windowOf(Operation *access) {
  if (auto window = access->getAttrOfType<DenseI64ArrayAttr>("window"))
    return {window[0], window[1]};
  return {0, access->getParentOfType<FuncOp>().getColumnsAttr().getInt()};
}

SmallVector<Shift> shiftsOf(FuncOp kernel) {
  const ArrayRef<int64_t> positions = kernel.getShifted().value_or(ArrayRef<int64_t>());
  const Block::BlockArgListType arguments = kernel.getBody()->getArguments();
  SmallVector<Shift> shifts;
  for (const auto [position, size] : llvm::zip(positions, arguments.take_back(positions.size()))) {
    auto store = dyn_cast<StoreOp>(*arguments[position].user_begin());
    shifts.push_back({arguments[position], size, store && store.getTransposed()});
  }
  return shifts;
}

unsigned positionOf(Value ref) { return cast<BlockArgument>(ref).getArgNumber(); }

BlockCastOp blockCastBehind(Operation *op) {
  return isa<StoreOp, StoreScalesOp>(op) ? op->getOperand(0).getDefiningOp<BlockCastOp>() : nullptr;
}

SmallVector<Operation *> storesOf(BlockCastOp cast) {
  auto stores = llvm::to_vector(cast->getUsers());
  llvm::sort(stores, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  return stores;
}

bool isReadOnly(Value ref) {
  return llvm::all_of(ref.getUsers(), llvm::IsaPred<ReadOp, LoadOp, ReduceRepeatsOp, BlockCastOp>);
}

SmallVector<int64_t> sourcesOf(Value ref) {
  SetVector<Operation *> slice(ref.user_begin(), ref.user_end());
  SmallVector<int64_t> positions;
  for (size_t next = 0; next < slice.size(); ++next)
    for (Value operand : slice[next]->getOperands())
      if (Operation *producer = operand.getDefiningOp())
        slice.insert(producer);
      else if (operand != ref && isa<RefType>(operand.getType()))
        positions.push_back(positionOf(operand));
  llvm::sort(positions);
  positions.erase(llvm::unique(positions), positions.end());
  return positions;
}

} // namespace f8c::kernel
