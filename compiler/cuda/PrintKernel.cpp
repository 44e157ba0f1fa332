#include "compiler/cuda/Print.h"
#include "compiler/cuda/Printer.h"
#include "compiler/cuda/Tiling.h"

using namespace mlir;

namespace f8c::cuda {
namespace {

class KernelPrinter : Printer {
public:
  KernelPrinter(kernel::FuncOp kernel, raw_ostream &stream)
      : Printer(stream), kernel(kernel), elements(kernel.getElements()),
        sweeps(kernel::sweepsOf(kernel)), rowUniform(kernel::findRowUniform(kernel)) {
    for (BlockArgument argument : kernel.getBody()->getArguments())
      names[argument] = nameOf(argument, argument.getArgNumber());
  }

  void printEntry() {
    function(entryPrefix(blocksAtOnce(kernel)), symbolOf(kernel), kernel.getBody()->getArguments(),
             "", [&] {
               line("const Worker worker = thisBlock();");
               printBody();
             });
  }
  void printPart() {
    function("F8C_DEVICE", partNameOf(kernel), kernel.getBody()->getArguments(), ", Worker worker",
             [&] { printBody(); });
  }

private:
  /// The variable that serves an op, which is numbered among those of its kind.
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

  /// The template arguments of an access, unless they are the defaults.
  static std::string layoutOf(Operation *access, Value ref) {
    const auto [offset, width] = kernel::windowOf(access);
    const int64_t padding = typeOf(ref).getPadding();
    if (access->hasAttr("window"))
      return fmt::format("<{}, {}, {}>", padding, offset, width);
    return padding == 1 ? "" : fmt::format("<{}>", padding);
  }

  bool isSingle(Value value) {
    return value.getParentBlock() == kernel.getBody() || rowUniform.contains(value.getDefiningOp());
  }
  std::string lanes(Value value) {
    return isSingle(value) ? "splat(" + names[value] + ")" : names[value];
  }
  /// Lanes of f32 are held as floats, and those of every other type as memory holds them.
  std::string packed(Value value) {
    return value.getType().isF32() || isSingle(value)
               ? fmt::format("narrow<{}>({})", spell(value.getType()), lanes(value))
               : names[value];
  }

  void printBody() {
    for (Operation &op : llvm::drop_end(*kernel.getBody()))
      printOp(&op);
    if (Value exits = elements.getUnless())
      line("if ({})\n  return;", names[exits]);
    SetVector<Value> amaxes;
    for (kernel::AmaxOp amax : elements.getOps<kernel::AmaxOp>())
      if (amaxes.insert(amax.getRef()))
        line("unsigned {} = 0;", amaxFor(amax.getRef()));
    for (kernel::RowSumOp sum : elements.getOps<kernel::RowSumOp>())
      line("__shared__ RowSums {};", helperFor("rowSums", sum));

    std::string shape = kernel.takesAllRows() ? ", Span::Strip" : "";
    if (sweeps.size() > 1)
      shape = fmt::format(", Span::Band, {}", threadsAcross(kernel));
    const std::string tile =
        fmt::format("Tile<{}{}> tile(rows, worker); tile.isValid()", kernel.getColumns(), shape);
    // A loop would cost registers, for the addresses that are computed before it.
    block(elements.getUnless() ? "for (" + tile + "; tile.next())" : "if (" + tile + ")",
          [&] { sweeps.size() > 1 ? printBand() : printLastSweep(); });
    for (Value ref : amaxes)
      line("publishAmax({}, {});", names[ref], amaxFor(ref));
  }

  /// The last sweep goes back the way that the others came, and so starts with what is in cache.
  void printBand() {
    auto printSweeps = [&] {
      for (const kernel::Sweep &sweep : llvm::drop_end(sweeps)) {
        line("tile.startSums();");
        block("do", [&] { printRows(sweep); }, " while (tile.moveRight());");
        line("tile.finishSums();");
      }
      block("do", [&] { printLastSweep(); }, " while (tile.moveLeft());");
    };
    block("do", printSweeps, " while (tile.moveDown());");
  }

  void printLastSweep() {
    for (kernel::ColumnSumOp sum : elements.getOps<kernel::ColumnSumOp>())
      line("Wide {} = {{}};", helperFor("sums", sum));
    if (kernel.takesAllRows())
      block("do", [&] { printRows(sweeps.back()); }, " while (tile.moveDown());");
    else
      printRows(sweeps.back());
    for (kernel::ColumnSumOp sum : elements.getOps<kernel::ColumnSumOp>())
      line("tile.storeSums{}({}, {}{});", layoutOf(sum, sum.getRef()), names[sum.getRef()],
           helperFor("sums", sum), sum.getGradient() ? ", " + accumulates(sum.getRef()) : "");
  }

