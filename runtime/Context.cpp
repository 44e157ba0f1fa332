#include "f8c/Context.h"

#include "runtime/SharedState.h"

namespace f8c {

std::shared_ptr<runtime::Executor> runtime::SharedState::executorFor(const Module &module) {
  std::erase_if(executors, [](const auto &entry) { return entry.second.expired(); });
  std::weak_ptr<Executor> &known = executors[&module.artifact()];
  std::shared_ptr<Executor> executor = known.lock();
  if (!executor)
    known = executor = std::make_shared<Executor>(device, module);
  return executor;
}

Context::Context(const Device &device) : impl(std::make_shared<runtime::SharedState>(device)) {}

const Device &Context::device() const { return impl->device; }

void Context::endStep(const CallOptions &options) {
  impl->scaling.endStep(options.stream);
  ++impl->step;
}

void Context::saveState(const std::filesystem::path &path, const CallOptions &options) const {
  impl->scaling.save(path, options.stream);
}

void Context::loadState(const std::filesystem::path &path, const CallOptions &options) {
  impl->scaling.load(path, options.stream);
  ++impl->step;
}

} // namespace f8c
