/// The part of cuBLASLt that needs no GPU. A test holds it to the real library.

#include "test/fake-cuda/cublaslt/Descriptors.h"

#include "test/fake-cuda/driver/Calls.h"
#include "test/fake-cuda/driver/Settings.h"

using namespace f8c::fake;

namespace {

template <typename Handle>
cublasStatus_t create(std::string_view name, Handle *handle,
                      std::map<int, Attributes::Value> defaults) {
  return call<cublasStatus_t>(
      name, [&] { *handle = reinterpret_cast<Handle>(new Attributes(std::move(defaults))); });
}

std::pair<const char *, const char *> wordsFor(cublasStatus_t status) {
  switch (status) {
#define F8C_STATUS(name, text)                                                                     \
  case CUBLAS_STATUS_##name:                                                                       \
    return {"CUBLAS_STATUS_" #name, text}
    F8C_STATUS(SUCCESS, "success");
    F8C_STATUS(NOT_INITIALIZED, "no context or handle");
    F8C_STATUS(ALLOC_FAILED, "out of memory");
    F8C_STATUS(INVALID_VALUE, "an invalid value");
    F8C_STATUS(ARCH_MISMATCH, "the wrong architecture");
    F8C_STATUS(MAPPING_ERROR, "a mapping error");
    F8C_STATUS(EXECUTION_FAILED, "the launch failed");
    F8C_STATUS(INTERNAL_ERROR, "an internal error");
    F8C_STATUS(NOT_SUPPORTED, "not supported");
    F8C_STATUS(LICENSE_ERROR, "a licence error");
  }
  return {"unrecognized status", "unrecognized status"};
}

} // namespace

Attributes &Attributes::of(const void *handle) {
  require(handle != nullptr, invalid, "a descriptor is null");
  return *static_cast<Attributes *>(const_cast<void *>(handle));
}

void Attributes::set(int attribute, const void *from, std::size_t bytes) {
  const auto found = values.find(attribute);
  require(found != values.end() && from && bytes == found->second.bytes, invalid,
          "there is no attribute {} of {} bytes", attribute, bytes);
  std::memcpy(&found->second.bits, from, bytes);
}

void Attributes::get(int attribute, void *to, std::size_t bytes, std::size_t *written) const {
  const auto found = values.find(attribute);
  require(found != values.end() &&
              (bytes == 0 ? written != nullptr : to && bytes == found->second.bytes),
          invalid, "there is no attribute {} of {} bytes", attribute, bytes);
  if (bytes > 0)
    std::memcpy(to, &found->second.bits, bytes);
  if (written)
    *written = found->second.bytes;
}

size_t cublasLtGetVersion() { return Settings::get().cublasLtVersion; }
const char *cublasLtGetStatusName(cublasStatus_t status) { return wordsFor(status).first; }
const char *cublasLtGetStatusString(cublasStatus_t status) { return wordsFor(status).second; }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *handle, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  return create(__func__, handle,
                {{CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, {4, compute}},
                 {CUBLASLT_MATMUL_DESC_SCALE_TYPE, {4, scale}},
                 {CUBLASLT_MATMUL_DESC_POINTER_MODE, {4}},
                 {CUBLASLT_MATMUL_DESC_TRANSA, {4}},
                 {CUBLASLT_MATMUL_DESC_TRANSB, {4}},
                 {CUBLASLT_MATMUL_DESC_TRANSC, {4}},
                 {CUBLASLT_MATMUL_DESC_FILL_MODE, {4, CUBLAS_FILL_MODE_FULL}},
                 {CUBLASLT_MATMUL_DESC_EPILOGUE, {4, CUBLASLT_EPILOGUE_DEFAULT}},
                 {CUBLASLT_MATMUL_DESC_BIAS_POINTER, {8}},
                 {CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE, {8}},
                 {CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, {8}},
                 {CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, {8}},
                 {CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_BATCH_STRIDE, {8}},
                 {CUBLASLT_MATMUL_DESC_ALPHA_VECTOR_BATCH_STRIDE, {8}},
                 {CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, {4}},
                 {CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, {8}},
                 {CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, {8}},
                 {CUBLASLT_MATMUL_DESC_C_SCALE_POINTER, {8}},
                 {CUBLASLT_MATMUL_DESC_D_SCALE_POINTER, {8}},
                 {CUBLASLT_MATMUL_DESC_AMAX_D_POINTER, {8}},
                 {CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_DATA_TYPE, {4, -1}},
                 {CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_SCALE_POINTER, {8}},
                 {CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_AMAX_POINTER, {8}},
                 {CUBLASLT_MATMUL_DESC_FAST_ACCUM, {1}},
                 {CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, {4, -1}},
                 {CUBLASLT_MATMUL_DESC_A_SCALE_MODE, {4}},
                 {CUBLASLT_MATMUL_DESC_B_SCALE_MODE, {4}},
                 {CUBLASLT_MATMUL_DESC_C_SCALE_MODE, {4}},
                 {CUBLASLT_MATMUL_DESC_D_SCALE_MODE, {4}},
                 {CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_SCALE_MODE, {4}},
                 {CUBLASLT_MATMUL_DESC_D_OUT_SCALE_POINTER, {8}},
                 {CUBLASLT_MATMUL_DESC_D_OUT_SCALE_MODE, {4}}});
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *handle, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t ld) {
  return create(__func__, handle,
                {{CUBLASLT_MATRIX_LAYOUT_TYPE, {4, type}},
                 {CUBLASLT_MATRIX_LAYOUT_ORDER, {4, CUBLASLT_ORDER_COL}},
                 {CUBLASLT_MATRIX_LAYOUT_ROWS, {8, static_cast<int64_t>(rows)}},
                 {CUBLASLT_MATRIX_LAYOUT_COLS, {8, static_cast<int64_t>(columns)}},
                 {CUBLASLT_MATRIX_LAYOUT_LD, {8, ld}},
                 {CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, {4, 1}},
                 {CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, {8}},
                 {CUBLASLT_MATRIX_LAYOUT_PLANE_OFFSET, {8}}});
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *handle) {
  return create(__func__, handle,
                {{CUBLASLT_MATMUL_PREF_SEARCH_MODE, {4}},
                 {CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, {8}},
                 {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, {4, CUBLASLT_REDUCTION_SCHEME_MASK}},
                 {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, {4, 256}},
                 {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, {4, 256}},
                 {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, {4, 256}},
                 {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, {4, 256}},
                 {CUBLASLT_MATMUL_PREF_MAX_WAVES_COUNT, {4}},
                 {CUBLASLT_MATMUL_PREF_IMPL_MASK, {8, -1}}});
}

