#pragma once

#include "runtime/memory/LayerMemory.h"
#include "runtime/schedule/ParetoFrontier.h"

namespace f8c::runtime {

/// Divides a context's memory budget among its layers, by choosing what each forward call saves.
///
/// The planner expects each layer to have some tapes alive at some size, and computes the Pareto
/// frontier of memory against work for all layers together. A forward call takes the cheapest point
/// on it that fits beside the memory that is really in use. So a wrong expectation costs work or
/// gives an error, and never passes the budget.
///
/// Take two layers with one tape each, whose candidates are, as (tape, scratch, work):
///
///     A: (60, 10, 100)   (20, 30, 130)        B: (40, 10, 50)   (10, 25, 55)
///
/// Tapes add up, and layers take turns in one scratch memory. So the frontier is 110 bytes for a
/// work of 150 (both save everything), 95 for 155 (B recomputes), 90 for 180 (A does), and 60 for
/// 185 (both do). Under a budget of 100, A's forward call takes its first candidate and B's its
/// second. If 10 more bytes are in use, such as scaling state, only the last two points fit, and A
/// recomputes instead.
class MemoryPlanner {
public:
  explicit MemoryPlanner(ContextMemory &context) : context(context) {}

  void add(LayerMemory &layer);
  void remove(const LayerMemory &layer);
  std::vector<LayerMemory *> layers() const;
  /// Drops the frontier, after a change of options, policies or requests.
  void forget() { current = {}; }

  /// Chooses for a forward call that takes no reserved tape. Throws `BudgetError` if nothing fits.
  Allowance admit(LayerMemory &caller, const CallSize &size, const Submission &submission);

  /// Returns what each layer may save, in the order of `layers`, if those with a request and no
  /// locked reservation allocate anew. `caller` has just made its request. Throws as `admit` does.
  std::vector<SaveSet> planReservations(const LayerMemory *caller);

private:
  struct Tenant {
    LayerMemory *memory;
    /// The size of call to plan for. It is empty until a call of any layer gives one.
    std::optional<CallSize> expected = {};
    /// The token count and the stream of the layer's last forward call.
    std::optional<std::int64_t> tokens = {};
    const void *stream = nullptr;
    /// The first training step that had a forward call, of any layer, after this layer was made.
    std::optional<std::uint64_t> firstStep = {};
  };
  struct Frontier {
    /// For each tenant, its candidates and its tapes; null if it is not expected to train.
    std::vector<std::pair<Scheduler::Candidates, std::size_t>> demands;
    std::vector<Point> points;
  };
  struct Choice {
    const Candidate *candidateOf(std::size_t tenant) const;

    const Frontier *frontier;
    const Point *point;
    std::size_t spareBytes = 0;
  };

  std::size_t tapesOf(const Tenant &tenant) const;
  void expect(Tenant &caller, const CallSize &size);
  void expectStream(Tenant &caller, const void *stream);
  const Frontier &frontierFor(bool search);
  /// Returns the cheapest point that fits. `caller`, if not null, is about to make a tape.
  Choice choose(const Tenant *caller);
  /// If no point fits, lowers `smallest` to a budget at which one would. With `onEveryStream`, each
  /// stream in use is to have scratch memory of its own.
  std::optional<Choice> findChoice(const Tenant *caller, bool onEveryStream, std::size_t &smallest);
  /// Returns what the layers would allocate at that point, beyond the memory that is busy now.
  std::size_t bytesToAdd(const Choice &choice, const Tenant *caller, bool onEveryStream);

  ContextMemory &context;
  std::vector<Tenant> tenants;
  /// For what is expected now: the one point of the policies' own schedules, and the frontier of a
  /// search, which is made only if that point does not fit.
  std::array<std::shared_ptr<const Frontier>, 2> current;
  /// The latest few frontiers, newest first.
  std::deque<std::shared_ptr<const Frontier>> remembered;
  /// The most scratch memory that inference needs within any request; it goes with `current`.
  std::size_t inferenceScratch = 0;
  std::uint64_t step = 0;
  /// A local of `bytesToAdd`, kept so that a steady step allocates no host memory.
  std::vector<const void *> streams;
};

} // namespace f8c::runtime
