#include "compiler/cpu/LowerToVector.h"

#include "compiler/cpu/Numerics.h"
#include "compiler/cpu/Transpose.h"
#include "dialects/Step/Step.h"

#include "mlir/IR/Dominance.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Transforms/CSE.h"

using namespace mlir;

namespace f8c::cpu {
namespace {

/// A matrix this large would only push other data out of the caches before it is read again.
constexpr int64_t streamingBytes = 8 << 20;
/// Loads are prefetched from the first row that lies this far ahead.
constexpr int64_t prefetchBytes = 4096;

Type elementOf(Value ref) { return cast<kernel::RefType>(ref.getType()).getElementType(); }
int64_t bytesOf(Type type) { return type.getIntOrFloatBitWidth() / 8; }

/// Whether `wide` only chooses among values that `type` holds, as a relu does.
bool isExactIn(Type type, Value wide, int depth = 3) {
  Operation *op = wide.getDefiningOp();
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return cast<FloatAttr>(constant.getValue()).getValue().isZero();
  if (isa<arith::ExtFOp>(op))
    return op->getOperand(0).getType() == type;
  return depth > 0 && isa<arith::SelectOp, arith::NegFOp>(op) &&
         llvm::all_of(op->getOperands(), [&](Value operand) {
           return !operand.getType().isF32() || isExactIn(type, operand, depth - 1);
         });
}

/// One vector's place: in the matrix, in its tile, and how many of its lanes hold elements.
struct Place {
  Int row, column, rowInTile, columnInTile;
  int64_t count;
};

class KernelLowering {
public:
  KernelLowering(kernel::FuncOp kernel, ModuleOp into, int64_t lanes)
      : kernel(kernel), elements(kernel.getElements()), columns(kernel.getColumnsAttr().getInt()),
        tile(tileOf(kernel)), emit(kernel.getLoc(), lanes), entry(createFunction(into)),
        rows(argument(1)), accumulate(argument(2)), worker(argument(3)), workers(argument(4)) {}

  void run() {
    for (BlockArgument ref : kernel.getBody()->getArguments())
      scalars.map(ref, LLVM::LoadOp::create(emit, emit.pointerType(),
                                            emit.offset(entry->getArgument(0),
                                                        emit.constant(ref.getArgNumber() * 8L))));
    for (Operation &op : *elements.getBody())
      allocateFor(&op);
    for (Operation &op : llvm::drop_end(*kernel.getBody()))
      emitUniform(&op);
    if (Value exits = elements.getUnless())
      emit.when(emit.wrap(scalars.lookup(exits)).equals(0), [&] { emitTiles(); });
    else
      emitTiles();
    func::ReturnOp::create(emit);
  }

private:
  Block *createFunction(ModuleOp into) {
    emit.setInsertionPointToEnd(into.getBody());
    Type i64 = emit.getI64Type();
    auto function = func::FuncOp::create(
        emit, symbolOf(kernel), emit.getFunctionType({emit.pointerType(), i64, i64, i64, i64}, {}));
    emit.setInsertionPointToStart(function.addEntryBlock());
    return &function.front();
  }
  Int argument(unsigned index) { return emit.wrap(entry->getArgument(index)); }
  Type storedType(Type type) { return emit.getIntegerType(type.getIntOrFloatBitWidth()); }

  /// Runs `body` unless the launch has switched off the writes to `ref`.
  void whenOn(Value ref, Emitter::Body body) {
    emit.when(emit.addressOf(scalars.lookup(ref)).exceeds(0), body);
  }

  void allocateFor(Operation *op) {
    if (auto amax = dyn_cast<kernel::AmaxOp>(op)) {
      Type type = amax.getValue().getType();
      scratch[op] = emit.allocate(emit.lanes * bytesOf(type));
      emit.store(emit.constant(0, emit.vectorOf(storedType(type))), scratch[op], emit.lanes);
    } else if (isa<kernel::ColumnSumOp>(op)) {
      scratch[op] = emit.allocate(tile.columns * 4);
    } else if (auto store = dyn_cast<kernel::StoreOp>(op)) {
      const int64_t bytes = bytesOf(store.getValue().getType());
      const Int stride = store.getTransposed() ? rows : emit.constant(columns * bytes);
      const Int isAligned =
          ((emit.addressOf(scalars.lookup(store.getRef())) | stride) & 63).equals(0);
      streams[op] = (rows * (columns * bytes)).exceeds(streamingBytes) & isAligned;
      if (store.getTransposed())
        transposers.try_emplace(op, emit, tile);
    }
  }

