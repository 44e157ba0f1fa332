#pragma once

/// What the two casters share: which of a plan's casts a `CastChoice` stands for.

#include "f8c/Function.h"
#include "lib/plan/WeightCasts.h"
#include "lib/support/Fail.h"

namespace f8c::runtime {

/// The casts of one parameter of a plan, which must outlive this.
class CastSelection {
public:
  /// Throws unless `findCastPair` finds them.
  CastSelection(const Plan &plan, std::size_t index) {
    if (index >= plan.parameters.size())
      fail("expected the position of a parameter to be below {}, but got {}",
           plan.parameters.size(), index);
    parameter = plan.parameters[index].value;
    const std::optional<CastPair> pair = findCastPair(plan, index);
    if (!pair)
      fail("cannot cast {} apart from its calls, because more than the float8 GEMMs of one recipe "
           "read it",
           plan.buffers[parameter].describe());
    for (const auto &[cast, slot] : {std::pair(pair->forward, &CastViews::forward),
                                     std::pair(pair->backward, &CastViews::backward)})
      if (cast && cast->inverseScales)
        all.push_back({cast->matrix, *cast->inverseScales, hashFormat(plan, *cast), slot});
  }

  struct Cast {
    BufferId matrix, scales;
    std::uint64_t format;
    CastViews::Cast CastViews::*slot;
  };
  /// Throws if the choice is empty, or has a backward cast that the plan lacks.
  std::span<const Cast> select(CastChoice choice) const {
    if (!choice.forward && !choice.backward)
      fail("expected a choice of at least one cast");
    if (choice.backward && all.size() < 2)
      fail("the module has no backward cast of the weight, since its input is frozen");
    return {all.begin() + (choice.forward ? 0 : 1), all.begin() + (choice.backward ? 2 : 1)};
  }

  BufferId parameter;

private:
  /// The forward cast, and then any backward one.
  std::vector<Cast> all;
};

} // namespace f8c::runtime
