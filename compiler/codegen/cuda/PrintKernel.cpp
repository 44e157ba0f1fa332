#include "compiler/codegen/cuda/Print.h"
#include "compiler/codegen/cuda/Printer.h"
#include "compiler/codegen/cuda/RowValues.h"
#include "compiler/codegen/cuda/Schedule.h"
#include "compiler/codegen/cuda/device/Geometry.h"
#include "dialects/Kernel/Sweeps.h"

#include "llvm/Support/SaveAndRestore.h"

#include <fmt/ranges.h>

#include <array>

using namespace mlir;

namespace f8c::compiler::cuda {
namespace {

/// Whether a kernel also writes rows of padding, which lie within the matrix's last band.
bool writesPadding(kernel::FuncOp kernel) {
  return kernel.has<kernel::StoreScalesOp>() ||
         llvm::any_of(kernel.getElements().getOps<kernel::StoreOp>(), [](kernel::StoreOp store) {
           return store.getRef().getType().getPadding() > 1;
         });
}

class KernelPrinter : Printer {
public:
  KernelPrinter(kernel::FuncOp kernel, raw_ostream &stream)
      : Printer(stream), kernel(kernel), schedule(scheduleOf(kernel)),
        elements(kernel.getElements()), sweeps(kernel::sweepsOf(kernel)),
        rowUniform(kernel::findRowUniform(kernel)),
        threadUniform(kernel::findSegmentUniform(kernel, f8c::lanes)) {
    for (BlockArgument argument : kernel.getBody()->getArguments())
      names[argument] = nameOf(argument, argument.getArgNumber());
  }

  void printEntry() {
    const std::string symbol = symbolOf(kernel);
    function(beginEntry(symbol, schedule.getMinBlocks(), schedule.getCluster()), symbol,
             kernel.getBody()->getArguments(), "", [&] {
               kernel.getGroups() ? printGroup()
                                  : line("const Worker worker = {};", workerOf(kernel));
               printBody();
             });
  }
  void printPart() {
    function("F8C_DEVICE", partNameOf(kernel), kernel.getBody()->getArguments(), ", Worker worker",
             [&] { printBody(); });
  }

private:
  /// Returns the name of the variable that holds an op's state, such as `sums0`. Each `kind` is
  /// numbered separately.
  std::string helperFor(std::string_view kind, Operation *op) {
    const auto [entry, isNew] = helpers.try_emplace(op);
    if (isNew)
      entry->second = fmt::format("{}{}", kind, helperCounts[kind]++);
    return entry->second;
  }
  static std::string amaxFor(Value ref) { return fmt::format("amax{}", kernel::positionOf(ref)); }
  static std::string accumulates(Value ref) {
    return fmt::format("accumulate >> {} & 1", kernel::positionOf(ref));
  }

  /// Returns the template arguments of an access to `ref`, or nothing if they are the defaults.
  static std::string layoutOf(Operation *access, Value ref) {
    const auto [offset, width] = kernel::windowOf(access);
    const int64_t padding = typeOf(ref).getPadding();
    if (access->hasAttr("window"))
      return fmt::format("<{}, {}, {}>", padding, offset, width);
    return padding == 1 ? "" : fmt::format("<{}>", padding);
  }

  /// Whether all of a thread's lanes have the same value, which is then held as a scalar.
  bool isSingle(Value value) {
    Operation *op = value.getDefiningOp();
    return value.getParentBlock() == kernel.getBody() || rowUniform.contains(op) ||
           threadUniform.contains(op);
  }
  std::string lanes(Value value) {
    return isSingle(value) ? "splat(" + names[value] + ")" : names[value];
  }
  /// Returns an expression for a value as `Packed`. Variables of f32 are `Wide`, and those of
  /// narrower types are `Packed` already.
  std::string packed(Value value) {
    return value.getType().isF32() || isSingle(value)
               ? fmt::format("narrow<{}>({})", spell(value.getType()), lanes(value))
               : names[value];
  }

