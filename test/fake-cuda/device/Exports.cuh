// How a module tells the driver about itself. The NVRTC stand-in appends an F8C_EXPORT to the
// source for each kernel.
#pragma once

#include "test/fake-cuda/device/Abi.h"

namespace f8c::fake {

template <typename T>
const T &takeArgument(const char *&next) {
  const T &argument = *reinterpret_cast<const T *>(next);
  next += (sizeof(T) + argumentSlot - 1) / argumentSlot * argumentSlot;
  return argument;
}

template <auto kernel>
struct Entry;

template <typename... Arguments, void (*kernel)(Arguments...)>
struct Entry<kernel> {
  Entry(const Arguments &...arguments) { kernel(arguments...); }
  // Only braces evaluate their contents in order.
  static void run(const char *next) { Entry{takeArgument<Arguments>(next)...}; }
  static constexpr Size argumentBytes[] = {sizeof(Arguments)..., 0};
};

constexpr unsigned maxThreads(unsigned bound = 1024, unsigned = 0, unsigned = 0) { return bound; }

// What `__cluster_dims__` stands for in an export. Only clusters along x are modelled.
template <unsigned X, unsigned Y = 1, unsigned Z = 1>
constexpr unsigned clusterBlocks() {
  static_assert(X >= 1 && X <= 8 && Y == 1 && Z == 1);
  return X;
}

} // namespace f8c::fake

#define F8C_EXPORT(name, cluster, ...)                                                             \
  extern "C" __attribute__((visibility("default"))) const f8c::fake::Kernel fakeKernel_##name = {  \
      f8c::fake::Entry<name>::run, f8c::fake::Entry<name>::argumentBytes,                          \
      f8c::fake::maxThreads(__VA_ARGS__), (1 cluster)};

// The linker defines these.
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], __bss_start[], _end[];
extern "C" __attribute__((visibility("default")))
const f8c::fake::Segments fakeSegments = {__ehdr_start, __bss_start, _end};
