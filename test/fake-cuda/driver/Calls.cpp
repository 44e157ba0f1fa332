#include "test/fake-cuda/driver/Calls.h"

namespace f8c::fake {
namespace {

std::recursive_mutex mutex;
auto &counts = *new std::map<std::string, int, std::less<>>;

} // namespace

std::unique_lock<std::recursive_mutex> enterCall(std::string_view name) {
  std::unique_lock lock(mutex);
  const auto known = counts.find(name);
  ++(known != counts.end() ? known->second : counts[std::string(name)]);
  return lock;
}

std::recursive_mutex &driverMutex() { return mutex; }

} // namespace f8c::fake

int fakeCudaCalls(const char *name) {
  const std::scoped_lock lock(f8c::fake::mutex);
  return f8c::fake::counts[name];
}