  /// Whether each block runs exactly one tile, with no test that the tile is valid. A kernel that
  /// takes sizes other than shifts needs that test: it divides by them, and they may be zero when
  /// there are no rows.
  bool isOneTile() {
    return !elements.getUnless() && schedule.getSpan() == Span::Tile &&
           llvm::all_of(kernel.getBody()->getArguments().drop_back(kernel::shiftsOf(kernel).size()),
                        [](Value argument) { return isa<kernel::RefType>(argument.getType()); });
  }

  void printScalars() {
    // Reads come first, so that their latencies overlap.
    for (const bool reads : {true, false})
      for (Operation &op : llvm::drop_end(*kernel.getBody()))
        if (isa<kernel::ReadOp>(op) == reads)
          printOp(&op);
  }

  void printTile() {
    constexpr std::array<std::string_view, 4> spans = {"Tile", "Strip", "Rows", "Band"};
    const uint64_t strips = llvm::divideCeil(kernel.getColumns(), blockShareOf(kernel).columns);
    line("Tile<{}, Span::{}, {}{}> tile(rows, {});", kernel.getColumns(),
         spans.at(static_cast<size_t>(schedule.getSpan())), schedule.getThreadsAcross(),
         schedule.getCluster() > 1 ? fmt::format(", Cluster<{}>", schedule.getCluster()) : "",
         schedule.getGrouped() ? fmt::format("inGroups<{}>(worker)", strips) : "worker");
  }

  /// Prints the code that narrows the rows, the worker and the refs to those of the block's group.
  void printGroup() {
    const Tile share = blockShareOf(kernel);
    Value ends = kernel::endsOf(kernel);
    const bool sharesEvenly = !ends || elements.getUnless() || kernel.takesAllRows();
    line("Worker worker = {};", workerOf(kernel));
    line("const Groups<{}> groups{{{}, rows}};", kernel.getGroupsAttr().getInt(),
         ends ? names[ends] : "nullptr");
    if (sharesEvenly)
      line("const RowGroup group = groups.shareEvenly<{}>(worker);", ends != nullptr);
    else
      line("const RowGroup group = groups.shareByRows<{}, {}>(worker);", share.rows,
           llvm::divideCeil(kernel.getColumns(), share.columns));
    line("rows = {};", kernel.getRowDivisor() == 1
                           ? "group.rows"
                           : fmt::format("(group.rows + {0} - 1) / {0}", kernel.getRowDivisor()));
    SmallVector<std::string> writes;
    for (Value ref : kernel::refsOf(kernel)) {
      if (const auto [granule, granuleBytes, groupBytes] = kernel::stridesOf(ref);
          granuleBytes != 0 || groupBytes != 0)
        line("{0} = groups.move<{1}, {2}, {3}>({0}, group);", names[ref], granule, granuleBytes,
             groupBytes);
      if (!kernel::isReadOnly(ref))
        writes.push_back(names[ref]);
    }
    line("if (worker.index >= worker.count || !({}))\n  return;", fmt::join(writes, " || "));
  }

  void printShifts() {
    for (const auto &[ref, columns, isTransposed] : kernel::shiftsOf(kernel))
      line("if ({0})\n  {0} += {1}{2};", names[ref], names[columns],
           isTransposed ? fmt::format(" * padded<{}>(rows)", typeOf(ref).getPadding()) : "");
  }

  void printBody() {
    printShifts();
    Value exits = elements.getUnless();
    if (!isOneTile())
      printScalars();
    if (exits)
      line("if ({})\n  return;", names[exits]);
    SetVector<Value> amaxes;
    for (kernel::AmaxOp amax : elements.getOps<kernel::AmaxOp>())
      if (amaxes.insert(amax.getRef()))
        line("unsigned {} = 0;", amaxFor(amax.getRef()));
    for (kernel::RowReduceOp sum : elements.getOps<kernel::RowReduceOp>())
      line("__shared__ RowTotals<{}> {};", spellOperator(sum), helperFor("totals", sum));

    printTile();
    auto printSpan = [&] { sweeps.size() > 1 ? printBand() : printLastSweep(); };
    // A loop would cost registers, because addresses are hoisted out of it.
    if (isOneTile())
      printSpan();
    else
      block(exits ? "for (; tile.isValid(); tile.next())" : "if (tile.isValid())", printSpan);
    for (Value ref : amaxes)
      line("publishAmax({}, {});", names[ref], amaxFor(ref));
  }

