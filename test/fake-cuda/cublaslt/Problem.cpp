/// What cuBLASLt supports, by its manual and by the records in test/data/hardware. On GPUs that
/// have no record, it also refuses what users have seen the library refuse.

#include "test/fake-cuda/cublaslt/Problem.h"

#include "lib/support/Shape.h"
#include "test/fake-cuda/Refusal.h"
#include "test/fake-cuda/driver/Settings.h"

#include <algorithm>

namespace f8c::fake {
namespace {

constexpr ScaleMode scalar = CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F,
                    mx = CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0,
                    outerVector = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F,
                    vector128 = CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F,
                    square128 = CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F;

bool isAligned(const void *pointer, std::uintptr_t bytes) {
  return reinterpret_cast<std::uintptr_t>(pointer) % bytes == 0;
}

bool isTransposed(const Attributes &operation, cublasLtMatmulDescAttributes_t attribute) {
  const int value = operation.as(attribute);
  require(value == CUBLAS_OP_N || value == CUBLAS_OP_T, invalid, "{} is no operation", value);
  return value == CUBLAS_OP_T;
}

ScaleMode modeOf(const Attributes &operation, cublasLtMatmulDescAttributes_t attribute) {
  const int value = operation.as(attribute);
  require(value >= scalar && value <= square128, invalid, "{} is no scale mode", value);
  return static_cast<ScaleMode>(value);
}

void checkModelled(const Attributes &operation) {
  require(operation.as(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE) == CUBLAS_COMPUTE_32F &&
              operation.as(CUBLASLT_MATMUL_DESC_SCALE_TYPE) == CUDA_R_32F,
          unsupported, "the compute and scale types must be f32");
  const int epilogue = operation.as(CUBLASLT_MATMUL_DESC_EPILOGUE);
  require(epilogue == CUBLASLT_EPILOGUE_DEFAULT || epilogue == CUBLASLT_EPILOGUE_BIAS, unsupported,
          "epilogue {} is not modelled", epilogue);
  require(operation.as<unsigned>(CUBLASLT_MATMUL_DESC_POINTER_MODE) <= CUBLASLT_POINTER_MODE_DEVICE,
          unsupported, "vectors of alpha are not modelled");
  require(operation.as(CUBLASLT_MATMUL_DESC_TRANSC) == CUBLAS_OP_N, unsupported, "C is transposed");
  require(!operation.as<const void *>(CUBLASLT_MATMUL_DESC_C_SCALE_POINTER), unsupported,
          "C has a scale");
  require(modeOf(operation, CUBLASLT_MATMUL_DESC_C_SCALE_MODE) == scalar &&
              modeOf(operation, CUBLASLT_MATMUL_DESC_D_SCALE_MODE) == scalar,
          unsupported, "block scales of C and D are not modelled");
}

void checkWide(const Problem &problem) {
  const auto &[a, b, c, d] = std::tie(problem.a, problem.b, problem.c, problem.d);
  require(a.type == b.type && c.type == d.type && (c.type == a.type || c.type == CUDA_R_32F),
          unsupported, "the types do not go together");
  require(!problem.fastAccum, invalid, "fast accumulation is for float8 only");
  require(!a.scales && !b.scales && a.mode == scalar && b.mode == scalar, unsupported,
          "only float8 has scales");
}

void checkFloat8Types(const Problem &problem) {
  const auto &[a, b, c, d] = std::tie(problem.a, problem.b, problem.c, problem.d);
  require(problem.capability >= 89, unsupported, "float8 needs sm_89");
  require(isFloat8(b.type) && (a.type == CUDA_R_8F_E4M3 || b.type == CUDA_R_8F_E4M3), unsupported,
          "one operand must be e4m3, and the other float8");
  const bool narrows = isFloat8(d.type) && bytesOf(c.type) == 2 &&
                       (d.type == CUDA_R_8F_E4M3 || a.type != b.type) &&
                       (a.mode == scalar || a.mode == mx);
  require(!isFloat8(c.type) && (c.type == d.type || narrows), unsupported,
          "the types of C and D do not go together");
}

void checkFloat8Layout(const Problem &problem) {
  const auto &[a, b, c, d] = std::tie(problem.a, problem.b, problem.c, problem.d);
  require((a.isAlongK && b.isAlongK) || (problem.capability / 10 == 10 && a.mode == scalar),
          unsupported, "float8 on sm_{} must be TN", problem.capability);
  require(problem.k % 16 == 0, unsupported, "k = {} must be a multiple of 16", problem.k);
  require(problem.m % 16 == 0 || problem.capability == 90, unsupported,
          "m = {} must be a multiple of 16", problem.m);
  for (const Matrix &matrix : std::initializer_list<Matrix>{a, b, c, d})
    require(matrix.ld * bytesOf(matrix.type) % 16 == 0, unsupported,
            "a leading dimension of {} is not a multiple of 16 bytes", matrix.ld);
}

void checkScales(const Problem &problem) {
  const auto [first, second] = std::minmax(problem.a.mode, problem.b.mode);
  const bool isHopper = problem.capability == 90, has128 = first == vector128;
  require(first == second || has128, invalid, "scale modes {} and {} do not go together",
          static_cast<int>(problem.a.mode), static_cast<int>(problem.b.mode));
  require((first == second && (first == scalar || (first == mx && problem.capability >= 100) ||
                               (first == outerVector && isHopper))) ||
              (has128 && isHopper),
          unsupported, "sm_{} has no scale modes {} and {}", problem.capability,
          static_cast<int>(problem.a.mode), static_cast<int>(problem.b.mode));
  require(first == scalar || cublasLtGetVersion() >= (first == mx ? 120800 : 120900), unsupported,
          "this version lacks the scale mode");
  for (const Operand &operand : {problem.a, problem.b}) {
    require(operand.scales || first == scalar, invalid, "only a scalar scale may be null");
    require(isAligned(operand.scales, 16), unsupported, "a scale is not aligned to 16 bytes");
  }
  require(!has128 || (problem.n % 4 == 0 && !problem.fastAccum), unsupported,
          "128-blocks need n to be a multiple of 4, and no fast accumulation");
  require(first != mx || problem.k % 32 == 0, unsupported, "MX needs k to be a multiple of 32");
}

void checkEpilogue(const Problem &problem) {
  require(isFloat8(problem.d.type) || (!problem.resultScale && !problem.resultAmax), unsupported,
          "only a float8 D has a scale or an amax");
  require(isAligned(problem.resultScale, 16), unsupported, "D's scale is not aligned to 16 bytes");
  require(problem.hasBias == (problem.bias != nullptr), invalid,
          "a bias needs both its epilogue and its pointer");
  require(isAligned(problem.bias, problem.hasFloat8() ? 16 : bytesOf(problem.biasType)),
          unsupported, "the bias is misaligned");
}

void checkFault(const Problem &problem) {
  const std::string &fault = Settings::get().fault;
  const bool hasBlocks = problem.a.mode != scalar && problem.a.mode != outerVector;
  const bool refuses = fault == "refuses-all" ||
                       (fault == "refuses-modes" && problem.a.mode != scalar) ||
                       (fault == "refuses-float8" && problem.hasFloat8()) ||
                       (fault == "refuses-bias" && problem.hasBias) ||
                       (fault == "refuses-short-blocks" && hasBlocks && problem.k % 128 != 0);
  require(!refuses, unsupported, "it plays a library that {}", fault);
}

} // namespace

std::int64_t bytesOf(cudaDataType type) {
  switch (type) {
  case CUDA_R_32F:
    return 4;
  case CUDA_R_16F:
  case CUDA_R_16BF:
    return 2;
  case CUDA_R_8F_E4M3:
  case CUDA_R_8F_E5M2:
    return 1;
  default:
    refuse(unsupported, "type {} is not modelled", static_cast<int>(type));
  }
}

Matrix::Matrix(const Attributes &layout)
    : type(layout.as<cudaDataType>(CUBLASLT_MATRIX_LAYOUT_TYPE)),
      rows(layout.as<std::int64_t>(CUBLASLT_MATRIX_LAYOUT_ROWS)),
      columns(layout.as<std::int64_t>(CUBLASLT_MATRIX_LAYOUT_COLS)),
      ld(layout.as<std::int64_t>(CUBLASLT_MATRIX_LAYOUT_LD)) {
  require(layout.as(CUBLASLT_MATRIX_LAYOUT_ORDER) == CUBLASLT_ORDER_COL &&
              layout.as(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) == 1,
          unsupported, "only single column-major matrices are modelled");
  require(rows > 0 && columns > 0 && ld >= rows, invalid,
          "a matrix cannot be {} x {} with a leading dimension of {}", rows, columns, ld);
  require(std::max(ld, columns) <= INT32_MAX, unsupported, "a size passes 2^31");
}

std::int64_t Operand::scaleIndex(std::int64_t r, std::int64_t l) const {
  static const bool misreads = Settings::get().fault == "misreads-scales";
  return documentedIndex(misreads ? outer() - 1 - r : r, l);
}

std::int64_t Operand::documentedIndex(std::int64_t r, std::int64_t l) const {
  const std::int64_t blocks = ceilDiv(inner(), 128);
  switch (mode) {
  case outerVector:
    return r;
  case vector128:
    return (l / 128 * outer()) + r;
  case square128:
    return (r / 128 * roundUp(blocks, 4)) + (l / 128);
  case mx:
    return (((r / 128 * blocks) + (l / 128)) * 512) + (r % 32 * 16) + (r % 128 / 32 * 4) +
           (l / 32 % 4);
  default:
    return 0;
  }
}

std::size_t Operand::scaleBytes() const {
  const std::int64_t count = documentedIndex(outer() - 1, inner() - 1) + 1;
  return mode == mx ? roundUp(count, 512) : roundUp(count, mode == square128 ? 4 : 1) * 4;
}

Problem::Problem(const Attributes &operation, std::span<const cublasLtMatrixLayout_t, 4> layouts,
                 int capability)
    : a{Matrix(Attributes::of(layouts[0])), isTransposed(operation, CUBLASLT_MATMUL_DESC_TRANSA),
        modeOf(operation, CUBLASLT_MATMUL_DESC_A_SCALE_MODE),
        operation.as<const void *>(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER)},
      b{Matrix(Attributes::of(layouts[1])), !isTransposed(operation, CUBLASLT_MATMUL_DESC_TRANSB),
        modeOf(operation, CUBLASLT_MATMUL_DESC_B_SCALE_MODE),
        operation.as<const void *>(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER)},
      c(Attributes::of(layouts[2])), d(Attributes::of(layouts[3])), capability(capability),
      fastAccum(operation.as<std::int8_t>(CUBLASLT_MATMUL_DESC_FAST_ACCUM) != 0),
      hasBias(operation.as(CUBLASLT_MATMUL_DESC_EPILOGUE) == CUBLASLT_EPILOGUE_BIAS),
      hasDeviceScalars(operation.as(CUBLASLT_MATMUL_DESC_POINTER_MODE) ==
                       CUBLASLT_POINTER_MODE_DEVICE),
      biasType(hasFloat8() && c.type == CUDA_R_32F ? CUDA_R_16BF : c.type),
      bias(operation.as<const void *>(CUBLASLT_MATMUL_DESC_BIAS_POINTER)),
      resultScale(operation.as<const float *>(CUBLASLT_MATMUL_DESC_D_SCALE_POINTER)),
      resultAmax(operation.as<float *>(CUBLASLT_MATMUL_DESC_AMAX_D_POINTER)) {
  checkModelled(operation);
  require(b.inner() == k && c.rows == m && c.columns == n && d.rows == m && d.columns == n, invalid,
          "the sizes do not agree: op(A) is {} x {}, op(B) is {} x {}, and D is {} x {}", m, k,
          b.inner(), n, d.rows, d.columns);
  const int givenBiasType = operation.as(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE);
  require(givenBiasType == -1 || givenBiasType == biasType, unsupported,
          "the bias has another type");
  if (hasFloat8()) {
    checkFloat8Types(*this);
    checkFloat8Layout(*this);
    checkScales(*this);
  } else {
    checkWide(*this);
  }
  checkEpilogue(*this);
  checkFault(*this);
}

} // namespace f8c::fake
