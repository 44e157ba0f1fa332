#pragma once

#include "lib/plan/Cost.h"
#include "lib/plan/GemmRoute.h"
#include "runtime/schedule/RematPlan.h"

namespace f8c::runtime {

/// A model of the time that a plan's steps take at one size. Its unit, *work*, is the time to move
/// one byte; FLOPs and launches are converted by the target's `MachineModel`. A GEMM costs what all
/// the steps of its route do.
class CostModel {
public:
  CostModel(const DependencyGraph &graph, const Dims &dims, const GemmRules &rules);

  /// A part's work is `workOfPart`, plus `workOfWrite` for each write that is on.
  double workOfPart(std::uint32_t part) const { return parts[part].work; }
  double workOfWrite(std::uint32_t write) const { return writes[write]; }
  double workOfLaunch() const { return launch; }

  struct Total {
    double work = 0, flops = 0;
  };
  /// Returns the sum over both passes.
  Total totalOf(const RematPlan &remat) const;

private:
  const DependencyGraph &graph;
  std::vector<Total> parts;
  std::vector<double> writes;
  double launch;
};

} // namespace f8c::runtime
