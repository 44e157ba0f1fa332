#include "runtime/api/ContextImpl.h"

#include "lib/support/Fail.h"
#include "runtime/alias/Borrows.h"

namespace f8c {

using namespace runtime;

void Context::Impl::loadBuiltins(Stream stream) {
  backendOf(device).builtins().load(stream);
  loads += std::exchange(hasBuiltins, true) ? 0 : 1;
}

std::shared_ptr<LoadedModule> Context::Impl::load(const Module &module, bool forReports) {
  std::erase_if(modules, [](const auto &entry) { return entry.second.expired(); });
  std::weak_ptr<LoadedModule> &known = modules[{&artifactOf(module), forReports}];
  if (std::shared_ptr<LoadedModule> loaded = known.lock())
    return loaded;

  ExecutableOptions options{.forReports = forReports};
  // A report caches nothing, so that it sees every cast.
  if (memory.keepsCasts && !forReports)
    options.castPolicy = CastPolicy::Cache;
  else if (sharding)
    options.castPolicy = ShardedPlan::castPolicyFor(sharding->options());
  std::unique_ptr<ShardedPlan> sharded;
  if (sharding)
    options.rewrite = [&](const Plan &whole) -> const Plan & {
      const Communicator &ranks = sharding->communicator();
      sharded = std::make_unique<ShardedPlan>(whole, ranks.rank, ranks.size, sharding->options());
      return sharded->local;
    };
  auto loaded = std::make_shared<LoadedModule>(device, module, options);
  loaded->sharded = std::move(sharded);
  known = loaded;
  ++loads;
  return loaded;
}

Submission Context::Impl::submissionOn(Stream stream, std::uint64_t layer) {
  Submission submission = memory.submissionOn(stream, layer);
  if (submission.capture && sharding)
    fail("a call with sharded weights cannot be captured");
  if (submission.capture && report && layer != 0)
    fail("a call cannot be captured while a report is being made");
  return submission;
}

void Context::Impl::advanceStep(std::uint64_t count) {
  memory.counters.step += count;
  if (count > 0)
    Borrows::closeAll(this);
}

void Context::Impl::replan(LayerMemory *renewed) {
  if (memory.runningGraph)
    fail("cannot reserve, or change how memory is used, in a graph's step");
  if (sharding)
    sharding->allocate();
  memory.replanReservations(renewed);
}

} // namespace f8c
