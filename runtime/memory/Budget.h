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
  std::vector<LayerMemory *> layers() const;
  /// After a change of options, policies or requests.
  void forget() { current = {}; }

  /// For a forward call that takes no reserved tape. Throws `BudgetError` if nothing fits.
  Allowance admit(LayerMemory &caller, const Extents &extents, const Use &use);

  /// What each layer may keep, in the order of `layers`, if those with a request and no locked
  /// reservation allocate anew. `caller` has just made its request. Throws as `admit` does.
  std::vector<Keep> planReservations(const LayerMemory *caller);

private:
  struct Tenant {
    LayerMemory *memory;
    /// None until a call of any layer gives a size.
    std::optional<Extents> expected = {};
    /// Of its last forward call.
    std::optional<std::int64_t> tokens = {};
    const void *stream = nullptr;
    /// The first step in which any layer trained while it was there.
    std::optional<std::uint64_t> firstStep = {};
  };
  struct Curve {
    /// For each tenant, its candidates and its tapes; null if it is not expected to train.
    std::vector<std::pair<Scheduler::Candidates, std::size_t>> demands;
    std::vector<Point> points;
  };
  struct Choice {
    const Candidate *candidateOf(std::size_t tenant) const;

    const Curve *curve;
    const Point *point;
    std::size_t spareBytes = 0;
  };

  std::size_t tapesOf(const Tenant &tenant) const;
  void expect(Tenant &caller, const Extents &extents);
  void expectStream(Tenant &caller, const void *stream);
  const Curve &curveFor(bool search);
  /// `caller` makes a tape now.
  Choice choose(const Tenant *caller);
  /// Otherwise it lowers `smallest` to a budget at which it would find one.
  std::optional<Choice> findChoice(const Tenant *caller, bool onEveryStream, std::size_t &smallest);
  /// What would be allocated beside all that is busy, with the layers at that point.
  std::size_t bytesToAdd(const Choice &choice, const Tenant *caller, bool onEveryStream);

  SharedState &shared;
  std::vector<Tenant> tenants;
  /// The curves of the policies' own schedules and of a search, for what is expected now.
  std::array<std::shared_ptr<const Curve>, 2> current;
  /// The latest few, newest first.
  std::deque<std::shared_ptr<const Curve>> remembered;
  /// The most scratch memory that inference needs within any request; it goes with `current`.
  std::size_t inferenceScratch = 0;
  std::uint64_t step = 0;
  /// Kept for its host memory.
  std::vector<const void *> streams;
};

} // namespace f8c::runtime