  void emitUniform(Operation *op) {
    auto once = [&](Value ref, Emitter::Body body) {
      emit.when(worker.equals(0), [&] { whenOn(ref, body); });
    };
    TypeSwitch<Operation *>(op)
        .Case([&](kernel::ReadOp read) {
          scalars.map(read.getValue(),
                      LLVM::LoadOp::create(emit, read.getType(), scalars.lookup(read.getRef())));
        })
        .Case([&](kernel::ScaleOp scale) {
          scalars.map(scale, computeScale(emit, scale, scalars.lookup(scale.getAmax())));
        })
        .Case([&](kernel::WriteOp write) {
          once(write.getRef(), [&] {
            LLVM::StoreOp::create(emit, scalars.lookup(write.getValue()),
                                  scalars.lookup(write.getRef()));
          });
        })
        .Case([&](kernel::RecordOp record) {
          once(record.getRef(), [&] {
            emit.when(rows.exceeds(0), [&] {
              raise(record.getRef(), emit.bitsOf(scalars.lookup(record.getValue())));
            });
          });
        })
        .Default([&](Operation *) { emit.clone(*op, scalars); });
  }

  void raise(Value ref, Value bits) {
    LLVM::AtomicRMWOp::create(emit, LLVM::AtomicBinOp::max, scalars.lookup(ref), bits,
                              LLVM::AtomicOrdering::monotonic);
  }

  /// Each worker takes a run of consecutive tiles.
  void emitTiles() {
    const int64_t strips = llvm::divideCeilSigned(columns, tile.columns);
    const Int bands =
        kernel.takesAllRows() ? emit.constant(1) : (rows + (tile.rows - 1)) / tile.rows;
    const Int tiles = bands * strips;
    const Int first = tiles * worker / workers, last = tiles * (worker + 1) / workers;
    emit.loop(first, last, 1, [&](const Int &index) {
      const Int band = index / strips;
      emitTile(band, index % strips * tile.columns);
    });

    for (kernel::AmaxOp amax : elements.getOps<kernel::AmaxOp>())
      whenOn(amax.getRef(), [&] {
        Type type = amax.getValue().getType();
        const Int largest = emit.wrap(emit.load(scratch[amax], storedType(type), emit.lanes));
        raise(amax.getRef(),
              vector::ReductionOp::create(emit, vector::CombiningKind::MAXSI,
                                          emit.bitsOf(decode(emit, largest, type).wide)));
      });
    // Streamed stores are not ordered like others.
    if (!streams.empty())
      LLVM::FenceOp::create(emit, LLVM::AtomicOrdering::seq_cst);
  }

  void emitTile(const Int &band, const Int &left) {
    const Int zero = emit.constant(0), top = band * tile.rows;
    const Int height = kernel.takesAllRows() ? rows : (rows - top).min(tile.rows);
    const Int width = (emit.constant(columns) - left).min(tile.columns);
    auto acrossRow = [&](const Int &row, const Int &rowInTile, function_ref<void(Place)> body) {
      const Int whole = width & -emit.lanes;
      if (columns >= emit.lanes)
        emit.loop(zero, whole, emit.lanes,
                  [&](const Int &at) { body({row, left + at, rowInTile, at, emit.lanes}); });
      if (const int64_t rest = columns % emit.lanes)
        emit.when(width.exceeds(whole), [&] { body({row, left + whole, rowInTile, whole, rest}); });
    };

    for (kernel::ColumnSumOp sum : elements.getOps<kernel::ColumnSumOp>())
      LLVM::MemsetOp::create(emit, scratch[sum], emit.constant(0, emit.getI8Type()),
                             emit.constant(tile.columns * 4), /*isVolatile=*/false);
    emit.loop(zero, height, 1, [&](const Int &row) {
      acrossRow(top + row, row, [&](const Place &place) {
        for (Operation &op : *elements.getBody())
          emitElements(&op, place);
      });
    });

    for (kernel::ColumnSumOp sum : elements.getOps<kernel::ColumnSumOp>())
      whenOn(sum.getRef(), [&] {
        acrossRow(band, zero, [&](const Place &place) {
          Value total = emit.load(sumsAt(sum, place), emit.getF32Type(), emit.lanes);
          storeLanes(sum, sum.getRef(), round(emit, total, elementOf(sum.getRef())), place,
                     sum.getGradient());
        });
      });
    for (kernel::StoreOp store : elements.getOps<kernel::StoreOp>())
      if (store.getTransposed())
        whenOn(store.getRef(), [&] {
          transposers.at(store).flush(
              emit.offset(scalars.lookup(store.getRef()), left * rows + top), rows, height, width,
              streams[store]);
        });
  }

