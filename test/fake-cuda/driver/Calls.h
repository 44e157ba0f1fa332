#pragma once

/// What every function of the driver and cuBLASLt stand-ins does on entry.

#include "test/fake-cuda/Refusal.h"

#include <cuda.h>

#include <map>
#include <memory>
#include <mutex>

/// Returns how often the function `name` has been called, or the kernel of that name launched.
extern "C" int fakeCudaCalls(const char *name);

namespace f8c::fake {

/// Counts a call, and holds the one lock that guards all state. A program's globals may call the
/// driver at exit, so none of that state is ever destroyed.
std::unique_lock<std::recursive_mutex> enterCall(std::string_view name);

/// Adds to the bytes that the function `name` has copied.
void countCopy(std::string_view name, std::size_t bytes);

/// That lock, for what is not a call or must not block.
std::recursive_mutex &driverMutex();

template <typename Status = CUresult, typename Body>
Status call(std::string_view name, Body &&body) {
  const std::unique_lock lock = enterCall(name);
  return answer<Status>(name, body);
}

/// The objects of one type that the program holds handles to.
template <typename T>
struct Handles {
  static T *add(std::shared_ptr<T> object) {
    T *handle = object.get();
    return all().emplace(handle, std::move(object)).first->first;
  }
  static const std::shared_ptr<T> &find(T *handle) {
    const auto found = all().find(handle);
    require(found != all().end(), CUDA_ERROR_INVALID_HANDLE, "a handle is unknown or destroyed");
    return found->second;
  }
  static void remove(T *handle) { all().erase(find(handle).get()); }

private:
  static std::map<T *, std::shared_ptr<T>> &all() {
    static auto &objects = *new std::map<T *, std::shared_ptr<T>>;
    return objects;
  }
};

} // namespace f8c::fake
