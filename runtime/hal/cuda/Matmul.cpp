#include "runtime/hal/cuda/Matmul.h"

#include "runtime/hal/cuda/Capture.h"

#include <xxhash.h>

#include <bit>
#include <numeric>

namespace f8c::runtime::cuda {
namespace {

/// Values of `cublasLtMatmulMatrixScale_t`, of which CUDA 12.8's header lacks the last three.
enum LibraryMode : std::uint8_t { Vector32 = 2, OuterVector, Vector128, Block128x128 };
#if CUBLAS_VERSION >= 120900
static_assert(int{Vector32} == CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0 &&
              int{OuterVector} == CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F &&
              int{Vector128} == CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F &&
              int{Block128x128} == CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F);
#endif

/// Returns nothing for the default mode, since cuBLASLt before 12.8 does not know the attribute.
std::optional<std::int32_t> libraryModeOf(ScaleMode mode, const ScaleLayout &grid) {
  switch (mode) {
  case ScaleMode::OuterVector:
    return OuterVector;
  case ScaleMode::Blocks128:
    return grid.rows == 1 ? Vector128 : Block128x128;
  case ScaleMode::Mx:
    return Vector32;
  default:
    return std::nullopt;
  }
}

std::uint64_t hashOf(std::string_view text) { return XXH3_64bits(text.data(), text.size()); }

cudaDataType toCuda(DType type) {
  constexpr std::array types = {CUDA_R_32F, CUDA_R_16F, CUDA_R_16BF, CUDA_R_8F_E4M3,
                                CUDA_R_8F_E5M2};
  return types.at(static_cast<std::size_t>(type));
}

/// Returns the alignment in bytes of every row of a matrix. Only 16 bytes are assumed of the base
/// address, so that the choice of algorithm, and with it the result, depends on the shape alone.
std::uint32_t rowAlignment(DType type, std::int64_t columns) {
  return std::gcd(columns * static_cast<std::int64_t>(sizeOf(type)), 16);
}

/// Returns the size whose plan serves `size`: the next power of two, or three times one. A ragged
/// size stays ragged, so that the library chooses an algorithm that takes partial tiles.
std::int64_t plannedSizeFor(std::int64_t size) {
  const auto power = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(size)));
  const std::int64_t round =
      std::max<std::int64_t>(size <= power / 4 * 3 ? power / 4 * 3 : power, 64);
  return size % 128 == 0 ? round : round - gpuBlockPadding;
}

} // namespace

MatmulContext::MatmulContext(const Gpu &gpu) : gpu(gpu) {
  const Gpu::Scope scope = gpu.enter();
  cublasLtHandle_t created = nullptr;
  lt.check(lt.cublasLtCreate(&created), "start");
  handle = {created, [&gpu, destroy = lt.cublasLtDestroy](cublasLtHandle_t owned) {
              gpu.releaseWhenIdle(std::bind_front(destroy, owned));
            }};
}

template <typename T>
void Matmul::set(cublasLtMatmulDescAttributes_t attribute, T value) const {
  lt.check(lt.cublasLtMatmulDescSetAttribute(operation.get(), attribute,
                                             static_cast<const void *>(&value), sizeof(T)),
           "describe a GEMM");
}

Matmul::Matmul(const MatmulContext &context, const GemmShape &call) : call(call), context(context) {
  cublasLtMatmulDesc_t created = nullptr;
  lt.check(lt.cublasLtMatmulDescCreate(&created, CUBLAS_COMPUTE_32F, CUDA_R_32F),
           "describe a GEMM");
  operation = {created, lt.cublasLtMatmulDescDestroy};
  a = describe(call.rhs, call.n, call.k, call.transposedRhs);
  b = describe(call.lhs, call.m, call.k, call.transposedLhs);
  result = describe(call.result, call.m, call.n, /*transposed=*/false);
  set<std::int32_t>(CUBLASLT_MATMUL_DESC_TRANSA, call.transposedRhs ? CUBLAS_OP_N : CUBLAS_OP_T);
  set<std::int32_t>(CUBLASLT_MATMUL_DESC_TRANSB, call.transposedLhs ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (call.fastAccum)
    set<std::int8_t>(CUBLASLT_MATMUL_DESC_FAST_ACCUM, 1);
  if (const std::optional<std::int32_t> mode = libraryModeOf(call.mode, call.rhsScales))
    set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, *mode);
  if (const std::optional<std::int32_t> mode = libraryModeOf(call.mode, call.lhsScales))
    set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, *mode);
  if (call.bias)
    set<std::uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  // The library takes the bias's alignment from its pointer, and a caller's may have only 16 bytes.
  const float *leastAligned = static_cast<const float *>(context.placeholder.get()) + 4;
  setPointers(leastAligned, leastAligned, leastAligned);
  algorithms = findAlgorithms();
}

