#include "runtime/cpu/Gemm.h"

#include "lib/Fail.h"
#include "lib/Formats.h"
#include "lib/Shape.h"
#include "runtime/cpu/Finish.h"
#include "runtime/cpu/Widen.h"

#include <cfloat>
#include <cmath>

namespace f8c::runtime::cpu {
namespace {

/// Token counts may change at every step, so old plans must go at some point.
constexpr std::size_t maxPlans = 1024;

bool uses(dnnl::cpu_isa isa) {
  const auto needed = static_cast<unsigned>(isa);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
}

bool multipliesBF16() { return uses(dnnl::cpu_isa::avx512_core_bf16); }

/// Scales cost least while operands are widened, and a power of two is exact there too. So a row
/// with such a scale counts as one long block, unless its values could overflow.
GemmShape withRowsAsBlocks(GemmShape shape) {
  auto qualifies = [](const ScaleGrid &grid) {
    return grid.rows == 1 && !grid.hasBlocks() && grid.powersOfTwo;
  };
  if (qualifies(shape.lhsScales) && qualifies(shape.rhsScales))
    shape.lhsScales =
        shape.rhsScales = {.rows = 1, .depth = std::int64_t{1} << 40, .powersOfTwo = true};
  return shape;
}

bool rowsCouldOverflow(const GemmShape &shape, const GemmOperands &operands) {
  auto isHuge = [](const ScaleGrid &grid, const float *inverses, std::int64_t rows) {
    return grid.rows == 1 && !grid.hasBlocks() &&
           std::any_of(inverses, inverses + rows, [](float inverse) { return inverse > 0x1p32F; });
  };
  return isHuge(shape.lhsScales, operands.lhsInverse, shape.m) ||
         isHuge(shape.rhsScales, operands.rhsInverse, shape.n);
}

/// The product of two inverse scales may not fit an f32, so it is applied in two even parts, of
/// which the second is a power of two.
std::array<float, 2> splitProduct(float a, float b) {
  const double product = double{a} * b;
  if (!std::isnormal(product))
    return {a, b};
  // Past these limits, every sum but 0 overflows anyway.
  const double half = std::ldexp(1.0, std::min(std::ilogb(product) / 2, 127));
  return {static_cast<float>(std::min<double>(product / half, FLT_MAX)), static_cast<float>(half)};
}

} // namespace

std::size_t Gemm::workspaceBytes(const GemmShape &shape) {
  return std::max(planFor(shape)->bytes, planFor(withRowsAsBlocks(shape))->bytes);
}

std::string Gemm::description() {
  const dnnl::version_t &version = *dnnl::version();
  return fmt::format("widened exactly to {}, in oneDNN {}.{}.{}", multipliesBF16() ? "bf16" : "f32",
                     version.major, version.minor, version.patch);
}

Gemm::Plan Gemm::makePlan(const GemmShape &shape) const {
  using Tag = dnnl::memory::format_tag;
  using Type = dnnl::memory::data_type;
  const bool scalesFitBF16 =
      !shape.lhsScales.hasBlocks() || (shape.lhsScales.powersOfTwo && shape.rhsScales.powersOfTwo);
  // oneDNN's code for AMX steps over several rows with an offset of 32 bits.
  const bool rowsAreNear =
      std::max({shape.n, shape.k, shape.transposedLhs ? shape.m : 0}) < 1 << 23;
  const bool inBF16 = multipliesBF16() && scalesFitBF16 && rowsAreNear &&
                      (isFloat8(shape.lhs) || shape.lhs == DType::BF16);
  const DType computeType = inBF16 ? DType::BF16 : DType::F32;
  const Type type = inBF16 ? Type::bf16 : Type::f32;

  // Where oneDNN can scale and round at full speed, the product never goes to memory.
  const bool isScaled = isFloat8(shape.lhs) && !shape.lhsScales.hasBlocks();
  const bool finishes = inBF16 && shape.result == DType::BF16 && !shape.bias && !shape.accumulate &&
                        (!isScaled || (shape.lhsScales.rows == 0 && shape.rhsScales.rows == 0));
  dnnl::post_ops factors;
  for (int i = 0; finishes && isScaled && i < 2; ++i)
    factors.append_binary(dnnl::algorithm::binary_mul, scalar);

  dnnl::primitive_attr attributes;
  attributes.set_post_ops(factors);
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  auto describe = [&](Tag rhs) {
    return dnnl::matmul::primitive_desc(
        {{{shape.m, shape.k}, type, shape.transposedLhs ? Tag::ba : Tag::ab},
         {{shape.k, shape.n}, type, rhs},
         {{shape.m, shape.n}, finishes ? Type::bf16 : Type::f32, Tag::ab}},
        attributes, engine);
  };
  // Widening into the layout that oneDNN would choose saves it a copy.
  const bool mayPack = isFloat8(shape.rhs) && uses(dnnl::cpu_isa::avx512_core);
  const Tag plain = shape.transposedRhs ? Tag::ab : Tag::ba;
  const dnnl::memory::desc panels({shape.k, shape.n}, type,
                                  inBF16 ? Tag::BA16a64b2a : Tag::BA16a64b);
  dnnl::matmul::primitive_desc description = describe(mayPack ? Tag::any : plain);
  const bool inPanels = mayPack && description.weights_desc() == panels;
  if (mayPack && !inPanels)
    description = describe(plain);

  std::int64_t bytes = 0;
  auto reserveIf = [&](bool isNeeded, const dnnl::memory::desc &layout) {
    std::optional<std::size_t> offset;
    if (isNeeded) {
      offset = roundUp(bytes, alignment);
      bytes = static_cast<std::int64_t>(*offset + layout.get_size());
    }
    return offset;
  };
  return {computeType,
          inPanels,
          finishes,
          factors.len() > 0,
          description,
          dnnl::matmul(description),
          reserveIf(shape.lhs != computeType, description.src_desc()),
          reserveIf(shape.rhs != computeType, mayPack ? panels : description.weights_desc()),
          reserveIf(!finishes && (shape.result != DType::F32 || shape.accumulate),
                    description.dst_desc()),
          static_cast<std::size_t>(bytes)};
}

std::shared_ptr<const Gemm::Plan> Gemm::planFor(const GemmShape &shape) {
  const std::scoped_lock lock(mutex);
  if (const auto known = plans.find(shape); known != plans.end())
    return known->second;
  if (plans.size() == maxPlans)
    plans.clear();
  int current = omp_get_max_threads();
  const Handle<int *> restore(&current, [](const int *count) { omp_set_num_threads(*count); });
  omp_set_num_threads(threads);
  try {
    return plans.emplace(shape, std::make_shared<const Plan>(makePlan(shape))).first->second;
  } catch (const dnnl::error &error) {
    fail("oneDNN has no GEMM of {} x {} x {}: {}", shape.m, shape.n, shape.k, error.what());
  }
}

void Gemm::run(const GemmShape &given, const GemmOperands &operands) {
  const GemmShape shape = rowsCouldOverflow(given, operands) ? given : withRowsAsBlocks(given);
  const std::shared_ptr<const Plan> plan = planFor(shape);
  auto *workspace = static_cast<std::byte *>(operands.workspace);
  auto prepare = [&](const Operand &operand, std::optional<std::size_t> offset, bool inPanels) {
    if (!offset)
      return const_cast<void *>(operand.data);
    void *wide = workspace + *offset;
    const std::size_t bytes = sizeOf(operand.type) + sizeOf(plan->computeType);
    if (!operands.enters(GemmStage::Widen, operand.rows * operand.k * bytes))
      return wide;
    if (inPanels)
      widenToPanels(operand, wide, plan->computeType);
    else
      (plan->computeType == DType::BF16 ? widenToBF16 : widenToF32)(operand, wide);
    return wide;
  };
  void *lhs =
      prepare({operands.lhs, shape.lhs, shape.m, shape.k, shape.lhsScales, operands.lhsInverse},
              plan->lhs, false);
  void *rhs =
      prepare({operands.rhs, shape.rhs, shape.n, shape.k, shape.rhsScales, operands.rhsInverse},
              plan->rhs, plan->inPanels);
  const std::optional<std::size_t> productOffset = plan->product;
  void *product = productOffset ? workspace + *productOffset : operands.result;

  operands.enters(GemmStage::Multiply);
  try {
    const dnnl::matmul::primitive_desc &description = plan->description;
    // oneDNN may need more of this for fewer tokens, so it cannot be a part of reserved memory.
    thread_local std::vector<std::byte> scratch;
    scratch.resize(std::max(scratch.size(), description.scratchpad_desc().get_size()));
    std::unordered_map<int, dnnl::memory> arguments = {
        {DNNL_ARG_SRC, {description.src_desc(), engine, lhs}},
        {DNNL_ARG_WEIGHTS, {description.weights_desc(), engine, rhs}},
        {DNNL_ARG_DST, {description.dst_desc(), engine, product}},
        {DNNL_ARG_SCRATCHPAD, {description.scratchpad_desc(), engine, scratch.data()}}};
    std::array<float, 2> factors{};
    if (plan->takesFactors) {
      factors = splitProduct(*operands.lhsInverse, *operands.rhsInverse);
      for (const int i : {0, 1})
        arguments[DNNL_ARG_ATTR_MULTIPLE_POST_OP(i) | DNNL_ARG_SRC_1] = {scalar, engine,
                                                                         &factors[i]};
    }
    dnnl::stream stream(engine);
    plan->primitive.execute(stream, arguments);
    stream.wait();
  } catch (const dnnl::error &error) {
    fail("oneDNN failed in a GEMM of {} x {} x {}: {}", shape.m, shape.n, shape.k, error.what());
  }
  if (!plan->finishes)
    finishGemm(shape, operands, static_cast<float *>(product));
}

} // namespace f8c::runtime::cpu
