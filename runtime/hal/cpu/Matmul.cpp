#include "runtime/hal/cpu/Matmul.h"

#include "lib/numerics/Formats.h"
#include "lib/support/Shape.h"
#include "runtime/hal/cpu/Threads.h"

#include <bit>

namespace f8c::runtime::cpu {
namespace {

using Tag = dnnl::memory::format_tag;

constexpr bool isOneDnn3 = DNNL_VERSION_MAJOR >= 3;

/// The kernel cache is cleared at this size, which bounds it in a process that loads many models.
constexpr std::size_t maxKernels = 1024;
/// A band is a run of rows that one kernel multiplies. Its height is a power of two, or at most
/// `smallBand`. Each band reads the whole right operand, which takes about as long as multiplying
/// `smallBand` rows.
constexpr std::int64_t smallBand = 16;
/// The most f32 sums that a thread holds before it rounds them.
constexpr std::int64_t maxTileElements = 1 << 20;

dnnl::memory::data_type toDnnl(DType type) {
  return type == DType::BF16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

/// Whether `size` is a power of two, or three times a power of two.
bool isRound(std::uint64_t size) { return size >> std::countr_zero(size) <= 3; }

/// Returns the size of an elementwise loop that takes about as long as this matmul.
std::int64_t elementsLike(const MatmulShape &shape) {
  const double products = static_cast<double>(std::max(shape.m, smallBand)) *
                          static_cast<double>(shape.n) * static_cast<double>(shape.k);
  return static_cast<std::int64_t>(std::min(products / 64, 1e18));
}

/// Sets the calling thread's OpenMP thread count, which oneDNN reads, until the end of the scope.
class TeamSize {
public:
  explicit TeamSize(int threads) { omp_set_num_threads(threads); }
  TeamSize(const TeamSize &) = delete;
  ~TeamSize() { omp_set_num_threads(before); }

private:
  const int before = omp_get_max_threads();
};

dnnl::matmul::primitive_desc describeMatmul(const dnnl::engine &engine,
                                            const dnnl::memory::desc &lhs,
                                            const dnnl::memory::desc &rhs,
                                            const dnnl::memory::desc &result,
                                            const dnnl::primitive_attr &attributes) {
#if DNNL_VERSION_MAJOR >= 3
  return {engine, lhs, rhs, result, attributes};
#else
  return {{lhs, rhs, result}, attributes, engine};
#endif
}

void executeOnce(const dnnl::matmul &primitive, const dnnl::engine &engine,
                 const std::unordered_map<int, dnnl::memory> &arguments) {
  dnnl::stream stream(engine);
  primitive.execute(stream, arguments);
  stream.wait();
}

/// Describes a submatrix. Its rows, or with `byColumns` its columns, are contiguous and `stride`
/// elements apart.
dnnl::memory::desc describePart(DType type, std::int64_t rows, std::int64_t columns,
                                std::int64_t stride, bool byColumns) {
  return {{rows, columns},
          toDnnl(type),
          byColumns ? dnnl::memory::dims{1, stride} : dnnl::memory::dims{stride, 1}};
}

struct TileSize {
  std::int64_t rows, columns;
};

/// Returns the tile size that splits the result into at most `count` tiles. Each tile packs its
/// rows of both operands, so the squarest is best.
TileSize tileSizeFor(const MatmulShape &shape, std::int64_t count) {
  TileSize best{shape.m, shape.n};
  for (std::int64_t down = 1; down <= count; ++down) {
    if (count % down != 0)
      continue;
    const TileSize size{ceilDiv(shape.m, down), roundUp(ceilDiv(shape.n, count / down), 16)};
    if (size.rows + size.columns < best.rows + best.columns)
      best = size;
  }
  return best;
}

F8C_VECTORIZED void applyFactors(float *sums, std::int64_t count, std::array<float, 2> factors) {
  for (std::int64_t i = 0; i < count; ++i)
    sums[i] = sums[i] * factors[0] * factors[1];
}

} // namespace

bool uses(dnnl::cpu_isa isa) {
  // oneDNN fixes its instruction set at the first query.
  static const auto effective = static_cast<unsigned>(dnnl::get_effective_cpu_isa());
  const auto needed = static_cast<unsigned>(isa);
  return (effective & needed) == needed;
}

Matmuls::Plan Matmuls::plan(const MatmulShape &shape, bool dynamicM, bool dynamicK, bool isGroup) {
  Plan made{shape};
  if (!uses(dnnl::cpu_isa::avx512_core) || (dynamicK && !isRound(shape.k)) ||
      (dynamicM && shape.transposedLhs))
    return made;
  const bool isCut = dynamicM && (isGroup || !staysUncut(shape));
  MatmulShape band = shape;
  for (std::int64_t left = shape.m; left > 0; left -= band.m) {
    band.m = isCut && left > smallBand
                 ? static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(left)))
                 : left;
    if (!made.bands.emplace_back(kernelFor(band)))
      return {shape};
  }
  made.inPanels = made.bands.front()->inPanels;
  if (std::ranges::all_of(made.bands, [&](auto &each) { return each->inPanels == made.inPanels; }))
    return made;
  // All bands read one copy of the right operand.
  made.shape.offersPanels = false;
  return plan(made.shape, dynamicM, dynamicK, isGroup);
}