/// A row-major matrix is the column-major matrix of its transpose.
Handle<cublasLtMatrixLayout_t> Matmul::describe(DType type, std::int64_t rows, std::int64_t columns,
                                                bool transposed) const {
  cublasLtMatrixLayout_t layout = nullptr;
  const std::int64_t height = transposed ? rows : columns, width = transposed ? columns : rows;
  lt.check(lt.cublasLtMatrixLayoutCreate(&layout, toCuda(type), height, width, height),
           "describe a matrix");
  return {layout, lt.cublasLtMatrixLayoutDestroy};
}

void Matmul::resize(cublasLtMatrixLayout_t layout, std::int64_t rows, std::int64_t columns,
                    bool transposed) const {
  const std::int64_t height = transposed ? rows : columns, width = transposed ? columns : rows;
  for (const auto &[attribute, value] : {std::pair{CUBLASLT_MATRIX_LAYOUT_ROWS, height},
                                         {CUBLASLT_MATRIX_LAYOUT_COLS, width},
                                         {CUBLASLT_MATRIX_LAYOUT_LD, height}})
    lt.check(lt.cublasLtMatrixLayoutSetAttribute(layout, attribute, &value, sizeof value),
             "describe a matrix");
}

void Matmul::setPointers(const float *lhsInverse, const float *rhsInverse, const void *bias) const {
  if (isNative(call.mode)) {
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, rhsInverse);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, lhsInverse);
  }
  if (call.bias)
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
}

std::vector<cublasLtMatmulAlgo_t> Matmul::findAlgorithms() const {
  cublasLtMatmulPreference_t created = nullptr;
  lt.check(lt.cublasLtMatmulPreferenceCreate(&created), "describe a GEMM");
  const Handle<cublasLtMatmulPreference_t> preference(created, lt.cublasLtMatmulPreferenceDestroy);
  auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    lt.check(lt.cublasLtMatmulPreferenceSetAttribute(created, attribute, &value, sizeof value),
             "describe a GEMM");
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{call.libraryBytes});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
         rowAlignment(call.rhs, call.transposedRhs ? call.n : call.k));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
         rowAlignment(call.lhs, call.transposedLhs ? call.m : call.k));
  for (const auto output :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    prefer(output, rowAlignment(call.result, call.n));

  int offered = 0;
  // The other reduction schemes add partial sums in the result's type, which rounds more than once.
  // With a long k, every split-k candidate may have a known defect, so the second round asks for
  // algorithms that do not split.
  for (const std::uint32_t scheme :
       {CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, CUBLASLT_REDUCTION_SCHEME_NONE}) {
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, scheme);
    // If a defective family of algorithms is avoided, the first few candidates may all belong to
    // it.
    std::vector<cublasLtMatmulHeuristicResult_t> candidates(context.defects.advice() ? 64 : 8);
    int count = 0;
    const cublasStatus_t status = lt.cublasLtMatmulAlgoGetHeuristic(
        context.handle.get(), operation.get(), a.get(), b.get(), result.get(), result.get(),
        created, static_cast<int>(candidates.size()), candidates.data(), &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED)
      continue;
    lt.check(status, "choose an algorithm");
    offered += count;
    std::vector<cublasLtMatmulAlgo_t> sound;
    for (const cublasLtMatmulHeuristicResult_t &candidate : std::span(candidates).first(count))
      if (candidate.state == CUBLAS_STATUS_SUCCESS && !context.defects.affect(candidate.algo, call))
        sound.push_back(candidate.algo);
    if (!sound.empty())
      return sound;
  }
  throw GemmRefusal(offered == 0 ? "cuBLASLt offers no algorithm"
                                 : "cuBLASLt offers only algorithms with a known defect");
}

std::vector<std::uint32_t> Matmul::alternatives() const {
  auto splitsOf = [&](std::uint32_t index) {
    return lt.read<std::int32_t>(algorithms[index], CUBLASLT_ALGO_CONFIG_SPLITK_NUM);
  };
  std::vector<std::uint32_t> others;
  for (std::uint32_t index = 1; index < algorithms.size(); ++index)
    if (splitsOf(index) == splitsOf(0))
      others.push_back(index);
  return others;
}

