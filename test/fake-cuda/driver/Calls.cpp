#include "test/fake-cuda/driver/Calls.h"

#include "test/fake-cuda/driver/Settings.h"

#include <fstream>

namespace f8c::fake {
namespace {

std::recursive_mutex mutex;
auto &counts = *new std::map<std::string, int, std::less<>>;
auto &copiedBytes = *new std::map<std::string, std::size_t, std::less<>>;

[[gnu::destructor]] void writeCounts() {
  const std::scoped_lock lock(mutex);
  if (counts.empty() || Settings::get().calls.empty())
    return;
  std::ofstream file(Settings::get().calls);
  for (const auto &[name, count] : counts)
    file << name << ' ' << count << '\n';
  for (const auto &[name, bytes] : copiedBytes)
    file << name << ".bytes " << bytes << '\n';
}

} // namespace

void countCopy(std::string_view name, std::size_t bytes) {
  const std::scoped_lock lock(mutex);
  copiedBytes[std::string(name)] += bytes;
}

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
