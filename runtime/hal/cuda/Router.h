#pragma once

#include "runtime/hal/cuda/GemmCheck.h"

#include <map>
#include <mutex>

namespace f8c::runtime::cuda {

/// Gives each GEMM the fastest route that passes its trial and that cuBLASLt accepts.
class Router : public GemmRouter {
public:
  Router(Backend &backend, Matmuls &matmuls, const GemmPasses &passes);

  std::shared_ptr<const GemmRoute> routeOf(const GemmShape &shape) override;
  std::shared_ptr<const GemmRoute> reroute(const GemmShape &shape, const GemmRoute &refused,
                                           const GemmRefusal &refusal) override;
  void adopt(const GemmShape &shape, std::shared_ptr<const GemmRoute> route) override;
  DeviceMemory allocateOn(Stream stream, std::size_t bytes) const override;
  const GemmPasses &passes() const override { return gemmPasses; }

  /// Returns the workspace size of a GEMM's first route, for which schedules reserve memory.
  std::size_t workspaceOf(const GemmShape &shape);
  /// Runs every trial that a GEMM like this one may need, whatever its sizes.
  void check(const GemmShape &shape);

  /// Tries the GEMMs of the presets, so that `fallbacks` need not wait for a model. Returns each
  /// preset's name and the route of its forward GEMM, such as "rowwise as outer_vec".
  std::vector<std::string> tryPresets();
  /// Returns, for each faster method that was skipped, a phrase such as "outer_vec is refused" and
  /// the reason.
  Facts fallbacks();
  std::size_t fallbackCount();

private:
  struct Routes {
    std::shared_ptr<const GemmRoute> first, current = first;
  };

  /// Returns the methods for a GEMM, fastest first. If a later cuBLASLt would have a faster scale
  /// mode, records that as a fallback's cause. This method and those below need `mutex`.
  std::vector<GemmMethod> methodsOf(const GemmShape &shape);
  /// Returns whether a method passes its trial, and notes it as a fallback's cause if not.
  bool passesTrial(const GemmShape &shape, GemmMethod method);
  void noteFailure(const GemmShape &shape, GemmMethod method, std::string_view how,
                   const std::string &reason);
  Routes &routesOf(GemmShape shape);
  /// Returns the route of the first of `methods` that works. Throws if none does.
  GemmRoute findRoute(const GemmShape &shape, std::span<const GemmMethod> methods);

  Matmuls &matmuls;
  const MatmulContext &context = matmuls.context;
  const TargetInfo target = TargetInfo::gpu(context.gpu.capability);
  const GemmPasses &gemmPasses;

  std::mutex mutex;
  GemmCheck trials;
  std::map<GemmShape, Routes> routes;
  /// Maps each phrase that `fallbacks` returns to its reason.
  std::map<std::string, std::string> failures;
};

} // namespace f8c::runtime::cuda
