#include "test/fake-cuda/driver/AddressSpace.h"

#include "test/fake-cuda/Refusal.h"

#include <cuda.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

namespace f8c::fake {
namespace {

constexpr int readAndWrite = PROT_READ | PROT_WRITE;

/// Zero pages that cost nothing until they are touched, at `address` unless it is null.
char *mapFresh(void *address, std::size_t bytes, int protection) {
  void *mapped =
      mmap(address, bytes, protection,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0), -1, 0);
  require(mapped != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY, "the host cannot map {} bytes", bytes);
  return static_cast<char *>(mapped);
}

} // namespace

AddressSpace::Window::Window() : space(get()) { ++space.windows; }

AddressSpace::Window::~Window() {
  if (--space.windows == 0)
    for (const std::size_t first : std::exchange(space.opened, {}))
      space.setOpen(first, false);
}

AddressSpace::AddressSpace()
    : base(mapFresh(nullptr, span, PROT_NONE)),
      owners(reinterpret_cast<Allocation *>(
          mapFresh(nullptr, span / granule * sizeof(Allocation), readAndWrite))) {}

AddressSpace &AddressSpace::get() {
  static AddressSpace &instance = *new AddressSpace;
  return instance;
}

void AddressSpace::setOpen(std::size_t first, bool isOpen) {
  const std::size_t last = taken.find(first)->second;
  mprotect(base + (first * granule), (last - first) * granule, isOpen ? readAndWrite : PROT_NONE);
  for (std::size_t i = first; i < last; ++i)
    owners[i].isOpen = isOpen;
}

char *AddressSpace::allocate(std::size_t bytes, int device) {
  const std::size_t count = ((lead + bytes) / granule) + 1;
  auto firstGapFrom = [&](std::size_t first) {
    for (auto other = taken.lower_bound(first);
         other != taken.end() && other->first < first + count; ++other)
      first = other->second;
    return first;
  };
  std::size_t first = firstGapFrom(next);
  if (first + count > span / granule)
    first = firstGapFrom(0);
  require(first + count <= span / granule, CUDA_ERROR_OUT_OF_MEMORY, "no addresses are left");

  char *start = mapFresh(base + (first * granule), count * granule, readAndWrite);
  madvise(start, count * granule, MADV_HUGEPAGE); // Opening and closing costs by the page.
  std::memset(start + lead, poison, bytes);
  mprotect(start, count * granule, PROT_NONE);
  next = taken[first] = first + count;
  std::fill_n(owners + first, count,
              Allocation{(first * granule) + lead, (first * granule) + lead + bytes, device});
  return start + lead;
}

char *AddressSpace::allocatePinned(std::size_t bytes, int device) {
  char *start = allocate(bytes, device);
  setOpen(offsetOf(start) / granule, true);
  return start;
}

std::size_t AddressSpace::free(const void *start, int device) {
  const std::size_t first = offsetOf(start) / granule;
  if (!holds(start, 1, device) || owners[first].begin != offsetOf(start))
    return 0;
  const std::size_t bytes = owners[first].end - owners[first].begin;
  const std::size_t count = taken.extract(first).mapped() - first;
  std::fill_n(owners + first, count, Allocation{});
  mapFresh(base + (first * granule), count * granule, PROT_NONE);
  return bytes;
}

void AddressSpace::refuseAccess(const void *start, std::size_t bytes, int device,
                                const char *what) const {
  const std::size_t offset = offsetOf(start);
  require(offset < span, CUDA_ERROR_ILLEGAL_ADDRESS, "{} at {} is not in device memory", what,
          start);
  const Allocation &owner = owners[offset / granule];
  require(owner.end != 0, CUDA_ERROR_ILLEGAL_ADDRESS, "{} is in memory that is not allocated",
          what);
  require(owner.device == device, CUDA_ERROR_ILLEGAL_ADDRESS, "{} is on another GPU", what);
  refuse(CUDA_ERROR_ILLEGAL_ADDRESS, "{} takes {} bytes at offset {} of an allocation of {}", what,
         bytes, static_cast<std::ptrdiff_t>(offset - owner.begin), owner.end - owner.begin);
}

} // namespace f8c::fake
