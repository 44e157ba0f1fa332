#include "runtime/hal/cuda/Router.h"

#include "lib/support/Fail.h"
#include "runtime/hal/cuda/BuiltinKernels.h"
#include "runtime/hal/cuda/PresetGemms.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace f8c::runtime::cuda {
namespace {

constexpr std::string_view withBias = " with a bias";

/// Returns the same GEMM at sizes that leave no partial scale block.
GemmShape inWholeBlocks(GemmShape shape) {
  shape.m = shape.n = shape.k = 128;
  return shape;
}

} // namespace

Router::Router(Backend &backend, Matmuls &matmuls, const GemmPasses &passes)
    : matmuls(matmuls), gemmPasses(passes),
      trials(backend, context, CudaBuiltinKernels::coreSource().identity()) {}

void Router::noteFailure(const GemmShape &shape, GemmMethod method, std::string_view how,
                         const std::string &reason) {
  const std::string_view name =
      method.mode == ScaleMode::None ? nameOf(shape.lhs) : nameOf(method.mode);
  failures.emplace(fmt::format("{}{} {}", name, shape.bias && method.isDirect ? withBias : "", how),
                   reason);
}

std::vector<GemmMethod> Router::methodsOf(const GemmShape &shape) {
  std::vector<GemmMethod> methods = methodsFor(shape, target, context.lt.version);
  if (const ScaleMode best = methodsFor(shape, target).front().mode; best != methods.front().mode)
    failures.emplace(
        fmt::format("{} needs cuBLASLt {}", nameOf(best), CublasLt::spell(firstVersionWith(best))),
        "this process has " + CublasLt::spell(context.lt.version));
  return methods;
}

bool Router::passesTrial(const GemmShape &shape, GemmMethod method) {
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

void Router::check(const GemmShape &shape) {
  const auto scopes = context.enter();
  const std::scoped_lock lock(mutex);
  const std::vector<GemmMethod> methods = methodsOf(shape);
  GemmShape sized = shape;
  // A verdict depends on which of the three sizes are multiples of 128.
  for (int whole = 0; whole < 8; ++whole) {
    sized.m = (whole & 1) != 0 ? 128 : 1;
    sized.n = (whole & 2) != 0 ? 128 : 1;
    sized.k = (whole & 4) != 0 ? 128 : 1;
    // The methods after the first that passes are tried only to cache their verdicts. Their
    // failures cause no fallback yet, and are not recorded.
    for (bool hasOne = false; const GemmMethod method : methods)
      if (hasOne)
        trials.verdictOn(sized, method);
      else
        hasOne = passesTrial(sized, method);
  }
}

std::vector<std::string> Router::tryPresets() {
  const auto scopes = context.enter();
  const std::scoped_lock lock(mutex);
  auto modeOf = [&](const GemmShape &shape) {
    for (const GemmMethod method : methodsOf(shape))
      if (passesTrial(shape, method))
        return nameOf(method.mode);
    return std::string_view("nothing that works");
  };
  std::vector<std::string> lines;
  for (const auto &[name, shapes] : presetGemmsOn(target.capability)) {
    // `modeOf` records the failure of each method that is faster than the one that works.
    for (const GemmShape &shape : shapes)
      modeOf(shape);
    lines.push_back(fmt::format("{} as {}", name, modeOf(inWholeBlocks(shapes.front()))));
  }
  return lines;
}

std::size_t Router::fallbackCount() {
  const std::scoped_lock lock(mutex);
  return failures.size();
}

Facts Router::fallbacks() {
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

GemmRoute Router::findRoute(const GemmShape &shape, std::span<const GemmMethod> methods) {
  const auto scopes = context.enter();
  for (const GemmMethod method : methods) {
    std::optional<GemmRoute> route = GemmRoute::of(shape, method, libraryBytesFor(target));
    if (!route || !passesTrial(shape, method))
      continue;
    try {
      matmuls.plan(route->call);
      return std::move(*route);
    } catch (const GemmRefusal &refusal) {
      noteFailure(shape, method, "is refused at some sizes", refusal.what());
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
       nameOf(shape.rhs), nameOf(shape.result), target.name(), fmt::join(causes, "; "));
}

Router::Routes &Router::routesOf(GemmShape shape) {
  shape.accumulate = false; // Every route can both accumulate and overwrite.
  shape.algorithm = {};
  if (const auto known = routes.find(shape); known != routes.end())
    return known->second;
  if (routes.size() == Matmuls::maxPlans)
    routes.clear();
  return routes[shape] = {std::make_shared<const GemmRoute>(findRoute(shape, methodsOf(shape)))};
}

std::shared_ptr<const GemmRoute> Router::routeOf(const GemmShape &shape) {
  const std::scoped_lock lock(mutex);
  return routesOf(shape).current;
}

std::size_t Router::workspaceOf(const GemmShape &shape) {
  const std::scoped_lock lock(mutex);
  return routesOf(shape).first->workspaceBytes;
}

std::shared_ptr<const GemmRoute> Router::reroute(const GemmShape &shape, const GemmRoute &refused,
                                                 const GemmRefusal &refusal) {
  const std::scoped_lock lock(mutex);
  noteFailure(shape, refused.method, "is refused at some sizes", refusal.what());
  const std::vector<GemmMethod> methods = methodsOf(shape);
  GemmRoute next =
      findRoute(shape, {std::ranges::find(methods, refused.method) + 1, methods.end()});
  next.outgrowsWorkspace = next.workspaceBytes > routesOf(shape).first->workspaceBytes;
  return std::make_shared<const GemmRoute>(std::move(next));
}

void Router::adopt(const GemmShape &shape, std::shared_ptr<const GemmRoute> route) {
  const std::scoped_lock lock(mutex);
  routesOf(shape).current = std::move(route);
}

DeviceMemory Router::allocateOn(Stream stream, std::size_t bytes) const {
  return context.gpu.allocateOn(stream, bytes);
}

} // namespace f8c::runtime::cuda
