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

int64_t FuncOp::segmentSize() {
  int64_t size = 1;
  for (SegmentSumOp sum : getElements().getOps<SegmentSumOp>())
    size = std::max(size, sum.getSizeAttr().getInt());
  return size;
}

unsigned FuncOp::countWrites() {
  return llvm::count_if(getBody()->getArguments(), [](Value ref) { return !isReadOnly(ref); });
}

std::optional<step::Signature> FuncOp::getSignature(SymbolTableCollection &) {
  step::Signature signature;
  for (Value argument : getBody()->getArguments())
    if (auto ref = dyn_cast<RefType>(argument.getType()))
      (isReadOnly(argument) ? signature.reads : signature.writes).push_back(ref.getElementType());
    else
      ++signature.sizes;
  return signature;
}

std::optional<step::Signature> BundleOp::getSignature(SymbolTableCollection &symbols) {
  step::Signature signature;
  for (FlatSymbolRefAttr name : getParts().getAsRange<FlatSymbolRefAttr>()) {
    auto kernel = symbols.lookupNearestSymbolFrom<FuncOp>(*this, name);
    const std::optional<step::Signature> part =
        kernel ? kernel.getSignature(symbols) : std::nullopt;
    if (!part)
      return std::nullopt;
    signature.writes.append(part->writes);
    signature.reads.append(part->reads);
    signature.sizes += part->sizes;
  }
  return signature;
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
  const Attribute inherent = access->getInherentAttr("window").value_or(nullptr);
  if (auto window = cast_if_present<DenseI64ArrayAttr>(inherent))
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

LoadOp::Gather LoadOp::gather() {
  const ArrayRef<int64_t> numbers = getGatherAttr().asArrayRef();
  return {.divisor = numbers[0], .stride = numbers[1], .offset = numbers[2]};
}

ValueRange refsOf(FuncOp kernel) {
  return kernel.getBody()->getArguments().take_while(
      [](Value argument) { return isa<RefType>(argument.getType()); });
}

bool isPlainRef(Type type) { return isa<RefType>(type) && cast<RefType>(type).getPadding() == 1; }

Type loadedTypeOf(Type ref) {
  const Type element = cast<RefType>(ref).getElementType();
  return element.isInteger() ? Float32Type::get(ref.getContext()) : element;
}

Value endsOf(FuncOp kernel) { return kernel.getRagged() ? refsOf(kernel).back() : nullptr; }

GroupStrides stridesOf(Value ref) {
  const DenseI64ArrayAttr all = cast<FuncOp>(ref.getParentBlock()->getParentOp()).getStridesAttr();
  if (!all)
    return {};
  const ArrayRef<int64_t> own = all.asArrayRef().drop_front(size_t{3} * positionOf(ref));
  return {.granule = own[0], .granuleBytes = own[1], .groupBytes = own[2]};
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
  return llvm::all_of(ref.getUsers(), [](Operation *user) { return user->hasTrait<ReadsRef>(); });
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
  // Loads run even if the writes that use them are switched off, so every write needs whatever
  // gives them their addresses.
  auto kernel = cast<FuncOp>(ref.getParentBlock()->getParentOp());
  if (Value ends = endsOf(kernel))
    positions.push_back(positionOf(ends));
  for (LoadOp load : kernel.getElements().getOps<LoadOp>())
    if (Value index = load.getIndex())
      positions.push_back(positionOf(index));
  llvm::sort(positions);
  positions.erase(llvm::unique(positions), positions.end());
  return positions;
}

} // namespace f8c::kernel