#define F8C_DESCRIPTOR(Kind, Attribute)                                                            \
  cublasStatus_t cublasLt##Kind##Destroy(cublasLt##Kind##_t handle) {                              \
    return call<cublasStatus_t>(__func__, [&] { delete reinterpret_cast<Attributes *>(handle); }); \
  }                                                                                                \
  cublasStatus_t cublasLt##Kind##SetAttribute(cublasLt##Kind##_t handle, Attribute attribute,      \
                                              const void *from, size_t bytes) {                    \
    return call<cublasStatus_t>(__func__,                                                          \
                                [&] { Attributes::of(handle).set(attribute, from, bytes); });      \
  }                                                                                                \
  cublasStatus_t cublasLt##Kind##GetAttribute(cublasLt##Kind##_t handle, Attribute attribute,      \
                                              void *to, size_t bytes, size_t *written) {           \
    return call<cublasStatus_t>(                                                                   \
        __func__, [&] { Attributes::of(handle).get(attribute, to, bytes, written); });             \
  }
F8C_DESCRIPTOR(MatmulDesc, cublasLtMatmulDescAttributes_t)
F8C_DESCRIPTOR(MatrixLayout, cublasLtMatrixLayoutAttribute_t)
F8C_DESCRIPTOR(MatmulPreference, cublasLtMatmulPreferenceAttributes_t)
