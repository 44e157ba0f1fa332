#include "runtime/cpu/Gemm.h"

#include "lib/Fail.h"
#include "lib/Formats.h"
#include "lib/Shape.h"
#include "runtime/cpu/Threads.h"

namespace f8c::runtime::cpu {
namespace {

/// Token counts may change at every step, so old plans must go at some point.
constexpr std::size_t maxPlans = 1024;
/// Passes over a matrix go in runs that stay in the L1 cache.
constexpr std::int64_t runLength = 1024;
using Run = std::array<float, runLength>;

bool multipliesBF16() {
  const dnnl::cpu_isa isa = dnnl::get_effective_cpu_isa();
  const auto needed = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(isa) & needed) == needed;
}

const std::byte *at(const void *base, DType type, std::int64_t index) {
  return static_cast<const std::byte *>(base) + (index * sizeOf(type));
}
std::byte *at(void *base, DType type, std::int64_t index) {
  return static_cast<std::byte *>(base) + (index * sizeOf(type));
}

void convert(const void *from, DType fromType, void *to, DType toType, std::int64_t elements) {
  forEachRun(1, elements, runLength, [&](std::int64_t, std::int64_t first, std::int64_t count) {
    if (toType == DType::F32)
      return widen(fromType, at(from, fromType, first), static_cast<float *>(to) + first, count);
    Run values;
    widen(fromType, at(from, fromType, first), values.data(), count);
    narrow(toType, values.data(), at(to, toType, first), count);
  });
}

/// Multiplies each `depth` values, a multiple of 32, by the next of `inverses`. It may go past
/// `count`, to the end of a block.
F8C_VECTORIZED void scaleBlocks(Run &values, std::int64_t count, std::int64_t depth,
                                const float *inverses, std::int64_t stride) {
  for (std::int64_t first = 0; first < count; first += depth, inverses += stride) {
    const float inverse = *inverses;
    for (float *part = &values[first]; part < &values[first] + depth; part += 32)
      for (int i = 0; i < 32; ++i)
        part[i] *= inverse;
  }
}

/// Rows go a few at a time, because their scales may share cache lines.
void convertBlocks(const void *from, DType fromType, void *to, DType toType, std::int64_t rows,
                   std::int64_t k, const ScaleGrid &grid, const float *inverses) {
  constexpr std::int64_t height = 16;
  const ScaleGrid::Strides strides = grid.stridesFor(rows, k);
  const std::int64_t bands = ceilDiv(rows, height);
  inParallel(bands, rows * k, [&](std::int64_t worker, std::int64_t workers) {
    alignas(64) Run values{};
    for (std::int64_t band = bands * worker / workers; band < bands * (worker + 1) / workers;
         ++band)
      for (std::int64_t column = 0; column < k; column += runLength)
        for (std::int64_t row = band * height; row < std::min(rows, (band + 1) * height); ++row) {
          const std::int64_t first = (row * k) + column, count = std::min(runLength, k - column);
          widen(fromType, at(from, fromType, first), values.data(), count);
          scaleBlocks(values, count, grid.depth,
                      inverses + (row / grid.rows * strides.row) +
                          (column / grid.depth * strides.depth),
                      strides.depth);
          narrow(toType, values.data(), at(to, toType, first), count);
        }
  });
}

/// The factor is a double because the product of two inverse scales may not fit an f32. `more` may
/// have one for each value.
F8C_VECTORIZED void multiply(const float *from, float *to, std::int64_t count, double factor,
                             const float *more) {
  if (more)
    for (std::int64_t i = 0; i < count; ++i)
      to[i] = static_cast<float>(from[i] * (factor * more[i]));
  else
    for (std::int64_t i = 0; i < count; ++i)
      to[i] = static_cast<float>(from[i] * factor);
}

F8C_VECTORIZED void add(float *values, std::int64_t count, const void *addends, DType type) {
  Run wide;
  widen(type, addends, wide.data(), count);
  for (std::int64_t i = 0; i < count; ++i)
    values[i] += wide[i];
}

/// It only reads a product that is not the result, so that the caches need not write that back.
void finish(const GemmShape &shape, const GemmOperands &operands, const float *product) {
  const bool isScaled = operands.lhsInverse && !shape.lhsScales.hasBlocks();
  if ((product == operands.result && !isScaled && !shape.bias) ||
      !operands.enters(GemmStage::Finish, shape.m * shape.n * (4 + sizeOf(shape.result))))
    return;
  const bool scalesColumns = shape.rhsScales.rows != 0;
  forEachRun(shape.m, shape.n, runLength,
             [&](std::int64_t row, std::int64_t column, std::int64_t count) {
               const float *sums = product + (row * shape.n) + column;
               std::byte *result = at(operands.result, shape.result, (row * shape.n) + column);
               if (!isScaled && !shape.bias && !shape.accumulate)
                 return narrow(shape.result, sums, result, count);
               Run values;
               if (isScaled)
                 multiply(sums, values.data(), count,
                          double{operands.lhsInverse[row * shape.lhsScales.rows]} *
                              (scalesColumns ? 1 : *operands.rhsInverse),
                          scalesColumns ? operands.rhsInverse + column : nullptr);
               else
                 std::copy_n(sums, count, values.data());
               if (shape.bias)
                 add(values.data(), count, at(operands.bias, shape.result, column), shape.result);
               if (shape.accumulate)
                 add(values.data(), count, result, shape.result);
               narrow(shape.result, values.data(), result, count);
             });
}

} // namespace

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
  const bool inBF16 =
      multipliesBF16() && scalesFitBF16 && (isFloat8(shape.lhs) || shape.lhs == DType::BF16);
  const DType computeType = inBF16 ? DType::BF16 : DType::F32;
  const Type type = inBF16 ? Type::bf16 : Type::f32;

  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  const dnnl::matmul::primitive_desc description(
      {{{shape.m, shape.k}, type, shape.transposedLhs ? Tag::ba : Tag::ab},
       {{shape.k, shape.n}, type, shape.transposedRhs ? Tag::ab : Tag::ba},
       {{shape.m, shape.n}, Type::f32, Tag::ab}},
      attributes, engine);

  auto bytes = static_cast<std::int64_t>(description.scratchpad_desc().get_size());
  auto reserveIf = [&](bool isNeeded, DType element, const Shape &sizes) {
    std::optional<std::size_t> offset;
    if (isNeeded) {
      offset = roundUp(bytes, alignment);
      bytes = static_cast<std::int64_t>(*offset + byteSize(element, sizes));
    }
    return offset;
  };
  return {computeType,
          description,
          dnnl::matmul(description),
          reserveIf(shape.lhs != computeType, computeType, {shape.m, shape.k}),
          reserveIf(shape.rhs != computeType, computeType, {shape.n, shape.k}),
          reserveIf(shape.result != DType::F32 || shape.accumulate, DType::F32, {shape.m, shape.n}),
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

void Gemm::run(const GemmShape &shape, const GemmOperands &operands) {
  const std::shared_ptr<const Plan> plan = planFor(shape);
  auto *workspace = static_cast<std::byte *>(operands.workspace);
  auto prepare = [&](const void *operand, DType type, std::optional<std::size_t> offset,
                     std::int64_t rows, const ScaleGrid &grid, const float *inverses) -> void * {
    if (!offset)
      return const_cast<void *>(operand);
    if (!operands.enters(GemmStage::Widen,
                         rows * shape.k * (sizeOf(type) + sizeOf(plan->computeType))))
      return workspace + *offset;
    if (grid.hasBlocks())
      convertBlocks(operand, type, workspace + *offset, plan->computeType, rows, shape.k, grid,
                    inverses);
    else
      convert(operand, type, workspace + *offset, plan->computeType, rows * shape.k);
    return workspace + *offset;
  };
  void *lhs =
      prepare(operands.lhs, shape.lhs, plan->lhs, shape.m, shape.lhsScales, operands.lhsInverse);
  void *rhs =
      prepare(operands.rhs, shape.rhs, plan->rhs, shape.n, shape.rhsScales, operands.rhsInverse);
  const std::optional<std::size_t> productOffset = plan->product;
  void *product = productOffset ? workspace + *productOffset : operands.result;

  operands.enters(GemmStage::Multiply);
  try {
    const dnnl::matmul::primitive_desc &description = plan->description;
    dnnl::stream stream(engine);
    plan->primitive.execute(
        stream, {{DNNL_ARG_SRC, {description.src_desc(), engine, lhs}},
                 {DNNL_ARG_WEIGHTS, {description.weights_desc(), engine, rhs}},
                 {DNNL_ARG_DST, {description.dst_desc(), engine, product}},
                 {DNNL_ARG_SCRATCHPAD, {description.scratchpad_desc(), engine, workspace}}});
    stream.wait();
  } catch (const dnnl::error &error) {
    fail("oneDNN failed in a GEMM of {} x {} x {}: {}", shape.m, shape.n, shape.k, error.what());
  }
  finish(shape, operands, static_cast<float *>(product));
}

} // namespace f8c::runtime::cpu
