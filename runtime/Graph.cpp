#include "f8c/Graph.h"

#include "lib/support/Fail.h"
#include "runtime/SharedState.h"
#include "runtime/alias/Borrows.h"

namespace f8c {

using namespace runtime;

class Graph::Impl : SharedOwner, Ledger::Holder {
public:
  Impl(std::shared_ptr<SharedState> state, std::function<void(Stream)> step)
      : SharedOwner(std::move(state)), Holder(shared->ledger), step(std::move(step)) {}
  ~Impl() override { lockToTheEnd(); }

  void run(Stream stream) {
    const auto lock = shared->lock();
    if (shared->graph)
      fail("a graph's step cannot run a graph");
    // A caller who captures this stream takes the calls into a graph of their own. A report has to
    // see each call, and ranks could not agree on when to capture.
    if (shared->report || shared->sharding || backend().inspect(stream).capture)
      return step(stream);
    if (!memory || revision != shared->revision || (replay && !admitReplay()))
      startOver();

    if (replay) {
      shared->advanceStep(stepsEnded);
    } else if (steadyAt == memory->pools.changes()) {
      const std::uint64_t before = shared->step;
      replay = backend().capture([&](Stream captured) { callStep(captured, true); });
      stepsEnded = shared->step - before;
    }
    if (replay) {
      ++shared->weights; // The step may call `forgetWeights`.
      return replay(stream);
    }
    // A run that allocates nothing leaves the pools as it found them, so the next needs nothing.
    const std::uint64_t before = memory->pools.changes();
    steadyAt.reset();
    memory->retained.clear();
    memory->keeps.clear();
    callStep(stream, false);
    steadyAt = before;
  }

private:
  Backend &backend() const { return backendOf(shared->device); }

  /// Its next runs then call the step, and capture it again.
  bool evict() override {
    if (!memory || (shared->graph && &shared->graph->memory == memory.get()) ||
        (!replay && memory->retained.empty()))
      return false;
    replay = nullptr;
    steadyAt.reset();
    memory->retained.clear();
    for (Pool *pool : {&memory->pools.scratch, &memory->pools.staging, memory->pools.tapes.get()})
      pool->unpin();
    return true;
  }

  /// Does on the host what the captured calls would. It throws if one of them would be refused, and
  /// returns false if one would now do other work.
  bool admitReplay() {
    for (const auto &[view, buffer] : memory->writes)
      Borrows::refuseWrite(view, *buffer);
    return shared->gradients.replay(journal);
  }

  void startOver() {
    replay = nullptr;
    steadyAt.reset();
    memory = std::make_unique<GraphMemory>(shared->ledger);
  }

  void callStep(Stream stream, bool isCaptured) {
    RunningGraph running{stream, isCaptured, *memory};
    journal.clear();
    memory->writes.clear();
    shared->gradients.journal = isCaptured ? &journal : nullptr;
    const Handle<RunningGraph *> scope(shared->graph = &running, [this](RunningGraph *) {
      shared->graph = nullptr;
      shared->gradients.journal = nullptr;
    });
    shared->weights += isCaptured ? 1 : 0; // All of these captures have one number.
    step(stream);
    if (!memory->pools.tapes->isIdle()) {
      memory.reset();
      fail("a tape that a graph's step makes must be used or destroyed within that step");
    }
    revision = shared->revision;
  }

  const std::function<void(Stream)> step;

  std::unique_ptr<GraphMemory> memory;
  std::uint64_t revision = 0, stepsEnded = 0;
  /// The pools' changes before the last run. A budget may free their memory between runs too.
  std::optional<std::uint64_t> steadyAt;
  Replay replay;
  GradientTracker::Journal journal;
};

Graph::Graph(Context &context, std::function<void(Stream)> step) {
  const auto lock = alive(context.impl).lock();
  if (!step)
    fail("expected a step for the graph, but got an empty function");
  impl = std::make_unique<Impl>(context.impl, std::move(step));
}
Graph::Graph(Graph &&) noexcept = default;
Graph &Graph::operator=(Graph &&) noexcept = default;
Graph::~Graph() = default;

void Graph::run(const CallOptions &options) { alive(impl).run(options.stream); }

} // namespace f8c
