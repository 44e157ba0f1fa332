#pragma once

#include "f8c/Layer.h"
#include "runtime/schedule/Flow.h"

namespace f8c::runtime {

/// Throws unless the caller's views have the types, device and shapes that a plan's ports do. Each
/// fills in the dimensions that it is the first to give.
struct PortChecker {
  void value(BufferId id, const TensorView &view) const;
  /// It may be absent.
  void gradient(const Port &port, const TensorView &view) const;

  /// One for each port. If `read` is given, those that are not in it may have a shape alone, or be
  /// absent.
  void values(const std::vector<Port> &ports, List<TensorView> views, std::string_view what,
              const BufferSet *read = nullptr) const;
  template <typename View>
  void gradients(const std::vector<Port> &ports, List<View> views, std::string_view what) const {
    count(ports, views.size(), what);
    for (std::size_t i = 0; i < ports.size(); ++i)
      gradient(ports[i], Gradient(views[i]).view);
  }
  static void count(const std::vector<Port> &ports, std::size_t given, std::string_view what);

  const format::PlanT &plan;
  DeviceId device;
  Dims &dims;
};

} // namespace f8c::runtime
