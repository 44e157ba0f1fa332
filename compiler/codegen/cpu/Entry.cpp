#include "compiler/codegen/cpu/Entry.h"

using namespace mlir;

namespace f8c::compiler::cpu {

Block *createFunction(Emitter &emit, ModuleOp into, Operation *symbol) {
  emit.setInsertionPointToEnd(into.getBody());
  Type i64 = emit.getI64Type();
  auto function = func::FuncOp::create(
      emit, symbolOf(symbol), emit.getFunctionType({emit.pointerType(), i64, i64, i64, i64}, {}));
  emit.setInsertionPointToStart(function.addEntryBlock());
  return &function.front();
}

Value slotOf(Emitter &emit, Value arguments, int64_t position) {
  return emit.offset(arguments, emit.constant(position * 8));
}

void lowerBundle(kernel::BundleOp bundle, const SymbolTable &kernels, ModuleOp into) {
  Emitter emit(bundle.getLoc(), 1);
  const Block::BlockArgListType given = createFunction(emit, into, bundle)->getArguments();
  SmallVector<kernel::BundleOp::Part, 1> parts = bundle.resolve(kernels);
  int64_t rowsSlot = 0;
  for (const kernel::BundleOp::Part &part : parts)
    rowsSlot += std::ssize(part.positions);
  for (kernel::BundleOp::Part &part : parts) {
    Value rows = LLVM::LoadOp::create(emit, emit.getI64Type(), slotOf(emit, given[0], rowsSlot++));
    Value refs = emit.allocate(std::ssize(part.positions) * 8);
    const unsigned writes = part.kernel.countWrites();
    Int anyWrite = emit.constant(0);
    for (const auto [own, position] : llvm::enumerate(part.positions)) {
      Value ref = LLVM::LoadOp::create(emit, emit.pointerType(), slotOf(emit, given[0], position));
      LLVM::StoreOp::create(emit, ref, slotOf(emit, refs, static_cast<int64_t>(own)));
      if (own < writes)
        anyWrite = anyWrite | emit.addressOf(ref);
    }
    emit.when(anyWrite.exceeds(0), [&] {
      func::CallOp::create(emit, symbolOf(part.kernel), TypeRange(),
                           {refs, rows, given[2], given[3], given[4]});
    });
  }
  func::ReturnOp::create(emit);
}

} // namespace f8c::compiler::cpu
