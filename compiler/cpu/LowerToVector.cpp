#include "compiler/cpu/LowerToVector.h"

#include "compiler/cpu/Elementary.h"
#include "compiler/cpu/Entry.h"
#include "compiler/cpu/Memory.h"
#include "compiler/cpu/RowSum.h"
#include "compiler/cpu/Transpose.h"
#include "dialects/Kernel/Sweeps.h"

#include "mlir/IR/Dominance.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Transforms/CSE.h"

using namespace mlir;

namespace f8c::cpu {
namespace {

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

/// The columns whose transposes and sums collect on the stack at once.
int64_t stripOf(kernel::FuncOp kernel) {
  const auto turned = llvm::count_if(kernel.getElements().getOps<kernel::StoreOp>(),
                                     [](kernel::StoreOp store) { return store.getTransposed(); });
  // Long rows read fastest, but what a tile collects should fit the L2 cache, at about 512 KiB.
  return static_cast<int64_t>(std::min(4096 / llvm::PowerOf2Ceil(std::max<int64_t>(turned, 1)),
                                       llvm::alignTo(kernel.getColumns(), 64)));
}

class KernelLowering {
public:
  KernelLowering(kernel::FuncOp kernel, ModuleOp into, int64_t lanes)
      : kernel(kernel), elements(kernel.getElements()), columns(kernel.getColumnsAttr().getInt()),
        tile(tileOf(kernel)), strip(stripOf(kernel)), sweeps(kernel::sweepsOf(kernel)),
        rowUniform(kernel::findRowUniform(kernel)), emit(kernel.getLoc(), lanes),
        entry(createFunction(emit, into, kernel)), rows(argument(1)), worker(argument(3)),
        workers(argument(4)), memory(emit, scalars, rows, argument(2)) {}

  void run() {
    for (BlockArgument given : kernel.getBody()->getArguments())
      scalars.map(given,
                  LLVM::LoadOp::create(
                      emit, given.getType().isInteger() ? given.getType() : emit.pointerType(),
                      slotOf(emit, entry->getArgument(0), given.getArgNumber())));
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
  Int argument(unsigned index) { return emit.wrap(entry->getArgument(index)); }
  Type storedType(Type type) { return emit.getIntegerType(type.getIntOrFloatBitWidth()); }

  void allocateFor(Operation *op) {
    if (auto amax = dyn_cast<kernel::AmaxOp>(op)) {
      Type type = amax.getValue().getType();
      scratch[op] = emit.allocate(emit.lanes * type.getIntOrFloatBitWidth() / 8);
      emit.store(emit.constant(0, emit.vectorOf(storedType(type))), scratch[op], emit.lanes);
    } else if (isa<kernel::ColumnSumOp, kernel::FoldOp>(op)) {
      scratch[op] = emit.allocate((isa<kernel::FoldOp>(op) ? emit.lanes : strip) * 4);
    } else if (isa<kernel::RowSumOp>(op)) {
      rowSums.try_emplace(op, emit, tile.rows);
    } else if (auto store = dyn_cast<kernel::StoreOp>(op)) {
      memory.streams(store);
      if (store.getTransposed())
        transposers.try_emplace(op, emit, Tile{tile.rows, strip});
    }
  }

  void emitUniform(Operation *op) {
    auto once = [&](Value ref, Emitter::Body body) {
      emit.when(worker.equals(0), [&] { memory.whenOn(ref, body); });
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
      if (tile.columns <= strip)
        emitStrip(band, index % strips * strip);
      else
        emit.loop(emit.constant(0), emit.constant(columns), strip,
                  [&](const Int &left) { emitStrip(band, left); });
    });

    for (kernel::AmaxOp amax : elements.getOps<kernel::AmaxOp>())
      memory.whenOn(amax.getRef(), [&] {
        Type type = amax.getValue().getType();
        const Int largest = emit.wrap(emit.load(scratch[amax], storedType(type), emit.lanes));
        raise(amax.getRef(),
              vector::ReductionOp::create(emit, vector::CombiningKind::MAXSI,
                                          emit.bitsOf(decode(emit, largest, type).wide)));
      });
    // Streamed stores are not ordered like others.
    if (memory.mayHaveStreamed())
      LLVM::FenceOp::create(emit, LLVM::AtomicOrdering::seq_cst);
  }

