#include "compiler/codegen/cpu/Memory.h"

using namespace mlir;

namespace f8c::compiler::cpu {
namespace {

/// Stores to a matrix larger than this are non-temporal, since it would be evicted before it is
/// read again.
constexpr int64_t streamingBytes = 8 << 20;
/// The least prefetch distance. It is rounded up to whole rows, and one more row is added.
constexpr int64_t prefetchBytes = 4096;

Type elementOf(Value ref) { return cast<kernel::RefType>(ref.getType()).getElementType(); }
int64_t bytesOf(Value ref) { return elementOf(ref).getIntOrFloatBitWidth() / 8; }

} // namespace

void Memory::acrossRow(const Place &first, const Int &width, function_ref<void(Place)> body) const {
  auto at = [&](const Int &column, int64_t count) {
    body({first.row, first.column + column, first.rowInTile, first.columnInTile + column, count});
  };
  const Int whole = width & -emit.lanes;
  if (columns >= emit.lanes)
    emit.loop(emit.constant(0), whole, emit.lanes,
              [&](const Int &column) { at(column, emit.lanes); });
  if (const int64_t rest = columns % emit.lanes)
    emit.when(width.exceeds(whole), [&] { at(whole, rest); });
}

Int Memory::isOn(Value ref) const { return emit.addressOf(baseOf(ref)).exceeds(0); }

void Memory::whenOn(Value ref, Emitter::Body body) const { emit.when(isOn(ref), body); }

Value Memory::shifted(const kernel::Shift &shift) const {
  const Int bytes = emit.wrap(arguments.lookup(shift.columns)) * bytesOf(shift.ref);
  return emit.offset(baseOf(shift.ref),
                     isOn(shift.ref).select(shift.isTransposed ? bytes * rows : bytes, 0));
}

Value Memory::streams(kernel::StoreOp store) {
  Value &known = streamed[store];
  if (known)
    return known;
  const auto [offset, width] = kernel::windowOf(store);
  const int64_t bytes = bytesOf(store.getRef());
  const Int steps = store.getTransposed() ? rows : emit.constant((offset | width) * bytes);
  const Int isAligned = ((emit.addressOf(arguments.lookup(store.getRef())) | steps) & 63).equals(0);
  return known = (rows * (width * bytes)).exceeds(streamingBytes) & isAligned;
}

Value Memory::addressOf(Operation *op, Value ref, const Int &row, const Int &column) const {
  const auto [offset, width] = kernel::windowOf(op);
  return emit.offset(arguments.lookup(ref), (row * width + column + offset) * bytesOf(ref));
}

Lanes Memory::loadAt(Value address, Value ref, int64_t count) const {
  return decode(emit, emit.wrap(emit.load(address, emit.getIntegerType(bytesOf(ref) * 8), count)),
                elementOf(ref));
}

Int Memory::rowFor(kernel::LoadOp load, Int row) const {
  if (load.getOneRow())
    row = emit.constant(0);
  else if (load.getIndex() || !load.getRepeats().empty())
    row = inLaunch(row);
  if (Value index = load.getIndex()) {
    const auto [divisor, stride, offset] = load.gather();
    Value address = emit.offset(baseOf(index), (row * stride + offset) * 4);
    return emit.wrap(LLVM::LoadOp::create(emit, emit.getI32Type(), address)).resize(64) / divisor;
  }
  for (ValueRange sizes = load.getRepeats(); !sizes.empty(); sizes = sizes.drop_front(2)) {
    const Int run = emit.wrap(arguments.lookup(sizes[0]));
    const Int within = row % run;
    row = row / run / emit.wrap(arguments.lookup(sizes[1])) * run + within;
  }
  return row;
}

Value Memory::addressFor(kernel::LoadOp load, const Int &row, const Int &column) const {
  return addressOf(load, load.getRef(), rowFor(load, row), column);
}

Lanes Memory::load(kernel::LoadOp load, const Place &place) const {
  Value ref = load.getRef();
  if (!load.getOneColumn())
    return loadAt(addressFor(load, place.row, place.column), ref, place.count);
  Value bits = LLVM::LoadOp::create(emit, emit.getIntegerType(bytesOf(ref) * 8),
                                    addressFor(load, place.row, emit.constant(0)));
  if (elementOf(ref).isInteger())
    bits = emit.bitsOf(arith::SIToFPOp::create(emit, load.getType(), bits));
  return decode(emit, emit.wrap(emit.splat(bits)), load.getType());
}

// The hardware prefetcher stops at each page boundary, and at the edge of a tile.
void Memory::prefetch(kernel::LoadOp load, const Place &place, bool isLater) const {
  if (load.getOneRow() || load.getOneColumn() || load.getShuffle())
    return;
  Value ref = load.getRef();
  const int64_t rowBytes = kernel::windowOf(load).width * bytesOf(ref);
  const int64_t ahead = isLater ? llvm::divideCeilSigned(prefetchBytes, rowBytes) + 1 : 0;
  // A gather has to look the later row up in its index, and must not read past that index.
  const Int row = load.getIndex() ? (place.row + ahead).min(rows - 1) : place.row;
  const int64_t skipped = load.getIndex() ? 0 : ahead * rowBytes;
  Value address = addressFor(load, row, place.column);
  for (int64_t at = 0; at < place.count * bytesOf(ref); at += 64)
    LLVM::Prefetch::create(emit, emit.offset(address, emit.constant(skipped + at)), /*rw=*/0,
                           /*hint=*/3, /*cache=*/1);
}

Lanes Memory::loadFirstRow(Operation *op, Value ref, const Place &place) const {
  return loadAt(addressOf(op, ref, emit.constant(0), place.column), ref, place.count);
}

Lanes Memory::fold(kernel::ReduceRepeatsOp fold, const Place &place, Value scratch) const {
  Type f32 = emit.getF32Type();
  const Int run = emit.wrap(arguments.lookup(fold.getRun()));
  const Int copies = emit.wrap(arguments.lookup(fold.getCopies()));
  const auto parts = static_cast<int64_t>(fold.getParts());
  const Int row = inLaunch(place.row), within = row % run, part = row / run;
  const Int first = part / parts * copies * run + within;
  emit.store(emit.constant(0, emit.vectorOf(emit.getI32Type())), scratch, emit.lanes);
  emit.loop(part % parts, copies, parts, [&](const Int &copy) {
    Value address = addressOf(fold, fold.getRef(), copy * run + first, place.column);
    Value addend = loadAt(address, fold.getRef(), place.count).wide;
    emit.store(arith::AddFOp::create(emit, emit.load(scratch, f32, emit.lanes), addend), scratch,
               emit.lanes);
  });
  return round(emit, emit.load(scratch, f32, emit.lanes), f32);
}

void Memory::store(Operation *op, Lanes lanes, const Place &place, bool isGradient) const {
  Value ref = op->getOperand(1), address = addressOf(op, ref, place.row, place.column);
  auto bitsOf = [&](Lanes of) { return unifyNans(emit, emit.wrap(of.stored), elementOf(ref)); };
  auto overwrite = [&] {
    Value bits = bitsOf(lanes);
    auto store = [&] { emit.store(bits, address, place.count); };
    if (Value streams = streamed.lookup(op); streams && place.count == emit.lanes)
      emit.when(streams, [&] { emit.stream(bits, address); }, store);
    else
      store();
  };
  if (!isGradient)
    return overwrite();
  emit.when(((accumulate >> kernel::positionOf(ref)) & 1).equals(0), overwrite, [&] {
    Value sum = arith::AddFOp::create(emit, loadAt(address, ref, place.count).wide, lanes.wide);
    emit.store(bitsOf(round(emit, sum, elementOf(ref))), address, place.count);
  });
}

// A plain load is cheaper than an atomic, and usually shows that no update is needed.
void Memory::raise(Value ref, const Int &index, const Int &bits) const {
  Value address = emit.offset(baseOf(ref), index * 4);
  auto known = LLVM::LoadOp::create(emit, emit.getI32Type(), address, /*alignment=*/4);
  known.setOrdering(LLVM::AtomicOrdering::monotonic);
  emit.when(bits.exceeds(emit.wrap(known)), [&] {
    LLVM::AtomicRMWOp::create(emit, LLVM::AtomicBinOp::max, address, bits,
                              LLVM::AtomicOrdering::monotonic);
  });
}

} // namespace f8c::compiler::cpu
