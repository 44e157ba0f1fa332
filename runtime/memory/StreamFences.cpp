#include "runtime/memory/StreamFences.h"

namespace f8c::runtime {

std::shared_ptr<Fence> StreamFences::of(const void *identity) {
  if (const auto known = fences.find(identity); known != fences.end())
    return known->second;
  // Streams that no block refers to keep their fences up to here, in case they take turns.
  constexpr std::size_t remembered = 64;
  if (fences.size() >= remembered)
    std::erase_if(fences, [](const auto &entry) { return entry.second.use_count() == 1; });
  return fences.emplace(identity, backend.createFence()).first->second;
}

} // namespace f8c::runtime
