/// Writes down what cuBLASLt answers to each probe on the first GPU: its statuses, the algorithms
/// that it offers, and the bits of its result. test_hardware.py holds the stand-ins to such
/// records.

#include "lib/support/Files.h"
#include "runtime/hal/cuda/CublasLt.h"
#include "test/gpu-check/ProbeOperands.h"

#include <fmt/ranges.h>

#include <cuda.h>
#include <nlohmann/json.hpp>
#include <xxhash.h>

#include <bit>
#include <span>

namespace f8c::test {
namespace {

using Json = nlohmann::ordered_json;
using runtime::cuda::CublasLt;

constexpr std::size_t workspaceBytes = 32 << 20;

void check(CUresult status) {
  if (status != CUDA_SUCCESS)
    fail("the CUDA driver gave error {}", static_cast<int>(status));
}

Handle<void *> allocate(std::size_t bytes) {
  CUdeviceptr pointer = 0;
  check(cuMemAlloc(&pointer, bytes));
  return {std::bit_cast<void *>(pointer), [pointer](void *) { cuMemFree(pointer); }};
}

Handle<void *> upload(const std::string &bytes) {
  Handle<void *> memory = allocate(bytes.size());
  check(cuMemcpyHtoD(std::bit_cast<CUdeviceptr>(memory.get()), bytes.data(), bytes.size()));
  return memory;
}

/// A small result's bytes in hexadecimal, or else their hash.
std::string summarize(std::span<const std::uint8_t> bytes) {
  return bytes.size() <= 1024
             ? fmt::format("{:02x}", fmt::join(bytes, ""))
             : fmt::format("xxh3 {:016x}", XXH3_64bits(bytes.data(), bytes.size()));
}

/// One probe's descriptors, and the calls that take them.
class Question {
public:
  Question(cublasLtHandle_t handle, const Probe &probe) : handle(handle), probe(probe) {
    cublasLtMatmulDesc_t created = nullptr;
    lt.check(lt.cublasLtMatmulDescCreate(&created, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describe");
    operation = {created, lt.cublasLtMatmulDescDestroy};
    set(CUBLASLT_MATMUL_DESC_TRANSA, probe.transposesA ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, static_cast<std::int8_t>(probe.fastAccum));
    if (probe.a != CUDA_R_16BF) {
      set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, probe.aMode);
      set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, probe.bMode);
      set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, aScales.get());
      set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, bScales.get());
    }
    if (probe.bias) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias.get());
    }
  }

  Json ask() {
    if (!answer.contains("descriptor"))
      if (const std::optional<cublasLtMatmulAlgo_t> first = plan(); first && runs)
        multiply(*first);
    return answer;
  }

