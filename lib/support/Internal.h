#pragma once

#include "f8c/Device.h"
#include "f8c/Error.h"
#include "f8c/Module.h"
#include "f8c/Sharding.h"

namespace f8c {

/// Gives f8c's own code access to the private members of the public handle classes.
struct Internal {
  static Device device(std::shared_ptr<runtime::Backend> backend) {
    return Device(std::move(backend));
  }
  static Group group(std::shared_ptr<runtime::Communicator> communicator) {
    return Group(std::move(communicator));
  }
  template <typename Public>
  static auto &behind(const Public &handle) {
    return *handle.impl;
  }
  template <typename Public>
  static const auto &pointerOf(const Public &handle) {
    return handle.impl;
  }
  template <typename Public, typename Impl>
  static Public handleOf(std::shared_ptr<Impl> impl) {
    return Public(std::move(impl));
  }
  static const Artifact &artifact(const Module &module) { return *module.artifact; }
};

/// Returns the implementation of a move-only handle. Throws if the handle has been moved from.
template <typename Pointer>
auto &alive(const Pointer &impl) {
  if (!impl)
    throw Error("this object has been moved from");
  return *impl;
}

inline runtime::Backend &backendOf(const Device &device) { return Internal::behind(device); }
inline runtime::Communicator &communicatorOf(const Group &group) { return Internal::behind(group); }
inline const Artifact &artifactOf(const Module &module) { return Internal::artifact(module); }

} // namespace f8c