  void printRows(const kernel::Sweep &sweep) {
    hasPatches = loadsPatches(sweep);
    for (kernel::LoadOp load : sweep.all<kernel::LoadOp>()) {
      if (!isPlain(load))
        continue;
      const std::string layout = layoutOf(load, load.getRef()), from = names[load.getRef()];
      if (hasPatches)
        line("const auto {} = tile.loadPatch{}({});", helperFor("patch", load), layout, from);
      else if (!names.contains(load))
        line("tile.prefetch{}({});", layout, from);
    }
    // What all rows share is loaded once, if there are registers to hold it.
    auto isShared = [&](Operation *op) {
      auto load = dyn_cast<kernel::LoadOp>(op);
      return hasPatches && load && load.getOneRow();
    };
    for (Operation *op : llvm::make_filter_range(sweep.ops, isShared))
      define(op, expressionOf(cast<kernel::LoadOp>(op), "0"));

    SmallVector<kernel::StoreOp> turned = sweep.all<kernel::StoreOp>();
    llvm::erase_if(turned, [](kernel::StoreOp store) { return !store.getTransposed(); });
    for (kernel::StoreOp store : turned)
      line("Patch<{}> {} = {{}};", spell(store.getValue().getType()), helperFor("patch", store));
    block(hasPatches ? "F8C_EACH(r, threadRows)" : "F8C_IN_TURN(r, threadRows)", [&] {
      for (Operation *op : sweep.ops)
        if (!isShared(op))
          printOp(op);
      for (kernel::RowSumOp sum : sweep.sums)
        line("tile.add({}, r, {});", helperFor("rowSums", sum), lanes(sum.getValue()));
    });
    for (kernel::StoreOp store : turned)
      line("tile.storeTransposed{}({}, {});", layoutOf(store, store.getRef()),
           names[store.getRef()], helperFor("patch", store));
  }

  void printOp(Operation *op) {
    if (op->getNumResults() == 0)
      printEffect(op);
    else if (auto constant = dyn_cast<arith::ConstantOp>(op))
      names[constant] = spell(constant);
    else
      define(op, expressionOf(op));
  }

  void define(Operation *op, const std::string &expression) {
    line("const auto {} = {};", names[op->getResult(0)] = fmt::format("v{}", valueCount++),
         expression);
  }

  void printEffect(Operation *op) {
    // Every such op takes a value and then a ref.
    Value value = op->getOperand(0), ref = op->getOperand(1);
    const std::string to = names[ref];
    TypeSwitch<Operation *>(op)
        .Case([&](kernel::WriteOp) { line("writeOnce({}, {}, worker);", to, names[value]); })
        .Case([&](kernel::RecordOp) { line("record({}, {}, rows, worker);", to, names[value]); })
        .Case(
            [&](kernel::AmaxOp) { line("tile.measure({}, r, {});", amaxFor(ref), packed(value)); })
        .Case([&](kernel::ColumnSumOp) {
          line("tile.add({}, r, {});", helperFor("sums", op), lanes(value));
        })
        .Case([&](kernel::StoreRowOp) { line("tile.storeOne({}, r, {});", to, names[value]); })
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

  std::string expressionOf(kernel::LoadOp load, std::string_view row) {
    std::string source = load.getOneRow() ? ", FirstRow()" : "";
    if (!load.getOneRow() && !load.getRepeats().empty())
      source = ", " + repeatsOf(load.getRepeats());
    const std::string loaded =
        hasPatches && isPlain(load)
            ? helperFor("patch", load) + ".rows[r]"
            : fmt::format("tile.load{}{}({}, {}{})", load.getOneColumn() ? "One" : "",
                          layoutOf(load, load.getRef()), names[load.getRef()], row, source);
    return load.getType().isF32() && !load.getOneColumn() ? "widen(" + loaded + ")" : loaded;
  }

  std::string expressionOf(Operation *op) {
    const std::string first = names.lookup(op->getOperand(0));
    return TypeSwitch<Operation *, std::string>(op)
        .Case([&](kernel::ReadOp) { return fmt::format("toFloat(*{})", first); })
        .Case([&](kernel::ScaleOp scale) {
          return fmt::format("scaleFor({}, {}, 0x1p-{}f, {})", first,
                             spell(scale.getLimit().convertToFloat()), scale.getMargin(),
                             scale.getPowerOfTwo());
        })
        .Case([&](kernel::LoadOp load) { return expressionOf(load, "r"); })
        .Case([&](kernel::FoldOp fold) {
          return fmt::format("tile.fold<{}>({}, r, {})", fold.getParts(), first,
                             repeatsOf(op->getOperands().drop_front()));
        })
        .Case([&](kernel::RowSumOp) {
          return fmt::format("tile.sumOf({}, r)", helperFor("rowSums", op));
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
  kernel::ElementsOp elements;
  const SmallVector<kernel::Sweep> sweeps;
  const DenseSet<Operation *> rowUniform;
  DenseMap<Value, std::string> names;
  DenseMap<Operation *, std::string> helpers;
  llvm::StringMap<unsigned> helperCounts;
  unsigned valueCount = 0;
  bool hasPatches = false;
};

} // namespace

void printEntry(kernel::FuncOp kernel, raw_ostream &stream) {
  KernelPrinter(kernel, stream).printEntry();
}

void printPart(kernel::FuncOp kernel, raw_ostream &stream) {
  KernelPrinter(kernel, stream).printPart();
}

} // namespace f8c::cuda
