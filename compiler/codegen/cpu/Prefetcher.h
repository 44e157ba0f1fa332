#pragma once

#include "compiler/codegen/cpu/Memory.h"
#include "dialects/Kernel/Sweeps.h"

namespace f8c::compiler::cpu {

/// Chooses when a kernel asks for what it will load later. Memory works best while the CPU
/// computes, so a sweep that does little but hand its values to a block cast has one of that cast's
/// stores prefetch for it.
class Prefetcher {
public:
  /// `last` is the kernel's last sweep. A tile has `tileRows` rows, in strips of `strip` columns.
  Prefetcher(const Memory &memory, const kernel::Sweep &last, int64_t tileRows, int64_t strip);

  /// Call each once for a vector.
  void duringSweep(const kernel::Sweep &sweep, const Place &place) const;
  void duringStore(kernel::StoreOp store, const Place &place) const;

private:
  void prefetch(const kernel::Sweep &sweep, const Place &place, bool isLater) const;
  Place inNextBlocks(const Place &place, int64_t height) const;

  const Memory &memory;
  const kernel::Sweep &last;
  int64_t tileRows, strip;
  /// The stores that prefetch, if any: of a cast that holds a row, and of one that holds several.
  kernel::StoreOp ofRows, ofBlocks;
};

} // namespace f8c::compiler::cpu
