#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

namespace f8c::fake {

/// The memory of all GPUs. The host faults on it, as it would on real device memory. Every access
/// by a GPU is checked to the byte, and no two allocations touch.
class AddressSpace {
public:
  /// Every byte of new memory, which is NaN in every format.
  static constexpr int poison = 0xff;

  /// While one lives, a GPU may work. When the last goes, the memory closes again.
  struct Window {
    Window();
    Window(const Window &) = delete;
    ~Window();

    AddressSpace &space;
  };

  static AddressSpace &get();

  /// Aligned to 256 bytes, and never to 512. Freed addresses stay unused as long as they can.
  char *allocate(std::size_t bytes, int device);
  /// The same, but open to the host too.
  char *allocatePinned(std::size_t bytes, int device);
  /// Returns its size, or zero if no allocation on `device` starts there.
  std::size_t free(const void *start, int device);

  /// Whether the range lies within one allocation on `device`.
  bool holds(const void *start, std::size_t bytes, int device) const {
    const std::size_t offset = offsetOf(start);
    if (offset >= span)
      return false;
    const Allocation &owner = owners[offset / granule];
    return offset >= owner.begin && offset <= owner.end && bytes <= owner.end - offset &&
           owner.device == device;
  }
  /// Opens the range to a GPU's work, or refuses with an illegal address. `what` names the access.
  void open(const void *start, std::size_t bytes, int device, const char *what) {
    if (!holds(start, bytes, device))
      refuseAccess(start, bytes, device, what);
    if (const Allocation &owner = owners[offsetOf(start) / granule]; !owner.isOpen)
      setOpen(opened.emplace_back(owner.begin / granule), true);
  }

private:
  static constexpr std::size_t span = std::size_t{256} << 30, granule = 64 << 10, lead = 256;

  /// In offsets from `base`.
  struct Allocation {
    std::size_t begin, end;
    int device;
    bool isOpen = false;
  };

  AddressSpace();
  std::size_t offsetOf(const void *address) const {
    return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(base);
  }
  void setOpen(std::size_t first, bool isOpen);
  [[noreturn]] void refuseAccess(const void *start, std::size_t bytes, int device,
                                 const char *what) const;

  char *const base;
  /// For each granule.
  Allocation *const owners;
  /// The first granule of each allocation, and the one after its last.
  std::map<std::size_t, std::size_t> taken;
  std::vector<std::size_t> opened;
  std::size_t next = 0;
  int windows = 0;
};

} // namespace f8c::fake
