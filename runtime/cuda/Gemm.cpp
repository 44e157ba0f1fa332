#include "runtime/cuda/Gemm.h"

#include "lib/Formats.h"
#include "lib/Shape.h"
#include "runtime/cuda/Capture.h"

#include <xxhash.h>

#include <numeric>

namespace f8c::runtime::cuda {
namespace {

/// Token counts may change at every step, so old plans must go at some point.
constexpr std::size_t maxPlans = 4096;

/// For a mode in which the library applies a grid of scales.
std::optional<std::int32_t> libraryModeOf(ScaleMode mode, const ScaleGrid &grid) {
  switch (mode) {
  case ScaleMode::OuterVector:
    return CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
  case ScaleMode::Blocks128:
    return grid.rows == 1 ? CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F
                          : CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F;
  case ScaleMode::Mx:
    return CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0;
  default:
    return std::nullopt;
  }
}

cudaDataType toCuda(DType type) {
  constexpr std::array types = {CUDA_R_32F, CUDA_R_16F, CUDA_R_16BF, CUDA_R_8F_E4M3,
                                CUDA_R_8F_E5M2};
  return types.at(static_cast<std::size_t>(type));
}

/// What every row of a matrix is aligned to. Addresses beyond the promised 16 bytes are left out,
/// so that the choice of algorithm, and with it the bits, depend on the shape alone.
std::uint32_t rowAlignment(DType type, std::int64_t columns) {
  return std::gcd(columns * static_cast<std::int64_t>(sizeOf(type)), 16);
}

std::uint64_t hashOf(std::string_view text) { return XXH3_64bits(text.data(), text.size()); }

} // namespace

Gemm::Gemm(const Gpu &gpu, const SupportKernels &support)
    : gpu(gpu), support(support), architecture(gpu.architecture()),
      library(hashOf(fmt::format("{} {} {}", gpu.name, gpu.multiprocessors, lt.version))),
      placeholder(gpu.allocate(alignment)) {
  const Gpu::Scope scope = gpu.enter();
  cublasLtHandle_t created = nullptr;
  lt.check(lt.cublasLtCreate(&created), "start");
  handle = {created, [this](cublasLtHandle_t owned) {
              this->gpu.releaseWhenIdle(std::bind_front(lt.cublasLtDestroy, owned));
            }};
}

// The library may load code when it plans a GEMM or first runs one, and a capture may bring a new
// token count. So this and `run` step outside it.
std::size_t Gemm::prepare(const GemmShape &shape) {
  const Gpu::Scope scope = gpu.enter(), relaxed = gpu.stepOutsideCapture();
  const std::scoped_lock lock(mutex);
  const GemmRoute route = routeOf(shape);
  planFor(route);
  return route.bytes;
}

// One that splits k in another way adds in another order.
std::vector<GemmAlgorithm> Gemm::otherAlgorithms(const GemmShape &shape) {
  const Gpu::Scope scope = gpu.enter();
  const std::scoped_lock lock(mutex);
  const std::vector<cublasLtMatmulAlgo_t> &all = planFor(routeOf(shape)).algorithms;
  std::vector<GemmAlgorithm> others;
  for (std::uint32_t index = 1; index < all.size(); ++index)
    if (get(all[index], CUBLASLT_ALGO_CONFIG_SPLITK_NUM) ==
        get(all.front(), CUBLASLT_ALGO_CONFIG_SPLITK_NUM))
      others.push_back({library, index});
  return others;
}

template <typename T>
void Gemm::set(const Plan &plan, cublasLtMatmulDescAttributes_t attribute, T value) const {
  lt.check(lt.cublasLtMatmulDescSetAttribute(plan.operation.get(), attribute,
                                             static_cast<const void *>(&value), sizeof(T)),
           "describe a GEMM");
}

/// A row-major matrix is the column-major matrix of its transpose.
Handle<cublasLtMatrixLayout_t> Gemm::describe(DType type, std::int64_t rows,
                                              std::int64_t columns) const {
  cublasLtMatrixLayout_t layout = nullptr;
  const std::int64_t height = columns, width = rows;
  lt.check(lt.cublasLtMatrixLayoutCreate(&layout, toCuda(type), height, width, height),
           "describe a matrix");
  return {layout, lt.cublasLtMatrixLayoutDestroy};
}

void Gemm::setPointers(const Plan &plan, const GemmRoute &route,
                       const GemmOperands &operands) const {
  if (isFloat8(route.call.lhs) && route.mode != ScaleMode::ScaleProduct) {
    set(plan, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, operands.rhsInverse);
    set(plan, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, operands.lhsInverse);
  }
  if (route.call.bias)
    set(plan, CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.bias);
}

const Gemm::Plan &Gemm::planFor(const GemmRoute &route) {
  std::pair key(route.call, route.mode);
  key.first.accumulate = false; // It only sets beta.
  key.first.algorithm = {};
  if (const auto known = plans.find(key); known != plans.end())
    return known->second;
  if (plans.size() == maxPlans)
    plans.clear();
  return plans.emplace(key, makePlan(route)).first->second;
}

Gemm::Plan Gemm::makePlan(const GemmRoute &route) const {
  const GemmShape &shape = route.call;
  const std::int64_t m = shape.m, n = shape.n, k = shape.k;
  cublasLtMatmulDesc_t operation = nullptr;
  lt.check(lt.cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F),
           "describe a GEMM");
  Plan plan{{operation, lt.cublasLtMatmulDescDestroy},
            shape.transposedRhs ? describe(shape.rhs, k, n) : describe(shape.rhs, n, k),
            shape.transposedLhs ? describe(shape.lhs, k, m) : describe(shape.lhs, m, k),
            describe(shape.result, m, n),
            {}};
  set<std::int32_t>(plan, CUBLASLT_MATMUL_DESC_TRANSA,
                    shape.transposedRhs ? CUBLAS_OP_N : CUBLAS_OP_T);
  set<std::int32_t>(plan, CUBLASLT_MATMUL_DESC_TRANSB,
                    shape.transposedLhs ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (shape.fastAccum)
    set<std::int8_t>(plan, CUBLASLT_MATMUL_DESC_FAST_ACCUM, 1);
  if (const std::optional<std::int32_t> mode = libraryModeOf(route.mode, shape.rhsScales))
    set(plan, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, *mode);
  if (const std::optional<std::int32_t> mode = libraryModeOf(route.mode, shape.lhsScales))
    set(plan, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, *mode);
  if (shape.bias)
    set<std::uint32_t>(plan, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  // The library takes the bias's alignment from its pointer, and a caller's may have only 16 bytes.
  const float *leastAligned = static_cast<const float *>(placeholder.get()) + 4;
  setPointers(plan, route,
              {nullptr, nullptr, nullptr, leastAligned, leastAligned, leastAligned, nullptr});
  plan.algorithms = findAlgorithms(plan, route);
  return plan;
}

std::int32_t Gemm::get(const cublasLtMatmulAlgo_t &algorithm,
                       cublasLtMatmulAlgoConfigAttributes_t attribute) const {
  std::int32_t value = 0;
  std::size_t written = 0;
  lt.check(lt.cublasLtMatmulAlgoConfigGetAttribute(&algorithm, attribute, &value, sizeof value,
                                                   &written),
           "describe an algorithm");
  return value;
}

/// Until CUDA 13.4 Update 1, algorithm 66 can be wrong when its split does not divide k, and
/// until CUDA 13.2 when a row passes 2^31 bytes.
bool Gemm::isKnownWrong(const cublasLtMatmulAlgo_t &algorithm, const GemmShape &shape) const {
  const std::size_t rowBytes =
      std::max(byteSize(shape.lhs, {shape.transposedLhs ? shape.m : shape.k}),
               byteSize(shape.rhs, {shape.transposedRhs ? shape.n : shape.k}));
  return get(algorithm, CUBLASLT_ALGO_CONFIG_ID) == 66 &&
         (shape.k % std::max(get(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM), 1) != 0 ||
          std::max(rowBytes, byteSize(shape.result, {shape.n})) > INT32_MAX);
}

std::vector<cublasLtMatmulAlgo_t> Gemm::findAlgorithms(const Plan &plan,
                                                       const GemmRoute &route) const {
  const GemmShape &shape = route.call;
  cublasLtMatmulPreference_t created = nullptr;
  lt.check(lt.cublasLtMatmulPreferenceCreate(&created), "describe a GEMM");
  const Handle<cublasLtMatmulPreference_t> preference(created, lt.cublasLtMatmulPreferenceDestroy);
  auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    lt.check(lt.cublasLtMatmulPreferenceSetAttribute(created, attribute, &value, sizeof value),
             "describe a GEMM");
  };
  const std::int64_t n = shape.n, k = shape.k;
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{route.libraryBytes});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
         rowAlignment(shape.rhs, shape.transposedRhs ? n : k));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
         rowAlignment(shape.lhs, shape.transposedLhs ? shape.m : k));
  for (const auto result :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    prefer(result, rowAlignment(shape.result, n));

  // The other schemes add partial sums in the result's type, which rounds more than once. With a
  // long k every candidate may be a wrong split, and then one that does not split must do.
  for (const std::uint32_t scheme :
       {CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, CUBLASLT_REDUCTION_SCHEME_NONE}) {
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, scheme);
    std::array<cublasLtMatmulHeuristicResult_t, 8> candidates{};
    int count = 0;
    const cublasStatus_t status = lt.cublasLtMatmulAlgoGetHeuristic(
        handle.get(), plan.operation.get(), plan.a.get(), plan.b.get(), plan.result.get(),
        plan.result.get(), created, candidates.size(), candidates.data(), &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED)
      continue;
    lt.check(status, "choose an algorithm");
    std::vector<cublasLtMatmulAlgo_t> sound;
    for (const cublasLtMatmulHeuristicResult_t &candidate : std::span(candidates).first(count))
      if (candidate.state == CUBLAS_STATUS_SUCCESS && !isKnownWrong(candidate.algo, shape))
        sound.push_back(candidate.algo);
    if (!sound.empty())
      return sound;
  }
  fail("cuBLASLt has no GEMM of {} x {} x {} from {} and {} to {} on {}", shape.m, shape.n, shape.k,
       nameOf(shape.lhs), nameOf(shape.rhs), nameOf(shape.result), gpu.architecture());
}