void Matmuls::run(const Plan &plan, const MatmulOperands &operands) {
  const MatmulShape &shape = plan.shape;
  if (plan.bands.empty())
    return runInTiles(shape, operands);
  for (std::int64_t row = 0; const std::shared_ptr<Kernel> &band : plan.bands) {
    runBand(
        *band,
        {static_cast<const std::byte *>(operands.lhs) + byteSize(shape.operands, {row, shape.k}),
         operands.rhs,
         static_cast<std::byte *>(operands.result) + byteSize(shape.result, {row, shape.n}),
         operands.factors});
    row += band->shape.m;
  }
}

bool Matmuls::staysUncut(MatmulShape shape) {
  if (shape.m <= smallBand || std::has_single_bit(static_cast<std::uint64_t>(shape.m)))
    return true;
  // A split along k depends on the number of rows, so the bits would depend on which shapes were
  // seen first.
  if (maySplitSums(shape))
    return false;
  // The last band would be one row, which oneDNN 3 sums in another order.
  if (isOneDnn3 && shape.m % smallBand == 1)
    return false;
  shape.offersPanels = false;
  const std::scoped_lock lock(mutex);
  if (uncut.size() < maxUncut)
    uncut.insert(shape);
  return uncut.contains(shape);
}

std::shared_ptr<Matmuls::Kernel> Matmuls::kernelFor(const MatmulShape &shape) {
  const std::scoped_lock lock(mutex);
  if (const auto known = kernels.find(shape); known != kernels.end())
    return known->second;
  if (kernels.size() == maxKernels)
    kernels.clear();
  return kernels.emplace(shape, makeKernel(shape)).first->second;
}

std::shared_ptr<Matmuls::Kernel> Matmuls::makeKernel(const MatmulShape &shape) const {
  const TeamSize team(threads);
  dnnl::post_ops factors;
  for (int i = 0; shape.takesFactors && i < 2; ++i)
    factors.append_binary(dnnl::algorithm::binary_mul, scalar);
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(factors);
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);

  const dnnl::memory::data_type type = toDnnl(shape.operands);
  auto describe = [&](Tag rhs) {
    return describeMatmul(engine,
                          {{shape.m, shape.k}, type, shape.transposedLhs ? Tag::ba : Tag::ab},
                          {{shape.k, shape.n}, type, rhs},
                          {{shape.m, shape.n}, toDnnl(shape.result), Tag::ab}, attributes);
  };
  const Tag plain = shape.transposedRhs ? Tag::ab : Tag::ba;
  const dnnl::memory::desc panels({shape.k, shape.n}, type,
                                  shape.operands == DType::BF16 ? Tag::BA16a64b2a : Tag::BA16a64b);
  dnnl::matmul::primitive_desc description = describe(shape.offersPanels ? Tag::any : plain);
  const bool inPanels = shape.offersPanels && description.weights_desc() == panels;
  if (shape.offersPanels && !inPanels)
    description = describe(plain);
  if (!std::string_view(description.impl_info_str()).starts_with("brg"))
    return nullptr;
  return std::make_shared<Kernel>(shape, inPanels, description, dnnl::matmul(description));
}