  Value addressOf(Value ref, const Place &place) {
    return emit.offset(scalars.lookup(ref),
                       (place.row * columns + place.column) * bytesOf(elementOf(ref)));
  }
  Value sumsAt(Operation *sum, const Place &place) {
    return emit.offset(scratch[sum], place.columnInTile * 4);
  }

  /// The hardware's own prefetch stops at each page, and at the edge of a tile.
  void prefetchBelow(Value ref, const Place &place) {
    const int64_t bytes = bytesOf(elementOf(ref));
    const int64_t ahead = llvm::divideCeilSigned(prefetchBytes, columns * bytes) * columns * bytes;
    for (int64_t at = 0; at < place.count * bytes; at += 64)
      LLVM::Prefetch::create(emit, emit.offset(addressOf(ref, place), emit.constant(ahead + at)),
                             /*rw=*/0, /*hint=*/3, /*cache=*/1);
  }

  Lanes lanesOf(Value value) {
    if (Value single = scalars.lookupOrNull(value))
      return round(emit, emit.splat(single), value.getType());
    return vectors.at(value);
  }

  Lanes loadLanes(Value ref, const Place &place) {
    Type type = elementOf(ref);
    return decode(emit, emit.wrap(emit.load(addressOf(ref, place), storedType(type), place.count)),
                  type);
  }

  void storeLanes(Operation *op, Value ref, Lanes lanes, const Place &place, bool isGradient) {
    Value address = addressOf(ref, place);
    auto bitsOf = [&](Lanes of) { return unifyNans(emit, emit.wrap(of.stored), elementOf(ref)); };
    auto overwrite = [&] {
      Value bits = bitsOf(lanes);
      auto store = [&] { emit.store(bits, address, place.count); };
      if (streams.contains(op) && place.count == emit.lanes)
        emit.when(streams[op], [&] { emit.stream(bits, address); }, store);
      else
        store();
    };
    if (!isGradient)
      return overwrite();
    emit.when(((accumulate >> kernel::positionOf(ref)) & 1).equals(0), overwrite, [&] {
      Value sum = arith::AddFOp::create(emit, loadLanes(ref, place).wide, lanes.wide);
      emit.store(bitsOf(round(emit, sum, elementOf(ref))), address, place.count);
    });
  }

  /// Magnitudes order as their bits do, with NaN on top.
  void emitAmax(kernel::AmaxOp amax, const Place &place) {
    auto type = cast<IntegerType>(storedType(amax.getValue().getType()));
    SmallVector<APInt> mask(emit.lanes, APInt::getZero(type.getWidth()));
    std::fill_n(mask.begin(), place.count, APInt::getSignedMaxValue(type.getWidth()));
    const Int magnitudes = emit.wrap(lanesOf(amax.getValue()).stored) &
                           emit.wrap(arith::ConstantOp::create(
                               emit, DenseElementsAttr::get(emit.vectorOf(type), mask)));
    emit.store(magnitudes.max(emit.wrap(emit.load(scratch[amax], type, emit.lanes))), scratch[amax],
               emit.lanes);
  }