  /// Prints all sweeps over a span of whole rows. The last sweep runs from right to left, and so
  /// starts on the data that the previous sweep left in cache.
  void printBand() {
    auto printSweeps = [&] {
      for (const kernel::Sweep &sweep : llvm::drop_end(sweeps)) {
        line("startTotals(tile);");
        block("do", [&] { printRows(sweep); }, " while (tile.moveRight());");
        const auto totals = llvm::map_to_vector(
            sweep.sums, [&](kernel::RowReduceOp sum) { return helperFor("totals", sum); });
        line("finishTotals(tile, {});", fmt::join(totals, ", "));
      }
      block("do", [&] { printLastSweep(); }, " while (tile.moveLeft());");
    };
    if (schedule.getSpan() == Span::Band || writesPadding(kernel))
      block("do", printSweeps, " while (tile.moveDown());");
    else
      printSweeps();
  }

  void printLastSweep() {
    for (kernel::ColumnSumOp sum : elements.getOps<kernel::ColumnSumOp>())
      line("Wide {} = {{}};", helperFor("sums", sum));
    if (kernel.takesAllRows())
      block("do", [&] { printRows(sweeps.back()); }, " while (tile.moveDown());");
    else
      printRows(sweeps.back());
    for (kernel::ColumnSumOp sum : elements.getOps<kernel::ColumnSumOp>())
      line("storeSums{}(tile, {}, {}{});", layoutOf(sum, sum.getRef()), names[sum.getRef()],
           helperFor("sums", sum), sum.getGradient() ? ", " + accumulates(sum.getRef()) : "");
  }

  void printRowValues(const RowValues &values) {
    const llvm::SaveAndRestore own(row, std::string_view("tile.ownRow()"));
    for (Operation *op : values.beforeLoop)
      if (auto cast = dyn_cast<kernel::BlockCastOp>(op))
        define(cast.getScale(), spellScale(cast, names[cast.getRowAmax()]));
      else if (auto store = dyn_cast<kernel::StoreScalesOp>(op))
        printOffer(store, "tile.quadColumn()");
      else
        printOp(op);
  }

  void printOffer(kernel::StoreScalesOp store, std::string_view column) {
    line("{}::offer(tile, {}, tile.row({}), {}, {});", spellGrid(store), names[store.getRef()], row,
         column, names[store.getValue()]);
  }

