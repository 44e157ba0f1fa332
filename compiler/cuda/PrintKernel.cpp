#include "compiler/cuda/PrintKernel.h"

#include "compiler/Target.h"

#include "mlir/Support/IndentedOstream.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <numeric>

using namespace mlir;

namespace f8c::cuda {
namespace {

/// Inputs that take up to this many registers a row are loaded for all of a thread's rows at once.
/// With more, one row has enough loads in flight, and rows stay a loop: unrolled, they may spill.
constexpr int64_t maxRowRegisters = 16;

std::string_view spell(Type type) {
  return TypeSwitch<Type, std::string_view>(type)
      .Case([](Float32Type) { return "F32"; })
      .Case([](Float16Type) { return "F16"; })
      .Case([](BFloat16Type) { return "BF16"; })
      .Case([](Float8E4M3FNType) { return "E4M3"; })
      .Case([](Float8E5M2Type) { return "E5M2"; });
}

std::string spell(float value) {
  return std::isfinite(value)
             ? fmt::format("{:#}f", value)
             : fmt::format("__uint_as_float({:#x})", std::bit_cast<uint32_t>(value));
}

/// An unordered predicate is the negation of an ordered one, and C++ has only the latter.
std::string_view patternOf(arith::CmpFPredicate predicate) {
  constexpr std::array<std::string_view, 16> patterns = {"{0} < {0}",
                                                         "{0} == {1}",
                                                         "{1} < {0}",
                                                         "{1} <= {0}",
                                                         "{0} < {1}",
                                                         "{0} <= {1}",
                                                         "{0} < {1} || {1} < {0}",
                                                         "{0} == {0} && {1} == {1}",
                                                         "!({0} < {1} || {1} < {0})",
                                                         "!({0} <= {1})",
                                                         "!({0} < {1})",
                                                         "!({1} <= {0})",
                                                         "!({1} < {0})",
                                                         "!({0} == {1})",
                                                         "!({0} == {0} && {1} == {1})",
                                                         "!({0} < {0})"};
  return patterns.at(static_cast<size_t>(predicate));
}

/// The same text serves single values and lanes, through overloads.
std::string_view patternOf(Operation *op) {
  return TypeSwitch<Operation *, std::string_view>(op)
      .Case([](arith::AddFOp) { return "{} + {}"; })
      .Case([](arith::SubFOp) { return "{} - {}"; })
      .Case([](arith::MulFOp) { return "{} * {}"; })
      .Case([](arith::DivFOp) { return "{} / {}"; })
      .Case([](arith::NegFOp) { return "-{}"; })
      .Case([](arith::MaximumFOp) { return "maximum({}, {})"; })
      .Case([](arith::MinimumFOp) { return "minimum({}, {})"; })
      .Case([](arith::AndIOp) { return "{} && {}"; })
      .Case([](arith::OrIOp) { return "{} || {}"; })
      .Case([](arith::SelectOp) { return "choose({}, {}, {})"; })
      .Case([](arith::ExtFOp) { return "widen({})"; })
      .Case([](arith::CmpFOp compare) { return patternOf(compare.getPredicate()); });
}

class KernelPrinter {
public:
  KernelPrinter(kernel::FuncOp kernel, raw_ostream &stream)
      : kernel(kernel), elements(kernel.getElements()), out(stream) {}

  void print() {
    printSignature();
    out.indent();
    for (Operation &op : llvm::drop_end(*kernel.getBody()))
      printOp(&op);
    if (Value exits = elements.getUnless())
      line("if ({})\n  return;", names[exits]);
    for (kernel::AmaxOp amax : elements.getOps<kernel::AmaxOp>())
      line("unsigned {} = 0;", helperFor("amax", amax.getRef()));
    block(fmt::format("for (Tile<{}{}> tile(rows); tile.isValid(); tile.next())",
                      kernel.getColumns(), kernel.takesAllRows() ? ", true" : ""),
          [&] { printTile(); });
    for (kernel::AmaxOp amax : elements.getOps<kernel::AmaxOp>())
      line("publishAmax({}, {});", names[amax.getRef()], helperFor("amax", amax.getRef()));
    out.unindent() << "}\n";
  }

private:
  template <typename... Args>
  void line(fmt::format_string<Args...> text, Args &&...args) {
    out << fmt::format(text, std::forward<Args>(args)...) << "\n";
  }

