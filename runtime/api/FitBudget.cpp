/// A memory budget over the calls of functions, whose memory is the caller's.

#include "lib/support/Fail.h"
#include "runtime/api/FunctionImpl.h"
#include "runtime/schedule/ParetoFrontier.h"

#include <algorithm>

namespace f8c {

using namespace runtime;

namespace {

/// Returns the function that differs from `base` only in what it saves. It needs the loaded
/// function's lock.
Function withSaveSet(const Function &base, const SaveSet &saved) {
  using Impl = std::remove_reference_t<decltype(Internal::behind(base))>;
  const std::shared_ptr<LoadedFunction> &loaded = Internal::behind(base).loaded;
  std::weak_ptr<void> &known = loaded->derived[{saved->values, saved->joins}];
  auto impl = std::static_pointer_cast<Impl>(known.lock());
  if (!impl)
    known = impl = std::make_shared<Impl>(loaded, saved);
  return Internal::handleOf<Function>(std::move(impl));
}

/// A function's candidates at one size. The `bytes.tape` of each is all that a call keeps.
struct Alternatives {
  Alternatives(const Function &base, std::int64_t tokens) {
    LoadedFunction &loaded = *Internal::behind(base).loaded;
    const Plan &plan = loaded.executable.plan;
    const Dims dims = plan.dimsForTokens(tokens);
    const std::scoped_lock lock(loaded.mutex);
    candidates =
        *loaded.executable.scheduler.candidatesFor(loaded.settings.policy, {dims}, /*search=*/true);
    for (Candidate &candidate : candidates) {
      const Function &function = functions.emplace_back(withSaveSet(base, candidate.saved));
      const auto [fixedBytes, bytesPerToken] = function.tapeSize();
      candidate.bytes.tape = fixedBytes + (tokens * bytesPerToken);
      for (std::size_t index = 0; index < plan.arguments.size(); ++index)
        if (function.needsArgument(index))
          candidate.bytes.tape += plan.buffers[plan.arguments[index].value].bytesAt(dims);
    }
  }

  std::vector<Candidate> candidates;
  std::vector<Function> functions;
};

} // namespace

BudgetFit fitBudget(List<ExpectedCalls> calls, std::size_t budget) {
  std::map<std::pair<const LoadedFunction *, std::int64_t>, Alternatives> known;
  std::vector<const Alternatives *> ofCalls;
  std::vector<Demand> demands;
  for (const auto &[function, tokens, count] : calls) {
    if (tokens < 0 || count == 0)
      fail("expected at least 1 call of at least 0 tokens, but got {} of {}", count, tokens);
    const std::pair key(Internal::behind(function).loaded.get(), tokens);
    ofCalls.push_back(&known.try_emplace(key, function, tokens).first->second);
    demands.push_back({.candidates = ofCalls.back()->candidates, .tapes = count});
  }
  const std::vector<Point> points = findParetoFrontier(demands);
  const auto point = std::find_if(points.begin(), points.end() - 1,
                                  [&](const Point &each) { return each.bytes <= budget; });
  BudgetFit fit{.functions = {}, .keptBytes = {}, .bytes = point->bytes};
  for (std::size_t index = 0; index < ofCalls.size(); ++index) {
    fit.functions.push_back(ofCalls[index]->functions[point->choices[index]]);
    fit.keptBytes.push_back(ofCalls[index]->candidates[point->choices[index]].bytes.tape);
  }
  return fit;
}

} // namespace f8c
