#include "runtime/hal/cuda/KnownDefects.h"

#include "lib/support/Shape.h"

namespace f8c::runtime::cuda {
namespace {

/// Every known defect is in this family of kernels.
constexpr std::int32_t defectiveAlgorithm = 66;

/// Returns the first cuBLASLt version that fixes the overlap defect, if `version` has it. On sm_10x
/// and sm_11x, `defectiveAlgorithm` can give wrong results while another kernel uses tensor memory,
/// as attention or a GEMM on another stream does.
std::optional<std::size_t> overlapFixFor(std::size_t version) {
  constexpr std::array<std::array<std::size_t, 2>, 4> affected = {
      {{120800, 120805}, {120900, 120902}, {130000, 130101}, {130200, 130202}}};
  for (const auto [first, fixed] : affected)
    if (version >= first && version < fixed)
      return fixed;
  return std::nullopt;
}

bool runsUnderMps(const Gpu &gpu) {
  CUdevice device = 0;
  gpu.check(gpu.driver.getDevice(&device, gpu.index), "open the GPU");
  // A driver before CUDA 12.3 does not know the attribute, and leaves the value alone.
  int enabled = 0;
  gpu.driver.getAttribute(&enabled, CU_DEVICE_ATTRIBUTE_MPS_ENABLED, device);
  return enabled != 0 || std::getenv("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE") != nullptr;
}

} // namespace

KnownDefects::KnownDefects(const Gpu &gpu) {
  const std::optional<std::size_t> fix = overlapFixFor(lt.version);
  const int major = gpu.capability / 10;
  wrongWhenOverlapped = fix && (major == 10 || major == 11);
  wrongInLargeClusters = major == 9 && runsUnderMps(gpu);
  if (fix && wrongWhenOverlapped)
    remark = fmt::format("algorithm {} is avoided, as it can be wrong beside other kernels until "
                         "cuBLASLt {}",
                         defectiveAlgorithm, CublasLt::spell(*fix));
  else if (wrongInLargeClusters)
    remark = "clusters of more than 2 blocks are avoided, as they can be wrong under MPS";
}

bool KnownDefects::affect(const cublasLtMatmulAlgo_t &algorithm, const GemmShape &call) const {
  if (lt.read<std::int32_t>(algorithm, CUBLASLT_ALGO_CONFIG_ID) != defectiveAlgorithm)
    return false;
  if (wrongWhenOverlapped)
    return true;
  if (wrongInLargeClusters) {
    const auto cluster = lt.read<std::uint16_t>(algorithm, CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID);
    if (cluster != CUBLASLT_CLUSTER_SHAPE_1x1x1 && cluster != CUBLASLT_CLUSTER_SHAPE_2x1x1 &&
        cluster != CUBLASLT_CLUSTER_SHAPE_1x2x1)
      return true;
  }
  // The algorithm can be wrong when its split-k count does not divide k, until CUDA 13.4 Update 1,
  // and when a row exceeds 2^31 bytes, until CUDA 13.2.
  const auto splits = lt.read<std::int32_t>(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM);
  const std::size_t rowBytes = std::max({byteSize(call.lhs, {call.transposedLhs ? call.m : call.k}),
                                         byteSize(call.rhs, {call.transposedRhs ? call.n : call.k}),
                                         byteSize(call.result, {call.n})});
  return call.k % std::max(splits, 1) != 0 || rowBytes > INT32_MAX;
}

} // namespace f8c::runtime::cuda