private:
  template <typename T>
  void set(cublasLtMatmulDescAttributes_t attribute, T value) {
    if (const cublasStatus_t status = lt.cublasLtMatmulDescSetAttribute(
            operation.get(), attribute, static_cast<const void *>(&value), sizeof(T)))
      answer["descriptor"] = status;
  }

  Handle<cublasLtMatrixLayout_t> layout(cudaDataType type, int rows, int columns) const {
    cublasLtMatrixLayout_t created = nullptr;
    const int ld = rows;
    lt.check(lt.cublasLtMatrixLayoutCreate(&created, type, rows, columns, ld), "describe");
    return {created, lt.cublasLtMatrixLayoutDestroy};
  }

  /// With those of its attributes that the library has.
  std::string describe(const cublasLtMatmulHeuristicResult_t &candidate) const {
    std::string text;
    for (const auto &[name, attribute, bytes] :
         {std::tuple{"id", CUBLASLT_ALGO_CONFIG_ID, 4},
          {"split_k", CUBLASLT_ALGO_CONFIG_SPLITK_NUM, 4},
          {"tile", CUBLASLT_ALGO_CONFIG_TILE_ID, 4},
          {"stages", CUBLASLT_ALGO_CONFIG_STAGES_ID, 4},
          {"cluster", CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, 2}}) {
      std::int32_t value = 0;
      std::size_t written = 0;
      if (lt.cublasLtMatmulAlgoConfigGetAttribute(&candidate.algo, attribute, &value, bytes,
                                                  &written) == CUBLAS_STATUS_SUCCESS)
        text += fmt::format("{} {}, ", name, value);
    }
    return text + fmt::format("workspace {}", candidate.workspaceSize);
  }

  /// Returns the first algorithm on offer. A probe that runs splits no sum, so that its bits do not
  /// depend on that choice.
  std::optional<cublasLtMatmulAlgo_t> plan() {
    cublasLtMatmulPreference_t created = nullptr;
    lt.check(lt.cublasLtMatmulPreferenceCreate(&created), "describe");
    const Handle<cublasLtMatmulPreference_t> owner(created, lt.cublasLtMatmulPreferenceDestroy);
    auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      lt.check(lt.cublasLtMatmulPreferenceSetAttribute(created, attribute, &value, sizeof value),
               "describe");
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspaceBytes);
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           runs ? CUBLASLT_REDUCTION_SCHEME_NONE : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    for (const auto matrix :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
      prefer(matrix, probe.alignment);

    std::array<cublasLtMatmulHeuristicResult_t, 4> candidates{};
    int count = 0;
    const cublasStatus_t status = lt.cublasLtMatmulAlgoGetHeuristic(
        handle, operation.get(), a.get(), b.get(), d.get(), d.get(), created,
        runs ? 1 : static_cast<int>(candidates.size()), candidates.data(), &count);
    answer["heuristic"] = status;
    if (status != CUBLAS_STATUS_SUCCESS || count == 0)
      return std::nullopt;
    for (const cublasLtMatmulHeuristicResult_t &candidate : std::span(candidates).first(count))
      answer["algorithms"].push_back(describe(candidate));
    return candidates.front().algo;
  }

  void multiply(const cublasLtMatmulAlgo_t &algorithm) {
    const Handle<void *> lhs = upload(operands.a), rhs = upload(operands.b),
                         result = upload(operands.d), workspace = allocate(workspaceBytes);
    const float alpha = 1, beta = probe.accumulates ? 1 : 0;
    const cublasStatus_t status =
        lt.cublasLtMatmul(handle, operation.get(), &alpha, lhs.get(), a.get(), rhs.get(), b.get(),
                          &beta, result.get(), d.get(), result.get(), d.get(), &algorithm,
                          workspace.get(), workspaceBytes, nullptr);
    answer["matmul"] = status;
    if (status != CUBLAS_STATUS_SUCCESS)
      return;
    std::vector<std::uint8_t> bytes(operands.d.size());
    check(cuMemcpyDtoH(bytes.data(), std::bit_cast<CUdeviceptr>(result.get()), bytes.size()));
    answer["bits"] = summarize(bytes);
  }

  const CublasLt &lt = CublasLt::get();
  cublasLtHandle_t handle;
  const Probe probe;
  const bool runs = probe.elements != Probe::Elements::None;
  /// Planning looks at the pointers to the scales but does not follow them, so any will do for it.
  const ProbeOperands operands{runs ? probe : Probe{.m = 16, .n = 16, .k = 16}};
  const Handle<void *> aScales = upload(operands.aScales), bScales = upload(operands.bScales),
                       bias = upload(operands.bias);
  const Handle<cublasLtMatrixLayout_t> a = probe.transposesA ? layout(probe.a, probe.k, probe.m)
                                                             : layout(probe.a, probe.m, probe.k),
                                       b = layout(probe.b, probe.k, probe.n),
                                       d = layout(probe.d, probe.m, probe.n);
  Handle<cublasLtMatmulDesc_t> operation;
  Json answer;
};

/// Makes the first GPU current, and returns what identifies it and its libraries.
Json openGpu() {
  CUcontext context = nullptr;
  check(cuInit(0));
  check(cuDevicePrimaryCtxRetain(&context, 0));
  check(cuCtxSetCurrent(context));
  std::array<char, 256> name{};
  int major = 0, minor = 0, driver = 0;
  check(cuDeviceGetName(name.data(), name.size(), 0));
  check(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
  check(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0));
  check(cuDriverGetVersion(&driver));
  return {{"gpu", name.data()},
          {"architecture", fmt::format("sm_{}{}", major, minor)},
          {"driver", driver},
          {"cublaslt", CublasLt::get().version}};
}

/// A probe that faults ruins the context, so the record then ends before it.
void record(const std::filesystem::path &path) {
  Json json = openGpu();
  const CublasLt &lt = CublasLt::get();
  cublasLtHandle_t handle = nullptr;
  lt.check(lt.cublasLtCreate(&handle), "start");
  const Handle<cublasLtHandle_t> owner(handle, lt.cublasLtDestroy);
  std::string fault;
  for (const Probe &probe : allProbes())
    try {
      Json answer = Question(handle, probe).ask();
      json["answers"][probe.name()] = std::move(answer);
    } catch (const Error &error) {
      fault = fmt::format("{}: {}", probe.name(), error.what());
      break;
    }
  writeFile(path, {json.dump(1), "\n"});
  if (!fault.empty())
    throw Error(fault);
  fmt::print("{} answers are in {}\n", json["answers"].size(), path.string());
}

} // namespace
} // namespace f8c::test

int main(int argc, char **argv) try {
  if (argc != 2 || argv[1][0] == '-') {
    std::fputs("usage: record-cublaslt FILE\n", stderr);
    return 2;
  }
  f8c::test::record(argv[1]);
  return 0;
} catch (const std::exception &error) {
  std::fprintf(stderr, "record-cublaslt: %s\n", error.what());
  return 1;
}