GemmOperands Gemm::stage(const GemmShape &shape, const GemmRoute &route, GemmOperands operands,
                         Stream stream) const {
  auto *workspace = static_cast<std::byte *>(operands.workspace);
  if (route.mode == ScaleMode::WidenOperands) {
    if (operands.enters(GemmStage::Widen, (shape.m + shape.n) * route.call.k * 3)) {
      support.widenBlocks(
          workspace + route.wideLhs,
          {operands.lhs, shape.lhs, shape.m, route.call.k, shape.lhsScales, operands.lhsInverse},
          stream);
      support.widenBlocks(
          workspace + route.wideRhs,
          {operands.rhs, shape.rhs, shape.n, route.call.k, shape.rhsScales, operands.rhsInverse},
          stream);
    }
    operands.lhs = workspace + route.wideLhs;
    operands.rhs = workspace + route.wideRhs;
  }
  if (route.repeated) {
    const bool isLhs = shape.lhsScales.rows == 0;
    const float *&inverse = isLhs ? operands.lhsInverse : operands.rhsInverse;
    const Shape size = {isLhs ? route.call.m : route.call.n};
    void *vector = workspace + *route.repeated;
    if (operands.enters(GemmStage::Widen, byteSize(DType::F32, size)))
      support.copy({vector, DType::F32, size, {}, {1}},
                   {const_cast<float *>(inverse), DType::F32, size, {}, {0}}, stream);
    inverse = static_cast<const float *>(vector);
  }
  if (route.product)
    operands.result = workspace + *route.product;
  return operands;
}