cublasStatus_t Matmul::multiply(const GemmOperands &operands, bool accumulate,
                                const cublasLtMatmulAlgo_t &algorithm, Stream stream) const {
  const float alpha = 1, beta = accumulate ? 1 : 0;
  return lt.cublasLtMatmul(context.handle.get(), operation.get(), &alpha, operands.rhs, a.get(),
                           operands.lhs, b.get(), &beta, operands.result, result.get(),
                           operands.result, result.get(), &algorithm, operands.workspace,
                           call.libraryBytes, static_cast<cudaStream_t>(stream));
}

bool Matmul::runNearby(const GemmShape &sized, const GemmOperands &operands, Stream stream) {
  resize(a.get(), sized.n, sized.k, sized.transposedRhs);
  resize(b.get(), sized.m, sized.k, sized.transposedLhs);
  resize(result.get(), sized.m, sized.n, /*transposed=*/false);
  setPointers(operands.lhsInverse, operands.rhsInverse, operands.bias);
  operands.enters(GemmStage::Multiply);
  for (const cublasLtMatmulAlgo_t &algorithm : algorithms) {
    if (context.defects.affect(algorithm, sized))
      continue;
    if (const cublasStatus_t status = multiply(operands, sized.accumulate, algorithm, stream);
        !CublasLt::isRefusal(status)) {
      checkRun(status, stream);
      return true;
    }
  }
  return false;
}

void Matmul::run(const GemmOperands &operands, bool accumulate, std::uint32_t algorithm,
                 Stream stream) {
  setPointers(operands.lhsInverse, operands.rhsInverse, operands.bias);
  operands.enters(GemmStage::Multiply);
  const std::size_t wanted = algorithm < algorithms.size() ? algorithm : 0;
  cublasStatus_t status = multiply(operands, accumulate, algorithms[wanted], stream);
  for (std::size_t next = 0; CublasLt::isRefusal(status) && next < algorithms.size(); ++next)
    if (next != wanted) {
      status = multiply(operands, accumulate, algorithms[next], stream);
      if (status == CUBLAS_STATUS_SUCCESS)
        algorithms[wanted] = algorithms[next];
    }
  checkRun(status, stream);
}

void Matmul::checkRun(cublasStatus_t status, Stream stream) const {
  // Only the driver reports a sticky error from earlier work, so ask it before blaming cuBLASLt.
  if (const Gpu &gpu = context.gpu; status != CUBLAS_STATUS_SUCCESS &&
                                    !CublasLt::isRefusal(status) && !inspect(gpu, stream).capture)
    gpu.call("finish its work", gpu.driver.synchronizeStream, static_cast<CUstream>(stream));
  lt.check(status, "run a GEMM");
}

Matmuls::Matmuls(const Gpu &gpu)
    : context(gpu),
      library(hashOf(fmt::format("{} {} {}", gpu.name, gpu.multiprocessors, context.lt.version))) {}

Matmul &Matmuls::matmulFor(GemmShape call) {
  call.accumulate = false;
  call.algorithm = {};
  if (planned.size() == maxPlans && !planned.contains(call))
    planned.clear();
  return planned.try_emplace(call, context, call).first->second;
}

Matmul *Matmuls::sharedMatmulFor(const GemmShape &call) {
  if (!call.isGroup)
    return nullptr;
  GemmShape key = call;
  key.accumulate = false;
  (key.dynamicK ? key.k : key.m) = plannedSizeFor(key.dynamicK ? key.k : key.m);
  if (shared.size() == maxPlans && !shared.contains(key))
    shared.clear();
  const auto [entry, isNew] = shared.try_emplace(key);
  try {
    return isNew ? &entry->second.emplace(context, key) : entry->second ? &*entry->second : nullptr;
  } catch (const GemmRefusal &) {
    return nullptr;
  }
}

void Matmuls::plan(const GemmShape &call) {
  const auto scopes = context.enter();
  const std::scoped_lock lock(mutex);
  if (!sharedMatmulFor(call))
    matmulFor(call);
}

std::vector<GemmAlgorithm> Matmuls::otherAlgorithms(const GemmShape &call) {
  const auto scopes = context.enter();
  const std::scoped_lock lock(mutex);
  std::vector<GemmAlgorithm> others;
  for (const std::uint32_t index : matmulFor(call).alternatives())
    others.push_back({.library = library, .index = index});
  return others;
}

void Matmuls::run(const GemmShape &call, const GemmOperands &operands, Stream stream) {
  const auto scopes = context.enter();
  const std::scoped_lock lock(mutex);
  if (Matmul *nearby = sharedMatmulFor(call); nearby && nearby->runNearby(call, operands, stream))
    return;
  matmulFor(call).run(operands, call.accumulate,
                      call.algorithm.library == library ? call.algorithm.index : 0, stream);
}

} // namespace f8c::runtime::cuda
