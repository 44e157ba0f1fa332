#include "compiler/codegen/cuda/CudaSyntax.h"

#include "compiler/codegen/cuda/device/Geometry.h"
#include "dialects/Kernel/Granules.h"
#include "lib/support/FloatLiteral.h"

#include "mlir/IR/Matchers.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>
#include <cmath>
#include <numeric>

using namespace mlir;

namespace f8c::compiler::cuda {
namespace {

/// Returns the format string for a comparison. C++ has only ordered comparisons, so an unordered
/// one is written as the negation of its opposite.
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

std::string_view patternOf(Operation *op) {
  return TypeSwitch<Operation *, std::string_view>(op)
      .Case([](arith::AddFOp) { return "{} + {}"; })
      .Case([](arith::SubFOp) { return "{} - {}"; })
      .Case([](arith::MulFOp) { return "{} * {}"; })
      .Case([](arith::DivFOp quotient) {
        const bool isReciprocal = quotient.getFastmath() == arith::FastMathFlags::afn &&
                                  matchPattern(quotient.getLhs(), m_OneFloat());
        return isReciprocal ? "reciprocal({1})" : "{} / {}";
      })
      .Case([](arith::NegFOp) { return "-{}"; })
      .Case([](arith::MaximumFOp) { return "maximum({}, {})"; })
      .Case([](arith::MinimumFOp) { return "minimum({}, {})"; })
      .Case([](arith::AndIOp) { return "{} && {}"; })
      .Case([](arith::OrIOp) { return "{} || {}"; })
      .Case([](arith::XOrIOp) { return "{} != {}"; })
      .Case([](math::FmaOp) { return "__fmaf_rn({}, {}, {})"; })
      .Case([](math::CopySignOp) { return "copysignf({}, {})"; })
      .Case([](math::AbsFOp) { return "fabsf({})"; })
      .Case([](math::FloorOp) { return "floorf({})"; })
      .Case([](math::CeilOp) { return "ceilf({})"; })
      .Case([](math::TruncOp) { return "truncf({})"; })
      .Case([](math::RoundEvenOp) { return "rintf({})"; })
      .Case([](math::SqrtOp) { return "sqrtf({})"; })
      .Case([](math::ExpOp exp) {
        return exp.getFastmath() == arith::FastMathFlags::afn ? "fastExp({})" : "expf({})";
      })
      .Case([](math::Exp2Op) { return "exp2f({})"; })
      .Case([](math::LogOp) { return "logf({})"; })
      .Case([](math::Log2Op) { return "log2f({})"; })
      .Case([](math::SinOp) { return "sineOfLarge({}, 0)"; })
      .Case([](math::CosOp) { return "sineOfLarge({}, 1)"; })
      .Case([](arith::SelectOp) { return "choose({}, {}, {})"; })
      .Case([](arith::ExtFOp) { return "widen({})"; })
      .Case([](arith::CmpFOp compare) { return patternOf(compare.getPredicate()); });
}

template <typename Op>
std::string spellQuotient(Op op, std::string_view amax) {
  return fmt::format("scaleFor({}, {}, 0x1p-{}f, {})", amax, spell(op.getLimit().convertToFloat()),
                     op.getMargin(), op.getPowerOfTwo());
}

} // namespace

std::string spellScale(kernel::ScaleOp op, std::string_view amax) {
  return spellQuotient(op, amax);
}

std::string spellScale(kernel::BlockCastOp op, std::string_view amax) {
  return op.getMx() ? fmt::format("mxScaleFor({}, {})", amax, spell(op.getLimit().convertToFloat()))
                    : spellQuotient(op, amax);
}

std::string spellGrid(kernel::StoreScalesOp store) {
  const auto [offset, width] = kernel::windowOf(store);
  if (store.getTiled())
    return fmt::format("MxGrid<{}, {}, {}>", store.getTransposed(), offset, width);
  kernel::BlockCastOp cast = kernel::blockCastBehind(store);
  return fmt::format("Grid<{}, {}, {}, {}, {}, {}, {}>", cast.blockRows(), cast.blockColumns(),
                     store.getInverse(), store.getTransposed(), store.getPadding(), offset, width);
}

std::string_view spellOperator(kernel::RowReduceOp op) {
  return op.getAmax() ? "Amax" : op.getMax() ? "Max" : "Sum";
}

std::string spellShuffle(kernel::LoadOp load) {
  const kernel::Granules granules(load, lanes);
  return fmt::format("loadShuffled<{}, {}, {}, Table<{}>, Table<{}>>", kernel::windowOf(load).width,
                     granules.span, granules.stride, fmt::join(granules.pattern, ", "),
                     fmt::join(granules.offsets, ", "));
}

std::string spell(kernel::ColumnMaskOp mask) {
  const ArrayRef<bool> pattern = mask.getPattern();
  SmallVector<int> bits(std::lcm(pattern.size(), lanes) / lanes);
  for (size_t column = 0; column < bits.size() * lanes; ++column)
    bits[column / lanes] |= pattern[column % pattern.size()] ? 1 << (column % lanes) : 0;
  const bool isUniform =
      llvm::all_of(bits, [](int each) { return each == 0 || each == (1 << lanes) - 1; });
  return fmt::format("columnMask<{}, Table<{:#x}>>(tile)", isUniform, fmt::join(bits, ", "));
}

std::string_view spell(Type type) {
  return TypeSwitch<Type, std::string_view>(type)
      .Case([](Float32Type) { return "F32"; })
      .Case([](IntegerType integer) { return integer.getWidth() == 32 ? "I32" : "I64"; })
      .Case([](Float16Type) { return "F16"; })
      .Case([](BFloat16Type) { return "BF16"; })
      .Case([](Float8E4M3FNType) { return "E4M3"; })
      .Case([](Float8E5M2Type) { return "E5M2"; });
}

std::string spell(float value) {
  return std::isfinite(value)
             ? floatLiteral(value) + "f"
             : fmt::format("__uint_as_float({:#x})", std::bit_cast<uint32_t>(value));
}

std::string spell(arith::ConstantOp constant) {
  if (auto real = dyn_cast<FloatAttr>(constant.getValue()))
    return spell(real.getValue().convertToFloat());
  return cast<BoolAttr>(constant.getValue()).getValue() ? "true" : "false";
}

std::string spell(Operation *op, ArrayRef<std::string> operands) {
  if (isa<arith::TruncFOp>(op))
    return fmt::format("narrow<{}>({})", spell(op->getResultTypes()[0]), operands[0]);
  std::array<std::string_view, 3> padded;
  llvm::copy(operands, padded.begin());
  return fmt::format(fmt::runtime(patternOf(op)), padded[0], padded[1], padded[2]);
}

SmallVector<Value, 2> bf16FactorsOf(Operation *op) {
  Value a, b;
  auto widened = [](Value &value) { return m_Op<arith::ExtFOp>(matchers::m_Any(&value)); };
  if (!matchPattern(op, m_Op<arith::TruncFOp>(m_Op<arith::MulFOp>(widened(a), widened(b)))) ||
      !op->getResult(0).getType().isBF16() || !a.getType().isBF16() || !b.getType().isBF16())
    return {};
  return {a, b};
}

} // namespace f8c::compiler::cuda
