#pragma once

#include "f8c/Layer.h"
#include "lib/plan/Plan.h"

namespace f8c::runtime {

/// Checks that the caller's views have the types, device and shapes of a plan's ports, and throws
/// if not. Each check fills in the dimensions that its view is the first to give.
struct PortChecker {
  void value(BufferId id, const TensorView &view) const;
  /// The view may be absent.
  void gradient(const Port &port, const TensorView &view) const;

  /// Expects a view for each port. If `read` is given, the views of the ports that are not in it
  /// may have only a shape, or be absent.
  void values(const std::vector<Port> &ports, List<TensorView> views, std::string_view what,
              const BufferSet *read = nullptr) const;
  template <typename View>
  void gradients(const std::vector<Port> &ports, List<View> views, std::string_view what) const {
    count(ports, views.size(), what);
    for (std::size_t i = 0; i < ports.size(); ++i)
      gradient(ports[i], Gradient(views[i]).view);
  }
  static void count(const std::vector<Port> &ports, std::size_t given, std::string_view what);

  const Plan &plan;
  DeviceId device;
  Dims &dims;
};

} // namespace f8c::runtime