// oneDNN fixes a kernel's blocking at creation, and normally gives each block of the result to one
// thread. The exceptions below come from its brgemm_matmul_utils.cpp.
bool Matmuls::maySplitSums(const MatmulShape &shape) const {
  const bool hasAmx = uses(dnnl::cpu_isa::avx512_core_amx);
  // oneDNN 3 also splits matrix-vector products and very long f32 sums. Its blocking under AMX
  // has not been checked, so there every sum counts as split.
  if (isOneDnn3 && (shape.m == 1 || shape.n == 1 || shape.k >= 20000 || hasAmx))
    return true;
  return shape.k > 1024 && (shape.transposedLhs || (threads >= 16 && hasAmx));
}

Matmuls::Binding::Binding(const Kernel &kernel, const dnnl::engine &engine,
                          const dnnl::memory::desc &scalar)
    : stream(engine), scratchBytes(kernel.description.scratchpad_desc().get_size()) {
  auto add = [&](int role, const dnnl::memory::desc &description) {
    arguments.push_back({role, memories.emplace_back(description, engine, nullptr).get()});
  };
  add(DNNL_ARG_SRC, kernel.description.src_desc());
  add(DNNL_ARG_WEIGHTS, kernel.description.weights_desc());
  add(DNNL_ARG_DST, kernel.description.dst_desc());
  add(DNNL_ARG_SCRATCHPAD, kernel.description.scratchpad_desc());
  for (int i = 0; kernel.shape.takesFactors && i < 2; ++i)
    add(DNNL_ARG_ATTR_MULTIPLE_POST_OP(i) | DNNL_ARG_SRC_1, scalar);
}

void Matmuls::execute(Kernel &kernel, MatmulOperands operands, int workers) const {
  std::unique_ptr<Binding> binding;
  if (const std::scoped_lock lock(kernel.mutex); !kernel.idle.empty()) {
    binding = std::move(kernel.idle.back());
    kernel.idle.pop_back();
  }
  if (!binding)
    binding = std::make_unique<Binding>(kernel, engine, scalar);
  // oneDNN may need a larger scratchpad for fewer tokens, so it cannot come from reserved memory.
  thread_local std::vector<std::byte> scratch;
  scratch.resize(std::max(scratch.size(), binding->scratchBytes));
  const std::array<const void *, 6> addresses = {operands.lhs,
                                                 operands.rhs,
                                                 operands.result,
                                                 scratch.data(),
                                                 &operands.factors.front(),
                                                 &operands.factors.back()};
  for (std::size_t i = 0; i < binding->memories.size(); ++i)
    binding->memories[i].set_data_handle(const_cast<void *>(addresses.at(i)));

  const TeamSize team(workers);
  dnnl::error::wrap_c_api(dnnl_primitive_execute(kernel.primitive.get(), binding->stream.get(),
                                                 static_cast<int>(binding->arguments.size()),
                                                 binding->arguments.data()),
                          "could not execute a primitive");
  binding->stream.wait();
  const std::scoped_lock lock(kernel.mutex);
  kernel.idle.push_back(std::move(binding));
}

void Matmuls::runBand(Kernel &kernel, const MatmulOperands &operands) const {
  const std::int64_t elements = elementsLike(kernel.shape);
  const bool needsTeam = maySplitSums(kernel.shape);
  if (!needsTeam && elements / elementsPerThread <= 1)
    return execute(kernel, operands, 1);
  TeamPolicy &policy = TeamPolicy::ofThread();
  const TeamPolicy::Clock::time_point start = TeamPolicy::Clock::now();
  const int workers = needsTeam || policy.usesTeam(elements, start) ? omp_get_max_threads() : 1;
  execute(kernel, operands, workers);
  // oneDNN's threads cannot be timed, so the single-threaded time is estimated from the fastest
  // run. Even that run may have been preempted, so the estimate is capped at the time of a slow
  // core.
  const TeamPolicy::Clock::time_point end = TeamPolicy::Clock::now();
  const double taken = TeamPolicy::Seconds(end - start).count(),
               solo = std::min(kernel.fastest * workers, static_cast<double>(elements) * 5e-9);
  if (workers > 1) {
    kernel.fastest = std::min<double>(kernel.fastest, taken);
    policy.record(elements, TeamPolicy::Seconds(solo - taken), end);
  }
}

