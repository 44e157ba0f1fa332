#include "runtime/alloc/StreamFences.h"

namespace f8c::runtime {

std::shared_ptr<Fence> StreamFences::of(const void *identity) {
  if (const auto known = fences.find(identity); known != fences.end())
    return known->second;
  // Up to this many fences are kept for streams that no block refers to, in case those come back.
  constexpr std::size_t remembered = 64;
  if (fences.size() >= remembered)
    std::erase_if(fences, [](const auto &entry) { return entry.second.use_count() == 1; });
  return fences.emplace(identity, backend.createFence()).first->second;
}

} // namespace f8c::runtime
