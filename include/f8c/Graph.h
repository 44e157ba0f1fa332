#pragma once

#include "f8c/Context.h"

#include <functional>

namespace f8c {

/// A step that is the same every time, run as one CUDA graph so that it costs the host one launch.
///
/// `step` may call the layers and `endStep` of `context`, and launch the trainer's own kernels. It
/// must enqueue all of that on the stream that it is given, with the same addresses and sizes each
/// time, and never wait for the device. A tape cannot pass into or out of `step`. The graph has
/// scratch memory and tapes of its own, and needs no reservation. The caller must order its runs.
/// Other threads cannot use the context while `step` is called, so `step` must make its calls on
/// the calling thread.
class Graph {
public:
  Graph(Context &context, std::function<void(Stream)> step);
  Graph(Graph &&) noexcept;
  Graph &operator=(Graph &&) noexcept;
  ~Graph();

  /// Runs the step once. The first two or three runs call `step`, to size its memory and capture
  /// it, and later runs replay the graph. The step is captured again after a layer is made,
  /// destroyed, rebound or reserved, after a policy or the memory options are set, and after a
  /// budget has reclaimed the graph's memory for another call.
  ///
  /// On the CPU, or with sharded weights, every run calls `step`. So does a run on a stream that
  /// the caller is capturing, which needs a reservation like any captured call.
  void run(const CallOptions &options = {});

private:
  class Impl;
  std::unique_ptr<Impl> impl;
};

} // namespace f8c
