#include "f8c/Graph.h"

#include "lib/support/Fail.h"
#include "runtime/alias/Borrows.h"
#include "runtime/api/ContextImpl.h"

namespace f8c {

using namespace runtime;

/// It must be made and destroyed under its context's mutex.
class Graph::Impl : BudgetedAllocator::Holder {
public:
  Impl(std::shared_ptr<Context::Impl> owner, std::function<void(Stream)> step)
      : Holder(owner->memory.allocator), context(std::move(owner)), step(std::move(step)) {}

  void run(Stream stream) {
    const ContextMutex::Lock turn = context->mutex.extend(context->mutex.lock());
    if (context->memory.runningGraph)
      fail("a graph's step cannot run a graph");
    // A caller who captures this stream takes the calls into a graph of their own. A report has to
    // see each call, and ranks could not agree on when to capture.
    if (context->report || context->sharding || backend().inspect(stream).capture)
      return step(stream);
    if (!memory || revision != counters.revision || (replay && !admitReplay()))
      startOver();

    if (replay) {
      context->advanceStep(stepsEnded);
    } else if (steadyAt == memory->pools.changes()) {
      const std::uint64_t before = counters.step;
      replay = backend().capture([&](Stream captured) { callStep(captured, true); });
      stepsEnded = counters.step - before;
    }
    if (replay) {
      ++counters.weights; // The step may call `forgetWeights`.
      return replay(stream);
    }
    // A run that allocates nothing leaves the pools as it found them, so the next needs nothing.
    const std::uint64_t before = memory->pools.changes(),
                        routed = Executable::routedPassesOnThread();
    steadyAt.reset();
    memory->retained.clear();
    memory->saveSets.clear();
    callStep(stream, false);
    // A step with experts cannot be captured.
    if (routed == Executable::routedPassesOnThread())
      steadyAt = before;
  }

  const std::shared_ptr<Context::Impl> context;

private:
  Backend &backend() const { return backendOf(context->device); }

  /// Drops the capture, so that its memory is idle. The next runs call the step, and capture again.
  bool evict() override {
    if (!memory ||
        (context->memory.runningGraph && &context->memory.runningGraph->memory == memory.get()) ||
        (!replay && memory->retained.empty()))
      return false;
    replay = nullptr;
    steadyAt.reset();
    memory->retained.clear();
    for (Pool *pool : {&memory->pools.scratch, &memory->pools.staging, memory->pools.tapes.get()})
      pool->unpin();
    return true;
  }

  /// Repeats the captured calls' bookkeeping on the host. It throws if one of them would be
  /// refused, and returns false if one would now do other work.
  bool admitReplay() {
    for (const auto &[view, buffer] : memory->writes)
      Borrows::refuseWrite(view, *buffer);
    return context->gradients.replay(journal);
  }

  void startOver() {
    replay = nullptr;
    steadyAt.reset();
    memory = std::make_unique<GraphMemory>(context->memory.allocator);
  }

  void callStep(Stream stream, bool isCaptured) {
    RunningGraph running{stream, isCaptured, *memory};
    journal.clear();
    memory->writes.clear();
    context->gradients.journal = isCaptured ? &journal : nullptr;
    const Handle<RunningGraph *> scope(context->memory.runningGraph = &running,
                                       [this](RunningGraph *) {
                                         context->memory.runningGraph = nullptr;
                                         context->gradients.journal = nullptr;
                                       });
    // Every capture of a graph has the same number, so this count tells them apart.
    counters.weights += isCaptured ? 1 : 0;
    step(stream);
    if (!memory->pools.tapes->isIdle()) {
      memory.reset();
      fail("a tape that a graph's step makes must be used or destroyed within that step");
    }
    revision = counters.revision;
  }

  const std::function<void(Stream)> step;
  ChangeCounters &counters = context->memory.counters;

  std::unique_ptr<GraphMemory> memory;
  std::uint64_t revision = 0, stepsEnded = 0;
  /// The pools' changes before the last run. A budget may free their memory between runs too.
  std::optional<std::uint64_t> steadyAt;
  Replay replay;
  GradientTracker::Journal journal;
};

Graph::Graph(Context &context, std::function<void(Stream)> step) {
  const auto lock = alive(context.impl).mutex.lock();
  if (!step)
    fail("expected a step for the graph, but got an empty function");
  impl = std::make_unique<Impl>(context.impl, std::move(step));
}
Graph::Graph(Graph &&) noexcept = default;
Graph &Graph::operator=(Graph &&other) noexcept {
  replaceImpl(impl, std::move(other.impl));
  return *this;
}
Graph::~Graph() { replaceImpl(impl); }

void Graph::run(const CallOptions &options) { alive(impl).run(options.stream); }

} // namespace f8c
