#include "dialects/Step/Verify.h"

#include "dialects/Step/Step.h"

#include "dialects/F8/F8.h"
#include "dialects/Step/Interfaces.h"

using namespace mlir;

namespace f8c::step {
namespace {

/// Every target's tile holds a block of this many rows and columns.
constexpr int64_t maxBlockSide = 128;

/// Rounds up a static extent, so that it compares equal to the size in a type.
ExtentAttr simplify(ExtentAttr extent) {
  if (!extent.getDims().empty())
    return extent;
  return getStaticExtent(extent.getContext(),
                         llvm::divideCeilSigned(extent.getFactor(), extent.getDivisor()));
}

/// Returns the rows and columns of `matrix`, or those of its transpose.
std::pair<ExtentAttr, ExtentAttr> sizeOf(Value matrix, bool transposed) {
  const ExtentAttr rows = rowsOf(matrix.getType()), columns = columnsOf(matrix.getType());
  return transposed ? std::pair{columns, rows} : std::pair{rows, columns};
}

LogicalResult verifyGemmTypes(Operation *op, const GemmOperands &gemm) {
  const Type lhs = getElementTypeOrSelf(gemm.lhs), rhs = getElementTypeOrSelf(gemm.rhs);
  const bool isFloat8 = f8::isFloat8(lhs) && f8::isFloat8(rhs);
  if (!isFloat8 && lhs != rhs)
    return op->emitOpError() << "expected two float8 operands or two of one type, but got " << lhs
                             << " and " << rhs;
  if (const size_t expected = isFloat8 ? 2 : 0; gemm.inverses.size() != expected)
    return op->emitOpError() << "expected " << expected << " inverse scales for operands of " << lhs
                             << ", but got " << gemm.inverses.size();
  const bool hasGrid = llvm::any_of(gemm.inverses.getTypes(),
                                    [](Type type) { return cast<ShapedType>(type).getRank() > 0; });
  if (hasGrid != (gemm.scales != nullptr))
    return op->emitOpError("expected 'scales' if an inverse scale is a grid, and only then");
  return success();
}

LogicalResult verifyBuffers(Operation *op, StringRef verb, ValueRange buffers,
                            ArrayRef<Type> expected) {
  const SmallVector<Type> got =
      llvm::map_to_vector(buffers, [](Value buffer) { return getElementTypeOrSelf(buffer); });
  if (ArrayRef(got) == expected)
    return success();
  return op->emitOpError() << "expected to " << verb << " buffers of (" << expected
                           << ") as its kernel does, but got (" << got << ")";
}

} // namespace

LogicalResult verifySize(Operation *op, StringRef what, Value matrix, ExtentAttr rows,
                         ExtentAttr columns) {
  rows = simplify(rows);
  columns = simplify(columns);
  if (rowsOf(matrix.getType()) == rows && columnsOf(matrix.getType()) == columns)
    return success();
  return op->emitOpError() << "expected " << what << " to be " << rows << " by " << columns
                           << ", but got " << matrix.getType();
}

LogicalResult verifyBlock(Operation *op, ArrayRef<int64_t> block) {
  auto isSide = [](int64_t side) { return llvm::isPowerOf2_64(side) && side <= maxBlockSide; };
  const auto [shorter, longer] = std::minmax(block[0], block[1]);
  if (shorter == 0 ? longer == 1 : shorter > 0 && isSide(shorter) && isSide(longer) && longer > 1)
    return success();
  return op->emitOpError() << "expected a block of [1, 0], [0, 1], or several elements whose sides "
                           << "are powers of two up to " << maxBlockSide << ", but got [" << block
                           << "]";
}

LogicalResult verifyCastSize(Operation *op, Value input, Value cast, bool transposed) {
  const auto [rows, columns] = sizeOf(input, transposed);
  return verifySize(op, "the float8 matrix", cast, rows, columns);
}

LogicalResult verifyShuffle(Operation *op, ArrayRef<int64_t> columns, int64_t stride, int64_t width,
                            int64_t inputWidth) {
  const int64_t period = std::ssize(columns);
  if (period == 0 || width % period != 0 || stride < 0 || stride > inputWidth)
    return op->emitOpError() << "expected a number of columns that divides " << width
                             << ", and a stride from 0 to " << inputWidth;
  const int64_t room = inputWidth - ((width / period - 1) * stride);
  if (llvm::any_of(columns, [&](int64_t column) { return column < 0 || column >= room; }))
    return op->emitOpError() << "expected to read within " << inputWidth << " columns";
  return success();
}

LogicalResult verifySegments(Operation *op, int64_t size, int64_t width) {
  if (isSegmentSize(size) && width % size == 0)
    return success();
  return op->emitOpError() << "expected a size of 16, 32, 64 or 128 that divides " << width
                           << ", but got " << size;
}

LogicalResult verifySpread(Operation *op, ArrayRef<int64_t> block, ScalesAttr layout,
                           bool transposed) {
  if (block[0] >= 0 && block[1] >= 0 && liesInside(layout.getRows(), block[transposed ? 1 : 0]) &&
      liesInside(layout.getDepth(), block[transposed ? 0 : 1]))
    return success();
  return op->emitOpError() << "expected each block of " << layout << " to lie inside a block of ["
                           << block << "]";
}

LogicalResult verifyGemm(Operation *op, const GemmOperands &gemm) {
  const int64_t count = gemm.groups ? widthOf(gemm.groups) : 1;
  const auto [m, k] = sizeOf(gemm.lhs, gemm.transposedLhs);
  const ExtentAttr n =
      gemm.groups ? columnsOf(gemm.result.getType()) : sizeOf(gemm.rhs, gemm.transposedRhs).first;
  // The experts' matrices lie one below the other or, once transposed, side by side.
  auto [rows, columns] = gemm.transposedRhs ? std::pair(k, n) : std::pair(n, k);
  if (!gemm.groupsDepth) {
    ExtentAttr &stacked = rows == rowsOf(gemm.rhs.getType()) ? columns : rows;
    stacked = multiply(stacked, count);
  }
  if (failed(verifyGemmTypes(op, gemm)) ||
      failed(verifySize(op, "the right operand", gemm.rhs, rows, columns)) ||
      failed(
          verifySize(op, "the result", gemm.result, multiply(m, gemm.groupsDepth ? count : 1), n)))
    return failure();
  return gemm.bias
             ? verifySize(op, "the bias", gemm.bias, getStaticExtent(op->getContext(), count), n)
             : success();
}

LogicalResult verifyLaunch(Operation *op, const LaunchOperands &launch,
                           SymbolTableCollection &symbols) {
  auto kernel = symbols.lookupNearestSymbolFrom<LaunchableOpInterface>(op, launch.kernel);
  std::optional<Signature> signature;
  if (kernel && SymbolTable::getSymbolVisibility(kernel) == SymbolTable::Visibility::Public)
    signature = kernel.getSignature(symbols);
  if (!signature)
    return op->emitOpError() << "expected " << launch.kernel << " to be a public kernel or bundle";
  if (const size_t got = launch.extents ? launch.extents.size() : 0; got != signature->sizes)
    return op->emitOpError() << "expected " << signature->sizes
                             << " extents for its kernel's sizes, but got " << got;
  return success(succeeded(verifyBuffers(op, "write", launch.writes, signature->writes)) &&
                 succeeded(verifyBuffers(op, "read", launch.reads, signature->reads)));
}

} // namespace f8c::step