  /// Calls `body` for each vector of `width` columns, from `first` on.
  void acrossRow(const Place &first, const Int &width, function_ref<void(Place)> body) {
    auto at = [&](const Int &column, int64_t count) {
      body({first.row, first.column + column, first.rowInTile, column, count});
    };
    const Int whole = width & -emit.lanes;
    if (columns >= emit.lanes)
      emit.loop(emit.constant(0), whole, emit.lanes,
                [&](const Int &column) { at(column, emit.lanes); });
    if (const int64_t rest = columns % emit.lanes)
      emit.when(width.exceeds(whole), [&] { at(whole, rest); });
  }

  void emitSweep(const kernel::Sweep &sweep, const Place &first, const Int &width) {
    for (Operation *op : sweep.ops)
      if (rowUniform.contains(op))
        emitElements(op, first);
    for (kernel::RowSumOp sum : sweep.sums)
      rowSums.at(sum).start();
    acrossRow(first, width, [&](const Place &place) {
      for (Operation *op : sweep.ops)
        if (!rowUniform.contains(op))
          emitElements(op, place);
      for (kernel::RowSumOp sum : sweep.sums)
        rowSums.at(sum).add(lanesOf(sum.getValue()), place.column, place.count);
    });
    for (kernel::RowSumOp sum : sweep.sums)
      rowSums.at(sum).finish(first.rowInTile);
  }

  void emitStrip(const Int &band, const Int &left) {
    const Int zero = emit.constant(0), top = band * tile.rows;
    const Int height = kernel.takesAllRows() ? rows : (rows - top).min(tile.rows);
    const Int width = (emit.constant(columns) - left).min(strip);

    for (kernel::ColumnSumOp sum : elements.getOps<kernel::ColumnSumOp>())
      LLVM::MemsetOp::create(emit, scratch[sum], emit.constant(0, emit.getI8Type()),
                             emit.constant(strip * 4), /*isVolatile=*/false);
    emit.loop(zero, height, 1, [&](const Int &row) {
      const Place first{top + row, left, row, zero, 1};
      // A row is still in the nearest cache for its next sweep.
      if (sweeps.size() > 1)
        emit.when(left.equals(0), [&] {
          for (const kernel::Sweep &sweep : llvm::drop_end(sweeps))
            emitSweep(sweep, first, emit.constant(columns));
        });
      emitSweep(sweeps.back(), first, width);
    });

    for (kernel::ColumnSumOp sum : elements.getOps<kernel::ColumnSumOp>())
      memory.whenOn(sum.getRef(), [&] {
        acrossRow({band, left, zero, zero, 1}, width, [&](const Place &place) {
          Value total = emit.load(sumsAt(sum, place), emit.getF32Type(), emit.lanes);
          memory.store(sum, round(emit, total, sum.getRef().getType().getElementType()), place,
                       sum.getGradient());
        });
      });
    for (kernel::StoreOp store : elements.getOps<kernel::StoreOp>())
      if (store.getTransposed())
        memory.whenOn(store.getRef(), [&] {
          const Int corner = (left + kernel::windowOf(store).offset) * rows + top;
          transposers.at(store).flush(emit.offset(scalars.lookup(store.getRef()), corner), rows,
                                      height, width, memory.streams(store));
        });
  }

  Value sumsAt(Operation *sum, const Place &place) {
    return emit.offset(scratch[sum], place.columnInTile * 4);
  }

  /// From a vector of f32 or of a mask.
  Lanes asLanes(Value vector) {
    Type element = getElementTypeOrSelf(vector);
    return element.isF32() ? round(emit, vector, element) : Lanes{vector, vector};
  }

