#pragma once

#include "compiler/codegen/cpu/Memory.h"
#include "dialects/Kernel/Sweeps.h"

namespace f8c::compiler::cpu {

/// Chooses where a kernel prefetches its inputs. Prefetches should overlap with arithmetic, so they
/// are normally in the sweep that loads. If that sweep does little but feed a block cast, they move
/// to one of that cast's stores.
class Prefetcher {
public:
  /// `last` is the kernel's last sweep. A tile has `tileRows` rows, in strips of `strip` columns.
  Prefetcher(const Memory &memory, const kernel::Sweep &last, int64_t tileRows, int64_t strip);

  /// Both emit any prefetches that belong at this point. Call each once for every vector.
  void duringSweep(const kernel::Sweep &sweep, const Place &place) const;
  void duringStore(kernel::StoreOp store, const Place &place) const;

private:
  void prefetch(const kernel::Sweep &sweep, const Place &place, bool isLater) const;
  Place inNextBlocks(const Place &place, int64_t height) const;

  const Memory &memory;
  const kernel::Sweep &last;
  int64_t tileRows, strip;
  /// The stores that prefetch, if any: that of a cast whose blocks are one row high, and that of a
  /// cast whose blocks are higher.
  kernel::StoreOp ofRows, ofBlocks;
};

} // namespace f8c::compiler::cpu
