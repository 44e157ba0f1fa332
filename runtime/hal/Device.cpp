#include "lib/support/Config.h"
#include "lib/support/Fail.h"
#include "lib/support/Shape.h"
#include "runtime/hal/Backend.h"

#include <fmt/ranges.h>

namespace f8c {

GemmRules runtime::Backend::gemmRules() {
  GemmRules rules{.workspaceOf = std::bind_front(&Backend::prepare, this)};
  if (GemmRouter *routes = router())
    rules.routeOf = std::bind_front(&GemmRouter::routeOf, routes);
  return rules;
}

#if !F8C_CPU
std::shared_ptr<runtime::Backend> runtime::createCpuBackend() {
  fail("this build of f8c has no CPU device; configure it with F8C_CPU=ON");
}
#endif

#if !F8C_CUDA
int runtime::countGpus() {
  fail("this build of f8c is for the CPU alone; for GPUs, build it with the headers of CUDA 12.8 "
       "or later and F8C_CUDA=ON");
}
std::shared_ptr<runtime::Backend> runtime::createCudaBackend(int) { return countGpus(), nullptr; }
runtime::Facts runtime::findCudaLibraries() { return {}; }
#endif

Device Device::cpu() { return Internal::device(runtime::createCpuBackend()); }
Device Device::cuda(int index) { return Internal::device(runtime::createCudaBackend(index)); }

Device Device::best() {
  std::string problem;
  for (int index = 0, count = 1; index < count; ++index)
    try {
      count = runtime::countGpus();
      return cuda(index);
    } catch (const Error &error) {
      problem = index == 0 ? error.what() : problem;
    }
  return runtime::cpuBecause(problem);
}

Device runtime::cpuBecause(const std::string &problem) {
  if (!F8C_CPU)
    throw Error(problem);
  Device fallback = Device::cpu();
  backendOf(fallback).remark = ", because " + problem;
  return fallback;
}

DeviceId Device::id() const { return impl->id(); }
std::string Device::target() const { return impl->target().name(); }
std::string Device::description() const {
  std::string text = fmt::format("{} ({}){}", toString(id()), impl->name(), impl->remark);
  impl->tryPresets();
  if (const std::vector<std::string> causes = fallbacks(); !causes.empty())
    text += fmt::format(", where GEMMs fall back because {}", fmt::join(causes, ", and "));
  return text;
}
std::vector<std::string> Device::fallbacks() const {
  std::vector<std::string> causes;
  for (auto &[cause, details] : impl->fallbacks())
    causes.push_back(std::move(cause));
  return causes;
}
std::size_t Device::fallbackCount() const { return impl->fallbackCount(); }
std::shared_ptr<void> Device::allocate(std::size_t bytes) const { return impl->allocate(bytes); }
void Device::synchronize(Stream stream) const { impl->synchronize(stream); }

} // namespace f8c