  void block(std::string_view head, function_ref<void()> body, std::string_view tail = "") {
    line("{} {{", head);
    out.indent();
    body();
    out.unindent();
    line("}}{}", tail);
  }

  static kernel::RefType typeOf(Value ref) { return cast<kernel::RefType>(ref.getType()); }
  static std::string helperFor(std::string_view kind, Value ref) {
    return fmt::format("{}{}", kind, kernel::positionOf(ref));
  }
  static std::string paddingOf(Value ref) {
    return typeOf(ref).getPadding() == 1 ? "" : fmt::format("<{}>", typeOf(ref).getPadding());
  }
  static std::string accumulates(Value ref) {
    return fmt::format("accumulate >> {} & 1", kernel::positionOf(ref));
  }
  /// An f32 is held as floats, and every other type as memory holds it.
  std::string packed(Value value) {
    return value.getType().isF32() ? fmt::format("narrow<F32>({})", lanes(value)) : names[value];
  }
  std::string lanes(Value value) {
    return value.getParentBlock() == kernel.getBody() ? "splat(" + names[value] + ")"
                                                      : names[value];
  }

  /// Without the bound of one block, ptxas saves registers by moving each load down to its use, and
  /// a bound of two makes large kernels spill.
  void printSignature() {
    line("extern \"C\" __global__ __launch_bounds__(blockThreads, 1) void {}(", symbolOf(kernel));
    for (BlockArgument ref : kernel.getBody()->getArguments()) {
      const bool isInput = kernel::isReadOnly(ref);
      names[ref] = helperFor(isInput ? "in" : "out", ref);
      line("    {}{} *__restrict__ {},", isInput ? "const " : "",
           spell(typeOf(ref).getElementType()), names[ref]);
    }
    line("    Index rows, unsigned long long accumulate) {{");
  }

  void printTile() {
    for (kernel::ColumnSumOp sum : elements.getOps<kernel::ColumnSumOp>())
      line("Wide {} = {{}};", helperFor("sums", sum.getRef()));
    if (kernel.takesAllRows())
      block("do", [&] { printRows(); }, " while (tile.moveDown());");
    else
      printRows();
    for (kernel::ColumnSumOp sum : elements.getOps<kernel::ColumnSumOp>())
      line("tile.storeSums({}, {}{});", names[sum.getRef()], helperFor("sums", sum.getRef()),
           sum.getGradient() ? ", " + accumulates(sum.getRef()) : "");
  }

  /// For 16 elements in flight. Rows that are not aligned to a word load in smaller pieces, each of
  /// which takes a register.
  int64_t registersFor(kernel::LoadOp load) {
    const int64_t bytes = load.getType().getWidth() / 8;
    const int64_t stride = llvm::alignTo(kernel.getColumns(), typeOf(load.getRef()).getPadding());
    return 16 * bytes / std::gcd(stride * bytes, 4);
  }

  void printRows() {
    int64_t registers = 0;
    for (kernel::LoadOp load : elements.getOps<kernel::LoadOp>())
      registers += registersFor(load);
    loadsPatches = registers <= maxRowRegisters;
    for (kernel::LoadOp load : elements.getOps<kernel::LoadOp>())
      if (loadsPatches)
        line("const auto {} = tile.loadPatch{}({});", helperFor("patch", load.getRef()),
             paddingOf(load.getRef()), names[load.getRef()]);

    auto turned = llvm::make_filter_range(elements.getOps<kernel::StoreOp>(),
                                          std::mem_fn(&kernel::StoreOp::getTransposed));
    for (kernel::StoreOp store : turned)
      line("Patch<{}> {} = {{}};", spell(store.getValue().getType()),
           helperFor("patch", store.getRef()));
    block(loadsPatches ? "F8C_EACH(r, threadRows)" : "F8C_IN_TURN(r, threadRows)", [&] {
      for (Operation &op : *elements.getBody())
        printOp(&op);
    });
    for (kernel::StoreOp store : turned)
      line("tile.storeTransposed{}({}, {});", paddingOf(store.getRef()), names[store.getRef()],
           helperFor("patch", store.getRef()));
  }