dnnl::matmul Matmuls::genericFor(const MatmulShape &shape) {
  const std::scoped_lock lock(mutex);
  dnnl::matmul &known = generics[{shape.operands, shape.transposedLhs, shape.transposedRhs}];
  if (known)
    return known;
  const TeamSize team(1);
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  auto any = [](DType type, bool byColumns) {
    return describePart(type, DNNL_RUNTIME_DIM_VAL, DNNL_RUNTIME_DIM_VAL, DNNL_RUNTIME_DIM_VAL,
                        byColumns);
  };
  known = dnnl::matmul(describeMatmul(engine, any(shape.operands, shape.transposedLhs),
                                      any(shape.operands, !shape.transposedRhs),
                                      any(DType::F32, false), attributes));
  return known;
}

// Each tile runs on one thread, because the generic primitive's summation order would otherwise
// depend on the number of threads available.
void Matmuls::runInTiles(const MatmulShape &shape, const MatmulOperands &operands) {
  const dnnl::matmul primitive = genericFor(shape);
  const bool rounds = shape.result != DType::F32;
  const std::int64_t elements = elementsLike(shape);
  std::int64_t count = std::clamp<std::int64_t>(elements / elementsPerThread, 1, threads);
  if (rounds)
    count *= ceilDiv(shape.m * shape.n, count * maxTileElements);
  const TileSize size = tileSizeFor(shape, count);
  const std::int64_t across = ceilDiv(shape.n, size.columns),
                     tiles = ceilDiv(shape.m, size.rows) * across;

  auto at = [](const void *matrix, DType type, std::int64_t index) {
    return static_cast<std::byte *>(const_cast<void *>(matrix)) + (index * sizeOf(type));
  };
  auto runTile = [&](std::int64_t top, std::int64_t left) {
    const std::int64_t rows = std::min(size.rows, shape.m - top),
                       columns = std::min(size.columns, shape.n - left);
    auto resultAt = [&](std::int64_t row) {
      return at(operands.result, shape.result, ((top + row) * shape.n) + left);
    };
    thread_local std::vector<float> sums;
    if (rounds)
      sums.resize(std::max<std::size_t>(sums.size(), rows * columns));
    const DType type = shape.operands;
    executeOnce(primitive, engine,
                {{DNNL_ARG_SRC,
                  {describePart(type, rows, shape.k, shape.transposedLhs ? shape.m : shape.k,
                                shape.transposedLhs),
                   engine, at(operands.lhs, type, shape.transposedLhs ? top : top * shape.k)}},
                 {DNNL_ARG_WEIGHTS,
                  {describePart(type, shape.k, columns, shape.transposedRhs ? shape.n : shape.k,
                                !shape.transposedRhs),
                   engine, at(operands.rhs, type, shape.transposedRhs ? left : left * shape.k)}},
                 {DNNL_ARG_DST,
                  {describePart(DType::F32, rows, columns, rounds ? columns : shape.n, false),
                   engine, rounds ? static_cast<void *>(sums.data()) : resultAt(0)}}});
    for (std::int64_t row = 0; rounds && row < rows; ++row) {
      if (shape.takesFactors)
        applyFactors(&sums[row * columns], columns, operands.factors);
      narrow(shape.result, &sums[row * columns], resultAt(row), columns);
    }
  };

  // An exception must not leave a parallel region.
  std::exception_ptr failure;
  inParallel(tiles, elements, [&](std::int64_t worker, std::int64_t workers) {
    try {
      const TeamSize team(1);
      for (std::int64_t tile = worker; tile < tiles; tile += workers)
        runTile(tile / across * size.rows, tile % across * size.columns);
    } catch (const std::exception &) {
      const std::scoped_lock lock(mutex);
      failure = std::current_exception();
    }
  });
  if (failure)
    std::rethrow_exception(failure);
}

} // namespace f8c::runtime::cpu