void Gemm::run(const GemmShape &shape, const GemmOperands &operands, Stream stream) {
  const Gpu::Scope scope = gpu.enter(), relaxed = gpu.stepOutsideCapture();
  const std::scoped_lock lock(mutex);
  const GemmRoute route = routeOf(shape);
  const Plan &plan = planFor(route);
  const GemmOperands staged = stage(shape, route, operands, stream);
  setPointers(plan, route, staged);

  const auto [tunedFor, tuned] = shape.algorithm;
  const cublasLtMatmulAlgo_t &algorithm =
      plan.algorithms[tunedFor == library && tuned < plan.algorithms.size() ? tuned : 0];
  operands.enters(GemmStage::Multiply);
  const float alpha = 1, beta = route.call.accumulate ? 1 : 0;
  const cublasStatus_t status = lt.cublasLtMatmul(
      handle.get(), plan.operation.get(), &alpha, staged.rhs, plan.a.get(), staged.lhs,
      plan.b.get(), &beta, staged.result, plan.result.get(), staged.result, plan.result.get(),
      &algorithm, operands.workspace, route.libraryBytes, static_cast<cudaStream_t>(stream));
  // If earlier work has ruined the context, only the driver says so.
  if (status != CUBLAS_STATUS_SUCCESS && !inspect(gpu, stream).capture)
    gpu.call("finish its work", gpu.driver.synchronizeStream, static_cast<CUstream>(stream));
  lt.check(status, "run a GEMM");
  if (route.product &&
      operands.enters(GemmStage::Finish, shape.m * shape.n * (4 + sizeOf(shape.result))))
    support.finishGemm(shape, operands, staged.result, route.call.n,
                       route.mode == ScaleMode::ScaleProduct, stream);
}

} // namespace f8c::runtime::cuda
