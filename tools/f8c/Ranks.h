#pragma once

#include "f8c/Sharding.h"
#include "f8c/Tensor.h"

namespace f8c::cli {

/// This process among all that were started together. One that fails exits without `finish`, and
/// the launcher then ends the others.
struct Ranks {
  /// `device` is as for `openDevice`.
  static Ranks start(const std::string &device, char **commandLine);
  /// On rank 0, fills `tensor` with that of rank `from`. Both call it.
  void sendToFirst(int from, const Tensor &tensor) const;
  /// Gives every rank the `bytes` of rank 0. All call it.
  void broadcast(std::string &bytes) const;
  static void finish();

  Device device;
  Group group;
};

} // namespace f8c::cli
