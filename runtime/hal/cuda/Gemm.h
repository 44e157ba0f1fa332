#pragma once

#include "runtime/hal/cuda/GemmCheck.h"
#include "runtime/hal/cuda/Support.h"

#include <mutex>

namespace f8c::runtime::cuda {

/// GEMMs on cuBLASLt. Each takes the fastest route that passes its trial and that the library
/// accepts, and moves on to the next if the library refuses it later.
class Gemm {
public:
  Gemm(const Gpu &gpu, const SupportKernels &support);

  /// Runs every trial that a GEMM like this one may need, whatever its sizes.
  void check(const GemmShape &shape);
  /// Returns the size of the workspace.
  std::size_t prepare(const GemmShape &shape);
  std::vector<GemmAlgorithm> otherAlgorithms(const GemmShape &shape);
  void run(const GemmShape &shape, const GemmOperands &operands, Stream stream);

  /// Tries the GEMMs of the presets, so that `fallbacks` need not wait for a model. Returns each
  /// preset's name and the route of its forward GEMM, such as "rowwise as outer_vec".
  std::vector<std::string> tryPresets();
  /// For each faster method that has been passed over: a phrase such as "outer_vec is refused", and
  /// the reason.
  Facts fallbacks();
  std::size_t fallbackCount();
  const KnownDefects &defects() const { return context.defects; }

private:
  struct Plan {
    /// Its place among `methodsFor`.
    std::size_t rank;
    std::unique_ptr<Matmul> matmul;
    /// What `prepare` answers. A route that is taken later may need more.
    std::size_t workspaceBytes;
  };

  /// Makes the context current and takes the lock. The library may load code when it plans a GEMM
  /// or first runs one, and a capture may bring a new token count, so it also steps outside that.
  auto enter();
  /// Also notes a faster mode that a later version of the library would have.
  std::vector<GemmMethod> methodsOf(const GemmShape &shape);
  /// Notes the method as a fallback's cause if it fails its trial.
  bool passes(const GemmShape &shape, GemmMethod method);
  void noteFailure(const GemmShape &shape, GemmMethod method, std::string_view how,
                   const std::string &reason);
  Plan &planFor(GemmShape shape);
  /// Takes the first route that works from this rank on.
  Plan makePlan(const GemmShape &shape, std::size_t firstRank);
  void run(const Plan &plan, const GemmShape &shape, GemmOperands operands, Stream stream) const;

  const Gpu &gpu;
  const MatmulContext context;
  const std::string architecture;
  /// For `GemmAlgorithm`.
  const std::uint64_t library;
  std::mutex mutex;
  GemmCheck trials;
  std::map<GemmShape, Plan> plans;
  /// As `fallbacks` gives them.
  std::map<std::string, std::string> failures;
};

} // namespace f8c::runtime::cuda