  void emitElements(Operation *op, const Place &place) {
    auto wide = [&](Value value) { return lanesOf(value).wide; };
    auto define = [&](Lanes lanes) { vectors[op->getResult(0)] = lanes; };
    TypeSwitch<Operation *>(op)
        .Case([&](kernel::LoadOp load) {
          prefetchBelow(load.getRef(), place);
          define(loadLanes(load.getRef(), place));
        })
        .Case([&](kernel::StoreOp store) {
          const Lanes lanes = lanesOf(store.getValue());
          if (store.getTransposed())
            return transposers.at(op).put(lanes.stored, place.rowInTile, place.columnInTile);
          whenOn(store.getRef(),
                 [&] { storeLanes(op, store.getRef(), lanes, place, store.getGradient()); });
        })
        .Case([&](kernel::CastOp cast) {
          define(decode(emit,
                        castToFloat8(emit, wide(cast.getValue()), scalars.lookup(cast.getScale()),
                                     llvm::cast<FloatType>(cast.getType())),
                        cast.getType()));
        })
        .Case([&](kernel::AmaxOp amax) { emitAmax(amax, place); })
        .Case([&](kernel::ColumnSumOp sum) {
          Value address = sumsAt(sum, place);
          Value before = emit.load(address, emit.getF32Type(), emit.lanes);
          emit.store(arith::AddFOp::create(emit, before, wide(sum.getValue())), address,
                     emit.lanes);
        })
        .Case([&](arith::ExtFOp extend) {
          define(round(emit, wide(extend.getIn()), extend.getType()));
        })
        .Case([&](arith::TruncFOp truncate) {
          define(round(emit, wide(truncate.getIn()), truncate.getType(),
                       isExactIn(truncate.getType(), truncate.getIn())));
        })
        .Default([&](Operation *) {
          Value result = vectorize(op, llvm::map_to_vector(op->getOperands(), wide));
          define(op->getResultTypes()[0].isF32() ? round(emit, result, emit.getF32Type())
                                                 : Lanes{result, result});
        });
  }

  /// Any `arith` op on f32 or i1 is the same op on vectors.
  Value vectorize(Operation *op, ValueRange operands) {
    Operation *copy = emit.clone(*op);
    copy->setOperands(operands);
    copy->getResult(0).setType(emit.vectorOf(op->getResultTypes()[0]));
    return copy->getResult(0);
  }

  kernel::FuncOp kernel;
  kernel::ElementsOp elements;
  const int64_t columns;
  const Tile tile;
  Emitter emit;
  Block *entry;
  const Int rows, accumulate, worker, workers;

  /// What the kernel's refs and single values, and its elements, have become.
  IRMapping scalars;
  DenseMap<Value, Lanes> vectors;
  /// For each reduction its running values, and for each store whether it bypasses the caches.
  DenseMap<Operation *, Value> scratch, streams;
  std::map<Operation *, Transposer> transposers;
};

} // namespace

Tile tileOf(kernel::FuncOp kernel) {
  kernel::ElementsOp elements = kernel.getElements();
  const auto turned = llvm::count_if(elements.getOps<kernel::StoreOp>(),
                                     [](kernel::StoreOp store) { return store.getTransposed(); });
  // Long rows read fastest, but what a tile collects should fit the L2 cache, at about 512 KiB.
  const auto columns = std::min(4096 / llvm::PowerOf2Ceil(std::max<int64_t>(turned, 1)),
                                llvm::alignTo(kernel.getColumns(), 64));
  // Low tiles share out more evenly; only transposes and sums need a whole band.
  const bool needsBand = turned > 0 || !elements.getOps<kernel::ColumnSumOp>().empty();
  return {needsBand ? step::bandRows : 16, static_cast<int64_t>(columns)};
}

OwningOpRef<ModuleOp> lowerToVector(ModuleOp module, int64_t lanes) {
  MLIRContext *context = module.getContext();
  context->loadDialect<LLVM::LLVMDialect, scf::SCFDialect, vector::VectorDialect>();
  OwningOpRef<ModuleOp> lowered = ModuleOp::create(module.getLoc());
  for (kernel::FuncOp kernel : module.getOps<kernel::FuncOp>())
    KernelLowering(kernel, *lowered, lanes).run();
  IRRewriter rewriter(context);
  lowered->walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (!isa<ModuleOp>(op) && isOpTriviallyDead(op))
      op->erase();
  });
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, *lowered);
  return lowered;
}

} // namespace f8c::cpu
