#pragma once

/// The rewrite of a GEMM into a call of cuBLASLt and the passes that the call needs around it.
///
/// A route is a plan of its own, and is not spliced into the model's plan, because it depends on
/// the token count and because the library may refuse it in the middle of a pass. All that its
/// passes write lies in one workspace, so another route can take its place and move nothing else.

#include "lib/plan/Plan.h"
#include "lib/target/GemmMethod.h"

#include <functional>
#include <memory>

namespace f8c {

struct GemmRoute {
  /// The first buffers of every route. The workspace starts with the library's own part.
  enum Operand : std::uint8_t { Result, Lhs, Rhs, LhsScales, RhsScales, Bias, Workspace };

  /// Returns nothing if the method is direct, but the library would write a padded result.
  static std::optional<GemmRoute> of(const GemmShape &shape, GemmMethod method,
                                     std::size_t libraryBytes);
  /// Returns the route of the first of `methodsFor` that takes this size.
  static GemmRoute best(const GemmShape &shape, const TargetInfo &target,
                        std::size_t cublasLtVersion = SIZE_MAX);

  GemmMethod method;
  /// What the library is asked for in the plan's one `Gemm` step, with padded sizes.
  GemmShape call;
  Plan plan;
  std::size_t workspaceBytes;
  /// Whether the route replaces one that was refused after memory was laid out for it, and needs a
  /// larger workspace than that one did.
  bool outgrowsWorkspace = false;
};

/// How one device, or a model of it, runs GEMMs. Neither function is given an empty one.
struct GemmRules {
  /// Returns the rules of a GPU whose cuBLASLt has every mode and refuses nothing. They keep
  /// the routes that they find, so they are for one thread.
  static GemmRules ofGpu(const TargetInfo &target);

  std::function<std::size_t(const GemmShape &)> workspaceOf;
  /// Null on a device that takes every GEMM as it is.
  std::function<std::shared_ptr<const GemmRoute>(const GemmShape &)> routeOf = nullptr;
};

/// Returns the workspace that a grouped GEMM gets, which suits a group that has all the rows.
std::size_t groupWorkspaceOf(const Plan &plan, const Gemm &gemm, const Dims &dims,
                             const std::function<std::size_t(const GemmShape &)> &workspaceOf);

/// Returns the route of a step, or null unless it is a GEMM that has one.
std::shared_ptr<const GemmRoute> routeOf(const Plan &plan, const Step &step, const Dims &dims,
                                         const GemmRules &rules);

} // namespace f8c
