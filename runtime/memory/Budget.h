#pragma once

#include "runtime/memory/LayerMemory.h"
#include "runtime/schedule/Curve.h"

namespace f8c::runtime {

/// Shares a context's memory budget out among its layers.
///
/// It expects each layer to have some tapes alive at some size, and finds the curve for all of them
/// together. A forward call then takes the first point on it that fits beside what is really held,
/// so a wrong expectation costs work or gives an error, and never passes the budget.
class Budget {
public:
  explicit Budget(SharedState &shared) : shared(shared) {}

  void add(LayerMemory &layer);
  void remove(const LayerMemory &layer);
  /// After a change of options, policies or requests.
  void forget() { curves = {}; }

  struct Allowance {
    Keep keep;
    /// By how much the call's tape may be larger than it needs.
    std::size_t spareBytes;
  };
  /// For a forward call that takes no reserved tape. Throws `OverBudget` if nothing fits.
  Allowance admit(LayerMemory &caller, const Dims &dims, const Use &use);

  /// What each of the layers that have a request may keep, in the order of `layers`, if those with
  /// an unlocked reservation, or none, allocate anew. `caller` is the layer that has just made a
  /// request.
  std::vector<Keep> planReservations(const LayerMemory *caller);

  std::vector<LayerMemory *> layers() const;

private:
  struct Tenant {
    LayerMemory *memory;
    /// None until a call of any layer gives a size.
    std::optional<Dims> expected = {};
    /// Of its last call.
    std::optional<std::int64_t> tokens = {};
  };
  struct Curve {
    /// For each tenant; null if it is not expected to train.
    std::vector<Scheduler::Candidates> candidates;
    std::vector<Point> points;
  };
  struct Choice {
    const Curve &curve;
    const Point &point;
    std::size_t spareBytes;

    const Candidate *candidateOf(std::size_t tenant) const;
  };

  std::size_t tapesOf(const Tenant &tenant) const;
  void expect(Tenant &caller, const Dims &dims);
  const Curve &curveFor(bool search);
  /// `caller` makes a tape now, on that stream.
  Choice choose(const LayerMemory *caller, const Use *use);
  /// What would be allocated beside all that is busy, with the layers at that point.
  std::size_t bytesToAdd(const Choice &choice, const LayerMemory *caller, const Use *use) const;

  SharedState &shared;
  std::vector<Tenant> tenants;
  /// Of the policies' own schedules, and of a search.
  std::array<std::optional<Curve>, 2> curves;
  /// Those of all requests, and the scratch memory that their inference needs; they go with
  /// `curves`.
  std::set<const void *> streams;
  std::size_t inferenceScratch = 0;
};

} // namespace f8c::runtime