  void printRows(const kernel::Sweep &sweep) {
    isUnrolled = schedule.unrolls(&sweep - sweeps.data());
    for (kernel::LoadOp load : sweep.all<kernel::LoadOp>())
      if (isUnrolled && isPlain(load))
        line("const auto {} = tile.loadPatch{}({}{});", helperFor("patch", load),
             layoutOf(load, load.getRef()), names[load.getRef()], rowMapOf(load));
    // In an unrolled sweep, a load that broadcasts one row is hoisted out of the rows.
    auto isShared = [&](Operation *op) {
      auto load = dyn_cast<kernel::LoadOp>(op);
      return isUnrolled && load && load.getOneRow() && !load.getOneColumn();
    };
    for (Operation *op : llvm::make_filter_range(sweep.ops, isShared))
      define(op->getResult(0), expressionOf(cast<kernel::LoadOp>(op), "0"));
    // Computing a scale also waits for memory, so it comes after the tile's loads are issued.
    if (isOneTile())
      printScalars();
    const RowValues rowValues(sweep, rowUniform);
    printRowValues(rowValues);

    SmallVector<kernel::StoreOp> transposed = sweep.all<kernel::StoreOp>();
    llvm::erase_if(transposed, [](kernel::StoreOp store) {
      return !store.getTransposed() || isDeferred(store);
    });
    SmallVector<kernel::BlockCastOp> held = sweep.all<kernel::BlockCastOp>();
    llvm::erase_if(held, [](kernel::BlockCastOp cast) { return cast.blockRows() == 1; });
    const SmallVector<kernel::AmaxesOp> measured = sweep.all<kernel::AmaxesOp>();

    for (kernel::StoreOp store : transposed)
      line("Patch<{}> {} = {{}};", spell(store.getValue().getType()), helperFor("patch", store));
    for (kernel::BlockCastOp cast : held)
      line("Patch<{}> {} = {{}};", spell(cast.getValue().getType()), helperFor("held", cast));
    for (kernel::AmaxesOp amaxes : measured)
      if (amaxes.getOfColumns())
        line("Packed<{}> {} = {{}};", spell(amaxes.getValue().getType()),
             helperFor("largest", amaxes));
      else
        line("float {} = 0.0f;", helperFor("largest", amaxes));
    block(isUnrolled ? "F8C_EACH(r, threadRows)" : "F8C_IN_TURN(r, threadRows)", [&] {
      for (Value value : rowValues.fetched)
        define(value, fmt::format("tile.ofRow(r, {})", names[value]));
      for (Operation *op : rowValues.inLoop)
        if (!isShared(op) && !isDeferred(op))
          printOp(op);
      for (kernel::RowReduceOp sum : sweep.sums)
        line("{}.add(tile, r, {});", helperFor("totals", sum), lanes(sum.getValue()));
    });
    for (kernel::StoreOp store : transposed)
      line("storeTransposed{}(tile, {}, {});", layoutOf(store, store.getRef()),
           names[store.getRef()], helperFor("patch", store));
    for (kernel::BlockCastOp cast : held)
      printHeldCast(cast);
    for (kernel::AmaxesOp amaxes : measured)
      if (amaxes.getOfColumns())
        line("publishColumnAmaxes<{}>(tile, {}, {});", kernel::windowOf(amaxes).offset,
             names[amaxes.getRef()], helperFor("largest", amaxes));
      else
        line("publishRowAmaxes(tile, {}, {});", names[amaxes.getRef()],
             helperFor("largest", amaxes));
  }

  /// Whether `op` stores a result of a cast whose blocks span rows. Such a cast holds its inputs
  /// until the whole tile is computed, so its stores are printed after the loop over rows.
  static bool isDeferred(Operation *op) {
    kernel::BlockCastOp cast = kernel::blockCastBehind(op);
    return cast && cast.blockRows() != 1;
  }

  void printBlockCast(kernel::BlockCastOp cast) {
    const std::string value = packed(cast.getValue());
    if (cast.blockRows() != 1)
      return line("{}.append({});", helperFor("held", cast), value);
    // A row amax that is a scalar has had its scale printed by `printRowValues`.
    if (Value given = cast.getRowAmax(); !given)
      define(cast.getScale(), spellScale(cast, fmt::format("amaxAlong<{}>(tile, r, {})",
                                                           cast.blockColumns(), value)));
    else if (!isSingle(given))
      define(cast.getScale(), spellScale(cast, names[given] + ".at[0]"));
    define(cast.getResult(),
           fmt::format("narrow<{}>(widen({}) * splat({}))", spell(cast.getResult().getType()),
                       value, names[cast.getScale()]));
  }

