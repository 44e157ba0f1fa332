#include "runtime/hal/cuda/Gemm.h"

#include "runtime/hal/cuda/PresetGemms.h"

#include <xxhash.h>

namespace f8c::runtime::cuda {
namespace {

/// Token counts may change at every step, so old plans must go at some point.
constexpr std::size_t maxPlans = 4096;

constexpr std::string_view withBias = " with a bias";

std::uint64_t hashOf(std::string_view text) { return XXH3_64bits(text.data(), text.size()); }

/// The same GEMM at sizes that end in no short block of scales.
GemmShape inWholeBlocks(GemmShape shape) {
  shape.m = shape.n = shape.k = 128;
  return shape;
}

} // namespace

Gemm::Gemm(const Gpu &gpu, const SupportKernels &support)
    : gpu(gpu), context(gpu, support.gemmPasses), architecture(gpu.architecture()),
      library(hashOf(fmt::format("{} {} {}", gpu.name, gpu.multiprocessors, context.lt.version))),
      trials(context, SupportKernels::source().identity()) {}

auto Gemm::enter() {
  struct Scopes {
    Gpu::Scope current, relaxed;
    std::unique_lock<std::mutex> lock;
  };
  return Scopes{gpu.enter(), gpu.stepOutsideCapture(), std::unique_lock(mutex)};
}

void Gemm::noteFailure(const GemmShape &shape, GemmMethod method, std::string_view how,
                       const std::string &reason) {
  const std::string_view name =
      method.mode == ScaleMode::None ? nameOf(shape.lhs) : nameOf(method.mode);
  failures.emplace(fmt::format("{}{} {}", name, shape.bias && method.isDirect ? withBias : "", how),
                   reason);
}

std::vector<GemmMethod> Gemm::methodsOf(const GemmShape &shape) {
  std::vector<GemmMethod> methods = methodsFor(shape, architecture, context.lt.version);
  if (const ScaleMode best = methodsFor(shape, architecture).front().mode;
      best != methods.front().mode)
    failures.emplace(
        fmt::format("{} needs cuBLASLt {}", nameOf(best), CublasLt::spell(firstVersionWith(best))),
        "this process has " + CublasLt::spell(context.lt.version));
  return methods;
}

bool Gemm::passes(const GemmShape &shape, GemmMethod method) {
  const Verdict verdict = trials.verdictOn(shape, method);
  if (verdict.isRight())
    return true;
  noteFailure(
      shape, method,
      fmt::format("{}{}", verdict.kind == Verdict::Kind::Wrong ? "is wrong" : "is refused",
                  trials.verdictOn(inWholeBlocks(shape), method).isRight() ? " at some sizes" : ""),
      verdict.reason);
  return false;
}

void Gemm::check(const GemmShape &shape) {
  const auto scopes = enter();
  const std::vector<GemmMethod> methods = methodsOf(shape);
  GemmShape sized = shape;
  // A verdict depends on which of the three sizes are multiples of 128.
  for (int whole = 0; whole < 8; ++whole) {
    sized.m = (whole & 1) != 0 ? 128 : 1;
    sized.n = (whole & 2) != 0 ? 128 : 1;
    sized.k = (whole & 4) != 0 ? 128 : 1;
    // Methods after the first that passes are spares, so their failures cause no fallback yet.
    for (bool hasOne = false; const GemmMethod method : methods)
      if (hasOne)
        trials.verdictOn(sized, method);
      else
        hasOne = passes(sized, method);
  }
}

std::vector<std::string> Gemm::tryPresets() {
  const auto scopes = enter();
  auto routeOf = [&](const GemmShape &shape) {
    for (const GemmMethod method : methodsOf(shape))
      if (passes(shape, method))
        return nameOf(method.mode);
    return std::string_view("nothing that works");
  };
  std::vector<std::string> routes;
  for (const auto &[name, shapes] : presetGemmsOn(gpu.capability)) {
    // Finding a route notes the failures of the faster ones.
    for (const GemmShape &shape : shapes)
      routeOf(shape);
    routes.push_back(fmt::format("{} as {}", name, routeOf(inWholeBlocks(shapes.front()))));
  }
  return routes;
}

std::size_t Gemm::fallbackCount() {
  const std::scoped_lock lock(mutex);
  return failures.size();
}

Facts Gemm::fallbacks() {
  const std::scoped_lock lock(mutex);
  Facts causes;
  for (const auto &[phrase, reason] : failures)
    // A failure with a bias says nothing new if the method fails in the same way without one.
    if (const std::size_t at = phrase.find(withBias);
        at == std::string::npos ||
        !failures.contains(std::string(phrase).erase(at, withBias.size())))
      causes.emplace_back(phrase, reason);
  return causes;
}

Gemm::Plan Gemm::makePlan(const GemmShape &shape, std::size_t firstRank) {
  const std::vector<GemmMethod> methods = methodsOf(shape);
  for (std::size_t rank = firstRank; rank < methods.size(); ++rank) {
    const std::optional<GemmRoute> route =
        GemmRoute::of(shape, methods[rank], libraryBytesFor(architecture));
    try {
      if (route && passes(shape, methods[rank]))
        return {.rank = rank,
                .matmul = std::make_unique<Matmul>(context, *route),
                .workspaceBytes = route->bytes};
    } catch (const CublasLt::Refusal &refusal) {
      noteFailure(shape, methods[rank], "is refused at some sizes", refusal.what());
    }
  }
  std::vector<std::string> causes;
  causes.reserve(failures.size() + 1);
  for (const auto &[phrase, reason] : failures)
    causes.push_back(fmt::format("{} ({})", phrase, reason));
  if (const std::optional<std::string> &advice = context.defects.advice())
    causes.push_back(*advice);
  fail("cuBLASLt {} has no GEMM of {} x {} x {} from {} and {} to {} on {}: {}",
       CublasLt::spell(context.lt.version), shape.m, shape.n, shape.k, nameOf(shape.lhs),
       nameOf(shape.rhs), nameOf(shape.result), architecture, fmt::join(causes, "; "));
}

Gemm::Plan &Gemm::planFor(GemmShape shape) {
  shape.accumulate = false; // Every route can do both.
  shape.algorithm = {};
  if (const auto known = plans.find(shape); known != plans.end())
    return known->second;
  if (plans.size() == maxPlans)
    plans.clear();
  return plans.emplace(shape, makePlan(shape, 0)).first->second;
}

std::size_t Gemm::prepare(const GemmShape &shape) {
  const auto scopes = enter();
  return planFor(shape).workspaceBytes;
}

std::vector<GemmAlgorithm> Gemm::otherAlgorithms(const GemmShape &shape) {
  const auto scopes = enter();
  std::vector<GemmAlgorithm> others;
  for (const std::uint32_t index : planFor(shape).matmul->alternatives())
    others.push_back({.library = library, .index = index});
  return others;
}

void Gemm::run(const Plan &plan, const GemmShape &shape, GemmOperands operands,
               Stream stream) const {
  // The caller's workspace was sized for a route that the library has since refused.
  Memory larger;
  if (const std::size_t bytes = plan.matmul->route.bytes; bytes > plan.workspaceBytes) {
    larger = gpu.allocateOn(stream, bytes);
    operands.workspace = larger.get();
  }
  plan.matmul->run(shape, operands, stream,
                   shape.algorithm.library == library ? shape.algorithm.index : 0);
}

void Gemm::run(const GemmShape &shape, const GemmOperands &operands, Stream stream) {
  const auto scopes = enter();
  Plan &plan = planFor(shape);
  // A later route replaces the plan only once it has run, as a refusal of every route is more
  // likely a fault of this call's arguments.
  std::optional<Plan> later;
  while (true) {
    const Plan &current = later ? *later : plan;
    try {
      run(current, shape, operands, stream);
      break;
    } catch (const CublasLt::Refusal &refusal) {
      noteFailure(shape, methodsOf(shape)[current.rank], "is refused at some sizes",
                  refusal.what());
      later = makePlan(shape, current.rank + 1);
      later->workspaceBytes = plan.workspaceBytes;
    }
  }
  if (later)
    plan = std::move(*later);
}

} // namespace f8c::runtime::cuda
