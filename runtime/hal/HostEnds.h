#pragma once

#include "runtime/hal/Mailbox.h"

namespace f8c::runtime {

/// The host's copies of the tables of group ends, from a forward call until its backward call.
///
/// Kernels read the tables on the device, and only GEMMs need them here. So the kernel that makes a
/// table also writes it to a mailbox, the casts are launched behind it, and the host waits only at
/// the first GEMM. That is also where a fault in the caller's ends or choices becomes an error.
class HostEnds {
public:
  HostEnds() = default;
  HostEnds(HostEnds &&) = default;
  ~HostEnds() { clear(); }

  /// Returns the ends in a table, or null if they have not been asked for. Waits for a kernel that
  /// is making them, and throws if it has found a fault.
  const std::vector<std::int32_t> *find(BufferId table);
  /// Returns memory for the ends of a table that `find` does not know, for the caller to fill.
  std::vector<std::int32_t> &add(BufferId table, std::int64_t count);
  /// Calls `launch` to put the kernel of `step` on the stream, with a place for its report.
  void receive(Backend &backend, const Plan &plan, const Step &step, const Dims &dims,
               Stream stream, const std::function<void(EndsReport *)> &launch);

  /// Waits for every report, as `find` does. A pass must end with this, or with `clear`.
  void finish();
  /// Forgets all tables, but keeps their memory.
  void clear() noexcept;

private:
  struct Table {
    BufferId id = 0;
    std::vector<std::int32_t> ends;
    /// The rest is set while a report is under way.
    Handle<Mailbox *> mailbox;
    const Plan *plan = nullptr;
    const Step *step = nullptr;
    std::int64_t rows = 0;
  };

  static void await(Table &table);

  /// Only the first `used` are valid.
  std::vector<Table> tables;
  std::size_t used = 0;
};

/// Throws the error for a fault that a `CheckEnds` or a `Route` over `rows` rows has found.
[[noreturn]] void failRouting(const Plan &plan, const Step &step, std::int64_t rows,
                              const RoutingFault &fault);

} // namespace f8c::runtime
