#include "compiler/codegen/cpu/LowerToVector.h"

#include "compiler/codegen/cpu/BlockCaster.h"
#include "compiler/codegen/cpu/Columns.h"
#include "compiler/codegen/cpu/Elementary.h"
#include "compiler/codegen/cpu/Entry.h"
#include "compiler/codegen/cpu/Memory.h"
#include "compiler/codegen/cpu/Prefetcher.h"
#include "compiler/codegen/cpu/RowReducer.h"
#include "compiler/codegen/cpu/SegmentReducer.h"
#include "compiler/codegen/cpu/Transpose.h"
#include "dialects/Kernel/Sweeps.h"

#include "mlir/IR/Dominance.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Transforms/CSE.h"

using namespace mlir;

namespace f8c::compiler::cpu {
namespace {

/// Whether the f32 value `wide` is exactly representable in `type`, because it only selects among
/// or negates such values, as a relu does.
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

/// Returns the width of a strip: the columns whose transposes, blocks and sums are buffered on the
/// stack at once.
int64_t stripOf(kernel::FuncOp kernel) {
  int64_t bytesPerColumn = 0;
  for (kernel::StoreOp store : kernel.getElements().getOps<kernel::StoreOp>())
    bytesPerColumn += store.getTransposed() ? bandRows : 0;
  for (kernel::BlockCastOp cast : kernel.getElements().getOps<kernel::BlockCastOp>())
    bytesPerColumn += cast.blockRows() > 1
                          ? cast.blockRows() * cast.getValue().getType().getIntOrFloatBitWidth() / 8
                          : 0;
  // Wide strips read fastest, but their buffers should fit the L2 cache, of about 512 KiB.
  const uint64_t bytes = (512 << 10) >> (2 * tilingOf(kernel));
  const uint64_t unit = kernel.has<kernel::BlockCastOp>() || kernel.segmentSize() > 64 ? 128 : 64;
  return static_cast<int64_t>(
      std::clamp(bytes / llvm::PowerOf2Ceil(std::max(bytesPerColumn, bandRows)), unit,
                 llvm::alignTo(kernel.getColumns(), unit)));
}

bool measuresColumns(Operation *op) {
  auto amaxes = dyn_cast<kernel::AmaxesOp>(op);
  return amaxes && amaxes.getOfColumns();
}

class KernelLowering {
public:
  KernelLowering(kernel::FuncOp kernel, ModuleOp into, int64_t lanes)
      : kernel(kernel), elements(kernel.getElements()), columns(kernel.getColumnsAttr().getInt()),
        tile(tileOf(kernel)), strip(stripOf(kernel)), sweeps(kernel::sweepsOf(kernel)),
        block(std::max(kernel.segmentSize(), lanes)), rowUniform(kernel::findRowUniform(kernel)),
        blockUniform(kernel::findSegmentUniform(kernel, block)), emit(kernel.getLoc(), lanes),
        entry(kernel.getGroups() ? createGroupFunction(emit, into, kernel, tile)
                                 : createFunction(emit, into, kernel)),
        rows(argument(1)), worker(argument(3)), workers(argument(4)),
        memory(emit, scalars, columns, rows, argument(2),
               kernel.getGroups() ? std::optional(argument(5)) : std::nullopt),
        prefetcher(memory, sweeps.back(), tile.rows, strip) {}