  void printHeldCast(kernel::BlockCastOp cast) {
    const SmallVector<Operation *> stores = kernel::storesOf(cast);
    const auto refs =
        llvm::map_to_vector(stores, [&](Operation *store) { return names[store->getOperand(1)]; });
    const std::string held = helperFor("held", cast);
    block(fmt::format("if ({})", fmt::join(refs, " || ")), [&] {
      line("using Scales = ColumnScales<{}>;", cast.blockRows());
      line("const auto rule = [](float amax) {{ return {}; }};", spellScale(cast, "amax"));
      if (Value amaxes = cast.getColumnAmaxes())
        line("Scales::take<{}>(tile, {}, rule);", kernel::windowOf(cast).offset, names[amaxes]);
      else
        line("Scales::measure<{}>(tile, {}, rule);", cast.blockColumns(), held);
      line("const auto patch = Scales::cast<{}>(tile, {});", spell(cast.getResult().getType()),
           held);
      for (const auto [store, to] : llvm::zip(stores, refs))
        if (auto scales = dyn_cast<kernel::StoreScalesOp>(store))
          line("Scales::store<{}>(tile, {});", spellGrid(scales), to);
        else if (llvm::cast<kernel::StoreOp>(store).getTransposed())
          line("storeTransposed{}(tile, {}, patch);", layoutOf(store, store->getOperand(1)), to);
        else
          line("F8C_EACH(r, threadRows)\n  tile.store{}({}, r, patch.rows[r]);",
               layoutOf(store, store->getOperand(1)), to);
    });
  }

  void printOp(Operation *op) {
    if (op->getNumResults() == 0)
      printEffect(op);
    else if (auto constant = dyn_cast<arith::ConstantOp>(op))
      names[constant] = spell(constant);
    else if (auto cast = dyn_cast<kernel::BlockCastOp>(op))
      printBlockCast(cast);
    else
      define(op->getResult(0), expressionOf(op));
  }

  void define(Value value, const std::string &expression) {
    line("const auto {} = {};", names[value] = fmt::format("v{}", valueCount++), expression);
  }

  void printEffect(Operation *op) {
    // Every op without results takes a value and then a ref.
    Value value = op->getOperand(0), ref = op->getOperand(1);
    const std::string to = names[ref];
    TypeSwitch<Operation *>(op)
        .Case([&](kernel::WriteOp) { line("writeOnce({}, {}, worker);", to, names[value]); })
        .Case([&](kernel::RecordOp) { line("record({}, {}, rows, worker);", to, names[value]); })
        .Case(
            [&](kernel::AmaxOp) { line("tile.measure({}, r, {});", amaxFor(ref), packed(value)); })
        .Case([&](kernel::CountOp) { line("countGuess({}, {}, rows, worker);", to, names[value]); })
        .Case([&](kernel::AmaxesOp amaxes) {
          line("measure{}(tile, {}, r, {});", amaxes.getOfColumns() ? "Columns" : "Row",
               helperFor("largest", op), packed(value));
        })
        .Case([&](kernel::StoreScalesOp store) { printOffer(store, "tile.column()"); })
        .Case([&](kernel::ColumnSumOp) {
          line("tile.add({}, r, {});", helperFor("sums", op), lanes(value));
        })
        .Case([&](kernel::StoreRowOp) { line("tile.storeOwnRow({}, {});", to, names[value]); })
        .Case([&](kernel::StoreOp store) {
          if (store.getTransposed())
            line("{}.append({});", helperFor("patch", op), packed(value));
          else if (store.getGradient())
            line("tile.storeGradient{}({}, r, {}, {});", layoutOf(op, ref), to, packed(value),
                 accumulates(ref));
          else
            line("tile.store{}({}, r, {});", layoutOf(op, ref), to, packed(value));
        });
  }

  std::string repeatsOf(ValueRange sizes) {
    std::vector<std::string> repeats;
    for (; !sizes.empty(); sizes = sizes.drop_front(2))
      repeats.push_back(fmt::format("Repeats{{{}, {}}}", names.at(sizes[0]), names.at(sizes[1])));
    return llvm::join(repeats, " >> ");
  }