  void printOp(Operation *op) {
    if (op->getNumResults() == 0)
      return printEffect(op);
    if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
      names[constant] = spell(cast<FloatAttr>(constant.getValue()).getValue().convertToFloat());
      return;
    }
    const std::string value = expressionOf(op);
    line("const auto {} = {};", names[op->getResult(0)] = fmt::format("v{}", valueCount++), value);
  }

  void printEffect(Operation *op) {
    // Every such op takes a value and then a ref.
    Value value = op->getOperand(0), ref = op->getOperand(1);
    TypeSwitch<Operation *>(op)
        .Case([&](kernel::WriteOp) { line("writeOnce({}, {});", names[ref], names[value]); })
        .Case([&](kernel::RecordOp) { line("record({}, {}, rows);", names[ref], names[value]); })
        .Case([&](kernel::AmaxOp) {
          line("tile.measure({}, r, {});", helperFor("amax", ref), packed(value));
        })
        .Case([&](kernel::ColumnSumOp) {
          line("tile.add({}, r, {});", helperFor("sums", ref), lanes(value));
        })
        .Case([&](kernel::StoreOp store) {
          if (store.getTransposed())
            line("{}.append({});", helperFor("patch", ref), packed(value));
          else if (store.getGradient())
            line("tile.storeGradient({}, r, {}, {});", names[ref], packed(value), accumulates(ref));
          else
            line("tile.store{}({}, r, {});", paddingOf(ref), names[ref], packed(value));
        });
  }

  std::string expressionOf(Operation *op) {
    std::array<std::string, 3> operands;
    for (auto [name, operand] : llvm::zip(operands, op->getOperands()))
      name =
          op->getParentOp() == kernel || isa<kernel::LoadOp>(op) ? names[operand] : lanes(operand);
    Type type = op->getResultTypes()[0];
    return TypeSwitch<Operation *, std::string>(op)
        .Case([&](kernel::ReadOp) { return fmt::format("toFloat(*{})", operands[0]); })
        .Case([&](kernel::ScaleOp scale) {
          return fmt::format("scaleFor({}, {}, 0x1p-{}f, {})", operands[0],
                             spell(scale.getLimit().convertToFloat()), scale.getMargin(),
                             scale.getPowerOfTwo());
        })
        .Case([&](kernel::LoadOp load) {
          const std::string row = loadsPatches ? helperFor("patch", load.getRef()) + ".rows[r]"
                                               : fmt::format("tile.load{}({}, r)",
                                                             paddingOf(load.getRef()), operands[0]);
          return type.isF32() ? "widen(" + row + ")" : row;
        })
        .Case([&](kernel::CastOp cast) {
          return fmt::format("cast<{}>({}, {})", spell(type), operands[0], names[cast.getScale()]);
        })
        .Case([&](arith::TruncFOp) {
          return fmt::format("narrow<{}>({})", spell(type), operands[0]);
        })
        .Default([&](Operation *) {
          return fmt::format(fmt::runtime(patternOf(op)), operands[0], operands[1], operands[2]);
        });
  }

  kernel::FuncOp kernel;
  kernel::ElementsOp elements;
  raw_indented_ostream out;
  DenseMap<Value, std::string> names;
  unsigned valueCount = 0;
  bool loadsPatches = false;
};

} // namespace

void printKernel(kernel::FuncOp kernel, raw_ostream &stream) {
  KernelPrinter(kernel, stream).print();
}

} // namespace f8c::cuda