  void run() {
    for (BlockArgument given : kernel.getBody()->getArguments())
      scalars.map(given,
                  LLVM::LoadOp::create(
                      emit, given.getType().isInteger() ? given.getType() : emit.pointerType(),
                      slotOf(emit, entry->getArgument(0), given.getArgNumber())));
    for (const kernel::Shift &shift : kernel::shiftsOf(kernel))
      scalars.map(shift.ref, memory.shifted(shift));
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

  void allocateFor(Operation *op) {
    if (isa<kernel::AmaxOp, kernel::AmaxesOp>(op)) {
      maxima.try_emplace(op, emit, op->getOperand(0).getType(), measuresColumns(op) ? strip : 1);
    } else if (auto cast = dyn_cast<kernel::BlockCastOp>(op)) {
      casters.try_emplace(op, emit, memory, cast, strip);
    } else if (isa<kernel::ColumnSumOp, kernel::ReduceRepeatsOp>(op)) {
      scratch[op] = emit.allocate((isa<kernel::ReduceRepeatsOp>(op) ? emit.lanes : strip) * 4);
    } else if (auto reduction = dyn_cast<kernel::RowReduceOp>(op)) {
      rowReducers.try_emplace(op, emit, tile.rows, reduction);
    } else if (auto sum = dyn_cast<kernel::SegmentSumOp>(op)) {
      segmentReducers.try_emplace(op, emit, sum.getSizeAttr().getInt(), block);
    } else if (auto mask = dyn_cast<kernel::ColumnMaskOp>(op)) {
      masks.try_emplace(op, emit, mask);
    } else if (auto load = dyn_cast<kernel::LoadOp>(op); load && load.getShuffle()) {
      shuffles.try_emplace(op, emit, memory, load);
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
              memory.raise(record.getRef(), emit.constant(0),
                           emit.bitsOf(scalars.lookup(record.getValue())));
            });
          });
        })
        .Case([&](kernel::CountOp count) {
          once(count.getRef(), [&] { emit.when(rows.exceeds(0), [&] { emitCount(count); }); });
        })
        .Default([&](Operation *) { emit.clone(*op, scalars); });
  }

  void emitCount(kernel::CountOp count) {
    Type i32 = emit.getI32Type();
    auto add = [&](int64_t position, const Int &amount) {
      Value address = emit.offset(memory.baseOf(count.getRef()), emit.constant(position * 4));
      LLVM::StoreOp::create(emit, emit.wrap(LLVM::LoadOp::create(emit, i32, address)) + amount,
                            address);
    };
    add(1, emit.constant(1, i32));
    add(2, emit.wrap(scalars.lookup(count.getHit())).resize(32));
  }

  /// Emits the loop over this worker's tiles, which are consecutive.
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
        const Int zero = emit.constant(0);
        memory.raise(amax.getRef(), zero, maxima.at(amax).largest(zero, emit.lanes));
      });
    // Non-temporal stores are weakly ordered.
    if (memory.mayHaveStreamed())
      LLVM::FenceOp::create(emit, LLVM::AtomicOrdering::seq_cst);
  }

  /// Emits those of `ops` that differ from vector to vector within a block.
  void emitVarying(ArrayRef<Operation *> ops, const Place &place) {
    for (Operation *op : ops)
      if (!rowUniform.contains(op) && !blockUniform.contains(op))
        emitElements(op, place);
  }

  /// Finishes the segment sums of the block at `first`, and emits what is the same all over it.
  void startBlock(const kernel::Sweep &sweep, const Place &first, const Int &width) {
    for (Operation *op : sweep.ops) {
      if (auto sum = dyn_cast<kernel::SegmentSumOp>(op)) {
        memory.acrossRow(first, width, [&](const Place &place) {
          emitVarying(kernel::termsOf(sum), place);
          segmentReducers.at(op).put(lanesOf(sum.getValue()), place.column);
        });
        segmentReducers.at(op).finish();
      }
      if (blockUniform.contains(op))
        emitElements(op, first);
    }
  }

  void emitSweep(const kernel::Sweep &sweep, const Place &first, const Int &width) {
    for (Operation *op : sweep.ops)
      if (rowUniform.contains(op))
        emitElements(op, first);
    for (kernel::RowReduceOp sum : sweep.sums)
      rowReducers.at(sum).start();

    auto emitVector = [&](const Place &place) {
      prefetcher.duringSweep(sweep, place);
      emitVarying(sweep.ops, place);
      for (kernel::RowReduceOp sum : sweep.sums)
        rowReducers.at(sum).add(lanesOf(sum.getValue()), place.column, place.count);
    };
    if (sweep.all<kernel::SegmentSumOp>().empty())
      memory.acrossRow(first, width, emitVector);
    else
      emit.loop(emit.constant(0), width, block, [&](const Int &left) {
        const Place start{first.row, first.column + left, first.rowInTile, left, 1};
        const Int size = (width - left).min(block);
        startBlock(sweep, start, size);
        memory.acrossRow(start, size, emitVector);
      });

    for (kernel::RowReduceOp sum : sweep.sums)
      rowReducers.at(sum).finish(first.rowInTile);
  }

  /// Raises `count` of the op's amaxes in memory, starting at `first`. Each takes the largest of
  /// `each` local maxima, which are then cleared.
  void publish(kernel::AmaxesOp amaxes, const Int &first, const Int &count, int64_t each) {
    memory.whenOn(amaxes.getRef(), [&] {
      emit.loop(emit.constant(0), count, 1, [&](const Int &i) {
        memory.raise(amaxes.getRef(), first + i, maxima.at(amaxes).largest(i, each));
      });
    });
    maxima.at(amaxes).clear();
  }

  void finishRow(const Place &first, const Int &width, const Int &height) {
    for (kernel::AmaxesOp amaxes : elements.getOps<kernel::AmaxesOp>())
      if (!amaxes.getOfColumns())
        publish(amaxes, first.row, emit.constant(1), emit.lanes);
    for (kernel::BlockCastOp cast : elements.getOps<kernel::BlockCastOp>()) {
      Value amax = cast.getRowAmax();
      // In a matrix of one column, the row's amax is an ordinary load and is not row-uniform.
      if (amax && !rowUniform.contains(amax.getDefiningOp()))
        emitElements(amax.getDefiningOp(), first);
      casters.at(cast).finishRow(first, width, height, amax ? lanesOf(amax).wide : nullptr,
                                 [&](auto... arguments) { emitStore(arguments...); });
    }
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
      // All sweeps of a row run back to back, so that the row is still in cache for the next.
      if (sweeps.size() > 1)
        emit.when(left.equals(0), [&] {
          for (const kernel::Sweep &sweep : llvm::drop_end(sweeps))
            emitSweep(sweep, first, emit.constant(columns));
        });
      emitSweep(sweeps.back(), first, width);
      finishRow(first, width, height);
    });

    for (kernel::AmaxesOp amaxes : elements.getOps<kernel::AmaxesOp>())
      if (amaxes.getOfColumns())
        publish(amaxes, left + kernel::windowOf(amaxes).offset, width, 1);
    for (kernel::ColumnSumOp sum : elements.getOps<kernel::ColumnSumOp>())
      memory.whenOn(sum.getRef(), [&] {
        memory.acrossRow({band, left, zero, zero, 1}, width, [&](const Place &place) {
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

  /// Wraps a vector of f32, or a mask.
  Lanes asLanes(Value vector) {
    Type element = getElementTypeOrSelf(vector);
    return element.isF32() ? round(emit, vector, element) : Lanes{vector, vector};
  }

  Lanes lanesOf(Value value) {
    if (Value single = scalars.lookupOrNull(value))
      return asLanes(emit.splat(single));
    return vectors.at(value);
  }

  void emitStore(kernel::StoreOp store, const Lanes &lanes, const Place &place) {
    prefetcher.duringStore(store, place);
    if (store.getTransposed())
      return transposers.at(store).put(lanes.stored, place.rowInTile, place.columnInTile);
    memory.whenOn(store.getRef(), [&] { memory.store(store, lanes, place, store.getGradient()); });
  }

  void emitElements(Operation *op, const Place &place) {
    if (kernel::blockCastBehind(op))
      return;
    auto wide = [&](Value value) { return lanesOf(value).wide; };
    auto define = [&](Lanes lanes) { vectors[op->getResult(0)] = lanes; };
    TypeSwitch<Operation *>(op)
        .Case([&](kernel::LoadOp load) {
          define(load.getShuffle() ? shuffles.at(op).at(place) : memory.load(load, place));
        })
        .Case([&](kernel::IotaOp) { define(asLanes(columnNumbers(emit, place))); })
        .Case([&](kernel::ColumnMaskOp) { define(asLanes(masks.at(op).at(place))); })
        .Case([&](kernel::SegmentSumOp) { define(segmentReducers.at(op).get(place.column)); })
        .Case([&](kernel::ReduceRepeatsOp fold) { define(memory.fold(fold, place, scratch[op])); })
        .Case([&](kernel::RowReduceOp sum) {
          define(round(emit, rowReducers.at(op).get(place.rowInTile), sum.getType()));
        })
        .Case([&](kernel::StoreRowOp store) {
          memory.whenOn(store.getRef(), [&] {
            emit.store(wide(store.getValue()),
                       emit.offset(scalars.lookup(store.getRef()), place.row * 4), 1);
          });
        })
        .Case([&](kernel::StoreOp store) { emitStore(store, lanesOf(store.getValue()), place); })
        .Case(
            [&](kernel::BlockCastOp cast) { casters.at(op).put(lanesOf(cast.getValue()), place); })
        .Case([&](kernel::CastOp cast) {
          define(decode(emit,
                        castToFloat8(emit, wide(cast.getValue()), wide(cast.getScale()),
                                     llvm::cast<FloatType>(cast.getType())),
                        cast.getType()));
        })
        .Case<kernel::AmaxOp, kernel::AmaxesOp>([&](auto amax) {
          maxima.at(op).raise(measuresColumns(op) ? place.columnInTile : emit.constant(0),
                              lanesOf(amax.getValue()), place.count);
        })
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
  /// The columns whose segments are summed at once.
  const int64_t block;
  const DenseSet<Operation *> rowUniform, blockUniform;
  Emitter emit;
  Block *entry;
  const Int rows, worker, workers;

  /// The lowered values: of the kernel's refs and scalars, and of its elementwise ops.
  IRMapping scalars;
  DenseMap<Value, Lanes> vectors;
  Memory memory;
  const Prefetcher prefetcher;
  /// The stack accumulators of each column sum and fold.
  DenseMap<Operation *, Value> scratch;
  std::map<Operation *, RowReducer> rowReducers;
  std::map<Operation *, SegmentReducer> segmentReducers;
  std::map<Operation *, ColumnMask> masks;
  std::map<Operation *, ShuffledLoad> shuffles;
  std::map<Operation *, Maxima> maxima;
  std::map<Operation *, BlockCaster> casters;
  std::map<Operation *, Transposer> transposers;
};

} // namespace

Tile tileOf(kernel::FuncOp kernel) {
  // Low tiles balance better across workers. Only work down the columns needs a whole band.
  const bool needsBand =
      kernel.has<kernel::ColumnSumOp>() || kernel.transposes() || kernel.blockRows() > 1 ||
      llvm::any_of(llvm::make_pointer_range(*kernel.getElements().getBody()), measuresColumns);
  return {needsBand ? bandRows : 16,
          kernel.has<kernel::RowReduceOp>() ? kernel.getColumnsAttr().getInt() : stripOf(kernel)};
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

} // namespace f8c::compiler::cpu