  /// Returns the argument that maps the kernel's rows to those of a load, if it needs one.
  std::string rowMapOf(kernel::LoadOp load) {
    if (Value index = load.getIndex()) {
      const auto [divisor, stride, offset] = load.gather();
      return fmt::format(", Gather<{}, {}>{{{} + {}, {}, rows}}", divisor,
                         load.getOneRow() ? 0 : stride, names[index], offset,
                         kernel.getGroups() ? "group.first" : "0");
    }
    if (load.getOneRow())
      return ", FirstRow()";
    if (load.getRepeats().empty())
      return "";
    return (kernel.getGroups() ? ", RowsFrom{group.first} >> " : ", ") +
           repeatsOf(load.getRepeats());
  }

  std::string expressionOf(kernel::LoadOp load, std::string_view at) {
    const std::string operands = fmt::format("{}, {}{}", names[load.getRef()], at, rowMapOf(load));
    std::string loaded;
    if (isUnrolled && isPlain(load))
      loaded = helperFor("patch", load) + ".rows[r]";
    else if (load.getShuffle())
      loaded = fmt::format("{}(tile, {})", spellShuffle(load), operands);
    else
      loaded = fmt::format("tile.load{}{}({})", load.getOneColumn() ? "One" : "",
                           layoutOf(load, load.getRef()), operands);
    return load.getType().isF32() && !load.getOneColumn() ? "widen(" + loaded + ")" : loaded;
  }

  std::string expressionOf(Operation *op) {
    if (const auto factors = bf16FactorsOf(op);
        !factors.empty() && !isSingle(factors[0]) && !isSingle(factors[1]))
      return fmt::format("roundedProduct({}, {})", names[factors[0]], names[factors[1]]);
    const std::string first = op->getNumOperands() > 0 ? names.lookup(op->getOperand(0)) : "";
    return TypeSwitch<Operation *, std::string>(op)
        .Case([&](kernel::ReadOp) { return fmt::format("toFloat(*{})", first); })
        .Case([&](kernel::ScaleOp scale) { return spellScale(scale, first); })
        .Case([&](kernel::LoadOp load) { return expressionOf(load, row); })
        .Case([&](kernel::ReduceRepeatsOp fold) {
          return fmt::format("tile.fold<{}>({}, r, {}{})", fold.getParts(), first,
                             repeatsOf(op->getOperands().drop_front()),
                             kernel.getGroups() ? ", group.first" : "");
        })
        .Case([&](kernel::IotaOp) { return "columnNumbers(tile)"; })
        .Case([&](kernel::ColumnMaskOp mask) { return spell(mask); })
        .Case([&](kernel::SegmentSumOp sum) {
          return fmt::format("reduce<Sum, {}>({})", sum.getSize() / f8c::lanes,
                             lanes(sum.getValue()));
        })
        .Case([&](kernel::RowReduceOp) {
          return fmt::format("{}.of(tile, {})", helperFor("totals", op), row);
        })
        .Case([&](kernel::CastOp cast) {
          return fmt::format("cast<{}>({}, {})", spell(cast.getType()), lanes(cast.getValue()),
                             names[cast.getScale()]);
        })
        .Default([&](Operation *) {
          return spell(op, llvm::map_to_vector(op->getOperands(), [&](Value operand) {
                         return isSingle(op->getResult(0)) ? names[operand] : lanes(operand);
                       }));
        });
  }

  kernel::FuncOp kernel;
  const ScheduleAttr schedule;
  kernel::ElementsOp elements;
  const SmallVector<kernel::Sweep> sweeps;
  const DenseSet<Operation *> rowUniform, threadUniform;
  DenseMap<Value, std::string> names;
  DenseMap<Operation *, std::string> helpers;
  llvm::StringMap<unsigned> helperCounts;
  unsigned valueCount = 0;
  bool isUnrolled = false;
  /// The expression for the row of the thread's patch that ops are being printed for.
  std::string_view row = "r";
};

} // namespace

void printEntry(kernel::FuncOp kernel, raw_ostream &stream) {
  KernelPrinter(kernel, stream).printEntry();
}

void printPart(kernel::FuncOp kernel, raw_ostream &stream) {
  KernelPrinter(kernel, stream).printPart();
}

} // namespace f8c::compiler::cuda