  Lanes lanesOf(Value value) {
    if (Value single = scalars.lookupOrNull(value))
      return asLanes(emit.splat(single));
    return vectors.at(value);
  }

  /// Magnitudes order as their bits do, with NaN on top.
  void emitAmax(kernel::AmaxOp amax, const Place &place) {
    auto type = cast<IntegerType>(storedType(amax.getValue().getType()));
    const Int magnitudes = emit.keep(emit.wrap(lanesOf(amax.getValue()).stored), place.count,
                                     llvm::maxIntN(type.getWidth()));
    emit.store(magnitudes.max(emit.wrap(emit.load(scratch[amax], type, emit.lanes))), scratch[amax],
               emit.lanes);
  }

  void emitElements(Operation *op, const Place &place) {
    auto wide = [&](Value value) { return lanesOf(value).wide; };
    auto define = [&](Lanes lanes) { vectors[op->getResult(0)] = lanes; };
    TypeSwitch<Operation *>(op)
        .Case([&](kernel::LoadOp load) { define(memory.load(load, place)); })
        .Case([&](kernel::FoldOp fold) { define(memory.fold(fold, place, scratch[op])); })
        .Case([&](kernel::RowSumOp sum) {
          define(round(emit, rowSums.at(op).get(place.rowInTile), sum.getType()));
        })
        .Case([&](kernel::StoreRowOp store) {
          memory.whenOn(store.getRef(), [&] {
            emit.store(wide(store.getValue()),
                       emit.offset(scalars.lookup(store.getRef()), place.row * 4), 1);
          });
        })
        .Case([&](kernel::StoreOp store) {
          const Lanes lanes = lanesOf(store.getValue());
          if (store.getTransposed())
            return transposers.at(op).put(lanes.stored, place.rowInTile, place.columnInTile);
          memory.whenOn(store.getRef(),
                        [&] { memory.store(op, lanes, place, store.getGradient()); });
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
          define(asLanes(vectorize(emit, op, llvm::map_to_vector(op->getOperands(), wide))));
        });
  }

  kernel::FuncOp kernel;
  kernel::ElementsOp elements;
  const int64_t columns;
  const Tile tile;
  const int64_t strip;
  const SmallVector<kernel::Sweep> sweeps;
  const DenseSet<Operation *> rowUniform;
  Emitter emit;
  Block *entry;
  const Int rows, worker, workers;

  /// What the kernel's refs and single values, and its elements, have become.
  IRMapping scalars;
  DenseMap<Value, Lanes> vectors;
  Memory memory;
  /// The running values of each amax, column sum and fold.
  DenseMap<Operation *, Value> scratch;
  std::map<Operation *, RowSum> rowSums;
  std::map<Operation *, Transposer> transposers;
};

} // namespace

Tile tileOf(kernel::FuncOp kernel) {
  // Low tiles share out more evenly; only transposes and column sums need a whole band.
  const bool needsBand = kernel.has<kernel::ColumnSumOp>() || kernel.transposes();
  return {needsBand ? bandRows : 16,
          kernel.has<kernel::RowSumOp>() ? kernel.getColumnsAttr().getInt() : stripOf(kernel)};
}

OwningOpRef<ModuleOp> lowerToVector(ModuleOp module, int64_t lanes) {
  MLIRContext *context = module.getContext();
  context->loadDialect<LLVM::LLVMDialect, scf::SCFDialect, vector::VectorDialect>();
  OwningOpRef<ModuleOp> lowered = ModuleOp::create(module.getLoc());
  for (kernel::FuncOp kernel : module.getOps<kernel::FuncOp>())
    KernelLowering(kernel, *lowered, lanes).run();
  const SymbolTable kernels(module);
  for (kernel::BundleOp bundle : module.getOps<kernel::BundleOp>())
    lowerBundle(bundle, kernels, *lowered);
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
