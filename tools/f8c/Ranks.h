#pragma once

#include "f8c/Sharding.h"
#include "f8c/Tensor.h"

namespace f8c::cli {

/// This process's place in an MPI job. A rank that fails exits without calling `finish`, and the
/// launcher then ends the others.
struct Ranks {
  /// `device` is as for `openDevice`.
  static Ranks start(const std::string &device, char **commandLine);
  /// Copies the `tensor` of rank `from` into that of rank 0. Both of these ranks must call it.
  void sendToFirst(int from, const Tensor &tensor) const;
  /// Gives every rank the `bytes` of rank 0. All ranks must call it.
  void broadcast(std::string &bytes) const;
  static void finish();

  Device device;
  Group group;
};

} // namespace f8c::cli
